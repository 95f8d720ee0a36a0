import logging
import multiprocessing
import os
from contextlib import closing
from types import SimpleNamespace

import pytest
import torch
from mmdet.engine import PipelineSwitchHook
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch.utils.data import DataLoader

from reppoints_plugin.engine.loader import BatchReader, Job, loader_for_device
from reppoints_plugin.errors import UserError


class Draws(torch.utils.data.Dataset):
    """Says who made each item, and with which random number."""

    tag = "old"

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return dict(pid=os.getpid(), draw=torch.rand(()).item(), tag=self.tag)


def tag_dataset(_):
    torch.utils.data.get_worker_info().dataset.dataset.tag = "started"


def epoch(reader, number):
    return [item for (item,) in reader.read([Job((number, i), [i]) for i in range(4)])]


@pytest.mark.parametrize("persistent", [True, False])
def test_workers_last_as_the_config_says_and_draw_as_the_main_process_does(persistent):
    alone = BatchReader(DataLoader(Draws()), list)
    loader = DataLoader(Draws(), num_workers=2, persistent_workers=persistent)
    with closing(BatchReader(loader, list)) as reader:
        items = epoch(reader, 0) + epoch(reader, 1)
    assert len({item["pid"] for item in items}) == (2 if persistent else 4)
    draws = [item["draw"] for item in items]
    assert draws == [item["draw"] for item in epoch(alone, 0) + epoch(alone, 1)]
    assert len(set(draws)) == 8
    assert not multiprocessing.active_children()


def test_a_hook_that_switches_the_pipeline_reaches_persistent_workers():
    loader = DataLoader(Draws(), num_workers=1, persistent_workers=True)
    with closing(BatchReader(loader, list)) as reader:
        epoch(reader, 0)
        loader.dataset.tag = "new"
        runner = SimpleNamespace(epoch=1, train_dataloader=loader, logger=logging.getLogger())
        PipelineSwitchHook(switch_epoch=1, switch_pipeline=[]).before_train_epoch(runner)
        assert {item["tag"] for item in epoch(reader, 1)} == {"new"}


def test_the_other_settings_of_workers_are_used():
    settings = dict(prefetch_factor=3, timeout=77, worker_init_fn=tag_dataset)
    with closing(BatchReader(DataLoader(Draws(), num_workers=1, **settings), list)) as reader:
        assert epoch(reader, 0)[0]["tag"] == "started"
        assert (reader._batches._prefetch_factor, reader._batches._timeout) == (3, 77)


@pytest.mark.parametrize("name", ["prefetch_factor", "timeout"])
def test_a_setting_of_workers_is_refused_without_any(name):
    with pytest.raises(UserError, match=name):
        loader_for_device({"num_workers": 0, name: 4}, torch.device("cpu"))


def test_memory_is_pinned_for_a_gpu_unless_the_config_says_otherwise():
    cases = [({}, "cuda"), ({}, "cpu"), ({"pin_memory": False}, "cuda")]
    pinned = [loader_for_device(loader, torch.device(name))["pin_memory"] for loader, name in cases]
    assert pinned == [True, False, False]


class Shades(torch.utils.data.Dataset):
    """Each image is filled with its index."""

    def __len__(self):
        return 50

    def __getitem__(self, index):
        none = InstanceData(bboxes=torch.zeros(0, 4), labels=torch.zeros(0).long())
        labels = DetDataSample(gt_instances=none, ignored_instances=none)
        return dict(inputs=torch.full((3, 8, 8), index), data_samples=labels)


@pytest.mark.parametrize(("share", "least", "most"), [(0, 0, 0), (0.5, 15, 35), (1, 50, 50)])
def test_a_jobs_share_of_samples_are_mosaics_which_follow_from_its_key(share, least, most):
    job = Job((7,), list(range(50)), share)
    batches = BatchReader(DataLoader(Shades()), list).read([job, job])
    first, again = (torch.stack([sample["inputs"] for sample in batch]) for batch in batches)
    assert first.equal(again)
    assert first[:, 0, 0, 0].tolist() == job.indices
    assert least <= sum(len(image.unique()) > 1 for image in first) <= most

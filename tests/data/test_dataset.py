from pathlib import Path

import numpy as np
import pytest
from data.exports import (
    CHANGES,
    CLASSES,
    SIZES,
    TARGETS,
    annotation,
    changed,
    clean,
    save_with_exif,
    write,
    write_images,
)
from mmdet import datasets as mmdet
from mmdet.registry import DATASETS
from mmengine import DefaultScope
from mmengine.dataset import DefaultSampler, RepeatDataset
from PIL import Image

from reppoints_plugin.data.dataset import CocoDataset
from reppoints_plugin.errors import UserError

LOAD = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations")]
PACK = dict(type="PackDetInputs")


@pytest.fixture(autouse=True)
def mmdet_scope():
    with DefaultScope.overwrite_default_scope("mmdet"):
        yield


def build(root, change="clean", **options):
    write(root / "labels.json", changed(change))
    write_images(root / "images")
    files = dict(data_root=str(root), ann_file="labels.json", data_prefix=dict(img="images/"))
    # Serialising collects garbage, which is slow in a process that has imported torch.
    usual = dict(pipeline=[*LOAD, PACK], serialize_data=False)
    return DATASETS.build(dict(type="reppoints_plugin.CocoDataset", **files | usual | options))


@pytest.mark.parametrize("change", CHANGES)
def test_changed_file_gives_the_clean_training_targets(tmp_path, change):
    dataset = build(tmp_path, change, metainfo=dict(classes=CLASSES))
    found = {}
    for index in range(len(dataset)):
        sample = dataset[index]["data_samples"]
        name, truth = Path(sample.img_path).name, sample.gt_instances
        boxes = map(tuple, truth.bboxes.tensor.tolist())
        found[name] = sorted(zip(truth.labels.tolist(), boxes, strict=True))
        assert sample.ori_shape == SIZES[name][::-1]
    assert found == TARGETS


def test_classes_are_the_models_in_its_order_or_else_the_files(tmp_path):
    assert build(tmp_path).metainfo["classes"] == CLASSES
    dataset = build(tmp_path, metainfo=dict(classes=["émeu", "fox", "cat"]))
    assert [dataset.get_cat_ids(index) for index in range(4)] == [[2], [0], [2], []]


@pytest.mark.parametrize(
    ("options", "length"),
    [
        (dict(filter_cfg=dict(filter_empty_gt=False, min_size=32)), 4),
        (dict(filter_cfg=dict(filter_empty_gt=True)), 3),
        (dict(filter_cfg=dict(filter_empty_gt=True), test_mode=True), 4),
        (dict(indices=2), 2),
        (dict(part="train"), 3),
        (dict(part="val"), 1),
    ],
)
def test_options_choose_the_images(tmp_path, options, length):
    assert len(build(tmp_path, **options)) == length


def test_filter_that_leaves_nothing_is_refused(tmp_path):
    with pytest.raises(UserError, match="removes every image"):
        build(tmp_path, filter_cfg=dict(min_size=100))


@pytest.mark.parametrize("loader", ["LoadImageFromFile", "mmcv.LoadImageFromFile"])
def test_labels_on_the_raw_image_are_honoured_with_a_plain_mmdet_pipeline(tmp_path, loader):
    dataset = build(tmp_path, pipeline=[dict(type=loader), LOAD[1], PACK])
    save_with_exif(tmp_path / "images/a.png", np.zeros((48, 64, 3), np.uint8), 6)
    assert dataset[0]["inputs"].shape == (3, 48, 64)


def test_lazy_dataset_gives_its_metainfo_without_the_file():
    dataset = CocoDataset(ann_file="gone.json", metainfo=dict(classes=CLASSES), lazy_init=True)
    assert dataset.metainfo["classes"] == CLASSES
    with pytest.raises(UserError, match=r"gone\.json: there is no such file"):
        dataset.full_init()


def test_mmdet_wrappers_and_samplers_accept_it(tmp_path):
    dataset = build(tmp_path, pipeline=LOAD, serialize_data=True)
    sampler = DefaultSampler(RepeatDataset(dataset, times=2), shuffle=False)
    assert list(mmdet.AspectRatioBatchSampler(sampler, 2)) == [[0, 2], [3, 4], [1, 5], [6, 7]]
    mixed = mmdet.MultiImageMixDataset(dataset, [dict(type="Mosaic", img_scale=(64, 64)), PACK])
    assert mixed[0]["inputs"].shape == (3, 128, 128)
    assert mixed.metainfo["classes"] == CLASSES


def test_official_coco_gives_the_targets_of_mmdet(real_data):
    options = dict(
        ann_file=str(real_data / "coco/annotations/instances_train2017.json"),
        data_prefix=dict(img=str(real_data / "coco/train2017")),
        serialize_data=False,
    )
    ours, theirs = CocoDataset(**options), mmdet.CocoDataset(**options)
    assert ours.metainfo["classes"] == theirs.metainfo["classes"]

    def rows(dataset):
        return sorted(
            (info["img_id"], o["bbox_label"], o["ignore_flag"], *o["bbox"])
            for info in dataset.data_list
            for o in info["instances"]
        )

    np.testing.assert_allclose(rows(ours), rows(theirs), rtol=0, atol=0.011)


def test_thin_image_survives_resizing_with_its_box(tmp_path):
    Image.new("RGB", (3000, 4)).save(tmp_path / "strip.png")
    coco = clean() | dict(images=[dict(id=1, file_name="strip.png", width=3000, height=4)])
    coco["annotations"] = [annotation(1, 1, [300, 0, 600, 4])]
    resize = dict(type="Resize", scale=(100, 100), keep_ratio=True)
    files = dict(
        ann_file=str(write(tmp_path / "a.json", coco)), data_prefix=dict(img=str(tmp_path))
    )
    sample = CocoDataset(**files, pipeline=[*LOAD, resize, PACK], serialize_data=False)[0]
    assert sample["inputs"].shape == (3, 3, 100) and sample["data_samples"].ori_shape == (4, 3000)
    assert sample["data_samples"].gt_instances.bboxes.tensor[0, ::2].round().tolist() == [10, 30]

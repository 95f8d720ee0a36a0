"""Batches that are the same whichever worker makes them, and whenever."""

import random
import signal
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from ..console import HANGUP
from ..data.mosaic import mosaic
from ..errors import UserError

_SETTINGS = (
    "num_workers",
    "persistent_workers",
    "prefetch_factor",
    "timeout",
    "pin_memory",
    "multiprocessing_context",
)


class Job(NamedTuple):
    """All that decides one batch."""

    key: tuple[int, ...]  # of its random draws
    indices: list[int]
    mosaic: float = 0  # the chance that a sample is joined with three others


def reseed(*key: int) -> None:
    """Make all later random draws follow from `key`."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def loader_for_device(loader: Any, device: torch.device) -> Any:
    """Give a loader's config, with pinned memory for a GPU unless it says otherwise."""
    if not isinstance(loader, dict):
        return loader
    loader = {"pin_memory": device.type == "cuda", **loader}
    if loader.get("num_workers"):
        return loader
    for name in ("prefetch_factor", "timeout"):
        if loader.get(name):
            raise UserError(
                f"A dataloader has {name}={loader[name]}, which needs workers, but num_workers is "
                "0. Remove it, or set num_workers=1."
            )
    return dict(loader, persistent_workers=False)  # so that `num_workers=0` can be set alone


class BatchReader:
    """Reads the batches that it is asked for, with the dataset and the settings of `loader`."""

    def __init__(self, loader: DataLoader, collate: Callable[[list], Any]) -> None:
        self._source = loader
        self._jobs: list[Job] = []
        self._batches: Any = None
        self._workers = DataLoader(
            _Batches(loader.dataset, collate),
            batch_size=None,
            sampler=self._jobs,
            collate_fn=_unchanged,
            worker_init_fn=partial(_start_worker, loader.worker_init_fn),
            **{name: getattr(loader, name) for name in _SETTINGS},
        )

    def read(self, jobs: Sequence[Job]) -> Iterator[Any]:
        """Yield each job's batch, while the workers make the next ones."""
        self._jobs[:] = jobs
        # Hooks that change the pipeline clear their loader's iterator, to have new workers.
        self._workers._iterator = self._source._iterator
        self._batches = iter(self._workers)
        self._source._iterator = self._workers._iterator
        for batch in self._batches:
            if isinstance(batch, UserError):
                raise batch
            yield batch

    def close(self) -> None:
        """Stop the workers."""
        if self._batches is not None and self._workers.num_workers:
            self._batches._shutdown_workers()
        self._batches = self._source._iterator = None


class _Batches(Dataset):
    def __init__(self, dataset: Any, collate: Callable[[list], Any]) -> None:
        self.dataset, self.collate = dataset, collate

    def __getitem__(self, job: Job) -> Any:
        reseed(*job.key)
        try:
            return self.collate([self._sample(index, job.mosaic) for index in job.indices])
        except UserError as error:  # raised in a worker, it would gain a traceback
            return error

    def _sample(self, index: int, chance: float) -> Any:
        if not (chance and np.random.rand() < chance):
            return self.dataset[index]
        others = np.random.randint(len(self.dataset), size=3).tolist()
        return mosaic([self.dataset[each] for each in (index, *others)])


def _unchanged(batch: Any) -> Any:
    return batch


def _start_worker(own_start: Callable[[int], None] | None, worker: int) -> None:
    # Terminals and schedulers signal the workers too. One that died would end the run unsaved.
    for number in filter(None, (signal.SIGINT, HANGUP)):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    if own_start is not None:
        own_start(worker)

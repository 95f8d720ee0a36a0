"""Training on tiles of large images."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from mmengine.dataset import BaseDataset, Compose, DefaultSampler

from ..geometry import hulls
from ..registry import DATA_SAMPLERS, DATASETS
from .cut_boxes import MIN_VISIBLE, cut_boxes

_BACKGROUND = 0.1  # tiles at random places, for each tile that holds objects
_MIN_SIDE = 0.02  # In the whole image, smaller objects are ignored. This is a fraction of its side.
_OPEN_IMAGES = 8  # how many images are sampled from at a time, and kept decoded


@DATASETS.register_module()
class TileDataset(BaseDataset):
    """Crops tiles from another dataset's images, and runs its pipeline on each tile.

    Each image is used whole, as a few random tiles, and as one tile for each square of `tile`
    pixels that holds objects. In each epoch, that tile is placed around a random one of them.
    """

    def __init__(self, dataset: dict, tile: int) -> None:
        self.dataset, self.tile = DATASETS.build(dataset), tile
        super().__init__(metainfo=self.dataset.metainfo)
        self.pipeline = self.dataset.pipeline  # whole, as a PipelineSwitchHook may replace it
        self._open: dict[int, dict[str, Any] | None] = {}  # the least recently used comes first

    def load_data_list(self) -> list[dict[str, Any]]:
        """List the samples. Each names its image, and the boxes that its tile may be placed on."""
        samples = []
        for image in range(len(self.dataset)):
            info = self.dataset.get_data_info(image)
            about = dict(image=image, **{k: info.get(k) for k in ("img_path", "width", "height")})
            samples.append(dict(about, whole=True))
            if max(info["width"], info["height"]) <= self.tile:
                continue
            squares: dict[tuple[int, int], list[list[float]]] = {}
            boxes = np.array([i["bbox"] for i in info["instances"] if not i["ignore_flag"]])
            for box in hulls(boxes).tolist() if len(boxes) else []:
                square = (box[0] + box[2]) / 2 // self.tile, (box[1] + box[3]) / 2 // self.tile
                squares.setdefault(square, []).append(box)
            samples += [dict(about, around=boxes) for boxes in squares.values()]
            samples += [about] * max(1, math.ceil(_BACKGROUND * len(squares)))
        return samples

    def get_cat_ids(self, idx: int) -> list[int]:
        """The classes in the sample's image, for mmdet's ClassBalancedDataset."""
        return self.dataset.get_cat_ids(self.get_data_info(idx)["image"])

    def prepare_data(self, idx: int) -> Any:
        """Cut out one sample, and run the rest of the pipeline on it."""
        sample = self.get_data_info(idx)
        loaded = self._loaded(sample["image"])
        if loaded is None:  # the loader's `ignore_empty`
            return None
        size = np.array([sample["width"], sample["height"]])
        after_loading = Compose(self.pipeline.transforms[1:])
        if sample.get("whole"):
            min_side = _MIN_SIDE * size.max() if size.max() > self.tile else 0
            return after_loading(_cropped(loaded, np.array([0, 0, *size]), min_side))
        return after_loading(_cropped(loaded, self._window(size, sample.get("around"))))

    def _loaded(self, image: int) -> dict[str, Any] | None:
        """Decoding a large image takes longer than training on a tile, so the last few are kept."""
        load = self.pipeline.transforms[0]
        loaded = self._open.pop(image, None) or load(self.dataset.get_data_info(image))
        self._open[image] = loaded
        if len(self._open) > _OPEN_IMAGES:
            del self._open[next(iter(self._open))]
        return loaded

    def _window(self, size: np.ndarray, around: list[list[float]] | None) -> np.ndarray:
        """A random tile that contains one of the boxes. For a larger box, the tile is inside it."""
        box = np.array(around[np.random.randint(len(around))] if around else [0, 0, *size])
        low, high = np.sort([box[:2], box[2:] - self.tile], axis=0)
        corner = np.clip(np.rint(np.random.uniform(low, high)), 0, np.maximum(size - self.tile, 0))
        return np.concatenate([corner, np.minimum(corner + self.tile, size)]).astype(int)


def _cropped(loaded: dict[str, Any], window: np.ndarray, min_side: float = 0) -> dict[str, Any]:
    """Crop the loader's results to `window`. Objects that are hardly visible are ignored."""
    image = loaded["img"][window[1] : window[3], window[0] : window[2]].copy()
    height, width = shape = image.shape[:2]
    boxes = cut_boxes(
        torch.tensor([old["bbox"] for old in loaded["instances"]], dtype=torch.double)
    )
    areas_before = boxes.areas_within(loaded["img"].shape)
    boxes.translate_((-window[:2]).tolist())
    boxes.cut_(shape, areas_before)
    unclear = (boxes.visible < MIN_VISIBLE) | (boxes.widths.maximum(boxes.heights) < min_side)
    columns = loaded["instances"], boxes.tensor.tolist(), boxes.visible.tolist(), unclear.tolist()
    instances = [
        dict(old, bbox=box, visible=visible, ignore_flag=int(old["ignore_flag"] or ignored))
        for old, box, visible, ignored in zip(*columns, strict=True)
        if visible > 0
    ]
    own = dict(img=image, instances=instances, height=height, width=width)
    others = copy.deepcopy({key: value for key, value in loaded.items() if key not in own})
    return others | own | dict(img_shape=shape, ori_shape=shape)


@DATA_SAMPLERS.register_module()
class TileSampler(DefaultSampler):
    """Shuffles the images, and then the tiles of a few at a time, so that each is decoded once."""

    def __iter__(self) -> Iterator[int]:
        indices = list(super().__iter__())
        paths = [self.dataset.get_data_info(index)["img_path"] for index in indices]
        images = sorted(set(paths))
        order = np.random.default_rng([self.seed, self.epoch]).permutation(len(images))
        turns = dict(zip(images, order // _OPEN_IMAGES, strict=True))
        return (indices[i] for i in np.argsort([turns[path] for path in paths], kind="stable"))

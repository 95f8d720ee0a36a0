"""Fitting a config to tiles, and the loops that then validate and score by them."""

from typing import Any

from mmdet.structures import DetDataSample
from mmengine.config import Config

from ..checkpoints.loading import Loaded
from ..config.loading import entries, is_type
from ..data.images import read_image
from ..data.tiles import as_tile
from ..engine.val_loop import TestLoop, ValLoop
from ..errors import UserError
from ..registry import LOOPS
from .adapters import to_instances
from .detector import Detector
from .torch_backend import TorchBackend


def with_tiles(config: Config, tile: int | None) -> None:
    """Make `config` train, validate and score on tiles of `tile` pixels. 0 or None undoes that."""
    tile = as_tile(tile)
    _without_tiles(config)
    if tile is None:
        return
    config.tile = tile
    for key, name in (("val_cfg", "ValLoop"), ("test_cfg", "TestLoop")):
        if (loop := config.get(key)) is None:
            continue
        if "type" in loop and not is_type(loop, name):
            raise UserError(
                f"Tiles need a loop of their own, but {key} has {loop.type}. Remove it."
            )
        config[key] = dict(loop, type=f"reppoints_plugin.Tiled{name}", tile=tile)
    if loader := config.get("train_dataloader"):
        datasets = [entry for entry in entries(loader.dataset) if _loads_images(entry)]
        if not datasets:
            raise UserError("Tiles need a train_pipeline that starts with LoadImageFromFile.")
        for dataset in datasets:
            _replace(dataset, dict(type="reppoints_plugin.TileDataset", dataset={**dataset}))
            dataset["tile"] = tile
        if is_type(loader.sampler, "DefaultSampler"):
            loader.sampler.type = "reppoints_plugin.TileSampler"


def _without_tiles(config: Config) -> None:
    """Undo `with_tiles`, for the config that a run on tiles left in its folder."""
    config.pop("tile", None)
    parts = [config.get(key) for key in ("train_dataloader", "val_cfg", "test_cfg")]
    for entry in list(entries(parts)):
        if is_type(entry, "TileDataset"):
            _replace(entry, entry["dataset"])
        elif is_type(entry, "TileSampler"):
            entry["type"] = "DefaultSampler"
        elif is_type(entry, "TiledValLoop") or is_type(entry, "TiledTestLoop"):
            entry["type"] = entry["type"].rpartition("Tiled")[2]
            del entry["tile"]


def _loads_images(dataset: dict[str, Any]) -> bool:
    return bool(dataset.get("pipeline")) and is_type(dataset["pipeline"][0], "LoadImageFromFile")


def _replace(entry: dict[str, Any], content: dict[str, Any]) -> None:
    entry.clear()
    entry.update(content)


@LOOPS.register_module()
class TiledTestLoop(TestLoop):
    """Scores what `Detector` finds in tiles. The loader gives each image's labels and path."""

    def __init__(self, *args: Any, tile: int, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        config = Config(dict(test_dataloader=self.runner.cfg[f"{self.stage}_dataloader"]))
        backend = TorchBackend(Loaded(self.model, config, classes=()), amp=self.fp16)
        self._detector = Detector(backend, tile=tile)

    def _predict(self, batch: dict, indices: list[int]) -> list[DetDataSample]:
        samples = batch["data_samples"]
        if not isinstance(samples[0], DetDataSample):  # one list for each scale and flip
            samples = samples[0]
        for sample, index in zip(samples, indices, strict=True):
            info = self.dataloader.dataset.get_data_info(index)
            image = self._detector.prepare(read_image(info["img_path"], sample.ori_shape[::-1]))
            (found,) = self._detector.detect([image], self._detector.backend.score_floor)
            sample.pred_instances = to_instances(found)
        return list(samples)


@LOOPS.register_module()
class TiledValLoop(TiledTestLoop, ValLoop):
    """Validates by tiles, which gives scores but no losses."""

    stage = "val"

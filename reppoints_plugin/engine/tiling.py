"""Makes a run's training loader yield tiles."""

from typing import Any

from ..config.parts import datasets, is_type
from ..errors import UserError


def train_on_tiles(parts: dict[str, Any], tile: int) -> None:
    """Wrap each training dataset among a runner's arguments in a `TileDataset`."""
    sources = [
        dataset
        for dataset in datasets(parts, "train")
        if dataset.get("pipeline") and is_type(dataset["pipeline"][0], "LoadImageFromFile")
    ]
    if not sources:
        raise UserError("Tiles need a train_pipeline that starts with LoadImageFromFile.")
    for dataset in sources:
        wrapper = dict(type="reppoints_plugin.TileDataset", dataset={**dataset}, tile=tile)
        dataset.clear()
        dataset.update(wrapper)
    if is_type(sampler := parts["train_dataloader"]["sampler"], "DefaultSampler"):
        sampler["type"] = "reppoints_plugin.TileSampler"

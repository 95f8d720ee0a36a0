"""Updates the config from a run folder or a checkpoint of format 1."""

from typing import Any

from .parts import as_list, coco_datasets, coco_metrics, datasets, is_type


def upgrade_config(config: Any) -> None:
    """Undo what those runs wrote into their configs for tiles and for the automatic split."""
    for wrapper in datasets(config, "train"):
        if is_type(wrapper, "TileDataset") and config.get("tile"):
            inner = wrapper["dataset"]
            wrapper.clear()
            wrapper.update(inner)
            if is_type(config["train_dataloader"].get("sampler", {}), "TileSampler"):
                config["train_dataloader"]["sampler"]["type"] = "DefaultSampler"
    for loop in as_list([config.get("val_cfg"), config.get("test_cfg")]):
        if loop.pop("tile", None):
            loop["type"] = loop["type"].rpartition("Tiled")[2]
    for role in ("train", "val", "test"):
        for reader in coco_datasets(config, role) + coco_metrics(config, role):
            reader.pop("keep_in_train", None)
            if reader.get("part") in ("train-v1", "val-v1"):
                reader["part"] = reader["part"].removesuffix("-v1")

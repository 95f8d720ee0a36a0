"""Putting a checkpoint's weights into a model, exactly or for fine-tuning."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from mmengine.config import Config
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import init_default_scope
from torch import nn

from ..config.data_setup import configured_classes, set_num_classes
from ..config.loading import building, load_config
from ..errors import UserError
from ..registry import MODELS
from .files import Checkpoint, read_checkpoint
from .stored_config import stored_config

_CLASS_LAYERS = (".reppoints_cls_out.", ".verification.foreground.", ".fc_cls.")


class Loaded(NamedTuple):
    """A model in evaluation mode, with what it was built from."""

    model: Any
    config: Config
    classes: tuple[str, ...]


def load_model(
    checkpoint: str | Path, config: str | Path | None = None, device: str | None = None
) -> Loaded:
    """Build the model of a checkpoint. `config` is needed only for one from elsewhere."""
    saved = read_checkpoint(checkpoint)
    settings = stored_config(saved) if config is None else load_config(config)
    classes = saved.classes or configured_classes(settings, "test")
    if classes:
        set_num_classes(settings, len(classes))
    init_default_scope("mmdet")
    with building("model"):
        model = revert_sync_batchnorm(MODELS.build(settings.model))
    load_exactly(model, saved)
    try:
        model.to(torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu")))
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"The device {device!r} is not available here. Try 'cpu'.") from error
    names = classes or map(str, range(model.bbox_head.num_classes))
    return Loaded(model.eval(), settings, tuple(names))


def _misfits(model: nn.Module, checkpoint: Checkpoint) -> list[str]:
    """The model's keys that the checkpoint lacks, or has in another shape."""
    saved = checkpoint.content["state_dict"]
    return [
        key
        for key, value in model.state_dict().items()
        if not key.endswith("num_batches_tracked")
        and (key not in saved or saved[key].shape != value.shape)
    ]


def _is_class_layer(key: str) -> bool:
    return any(layer in key for layer in _CLASS_LAYERS)


def load_exactly(model: Any, checkpoint: Checkpoint) -> None:
    """Load every weight, or say how the checkpoint and the model differ."""
    saved, own = checkpoint.content["state_dict"], model.state_dict()
    differing = _misfits(model, checkpoint) + [key for key in saved if key not in own]
    if differing and all(_is_class_layer(key) and key in saved and key in own for key in differing):
        found, wanted = len(saved[differing[0]]), len(own[differing[0]])
        raise UserError(
            f"{checkpoint.path}: the checkpoint has {found} classes, but the config asks for "
            f"{wanted}. Give --data, or set model.bbox_head.num_classes={found}."
        )
    if differing:
        raise UserError(
            f"{checkpoint.path}: is a checkpoint of another model: {len(differing)} weights are "
            f"missing, extra or of another shape, such as {differing[0]}. Use the config that it "
            "was trained with."
        )
    # Converters other than `moment` have no weights to tell them apart.
    trained = ((checkpoint.config or {}).get("model") or {}).get("bbox_head") or {}
    built = getattr(getattr(model, "bbox_head", None), "transform_method", None)
    if trained.get("transform_method", built) != built:
        raise UserError(
            f"{checkpoint.path}: was trained with transform_method="
            f"{trained['transform_method']!r}, but the config has {built!r}. Use the config that "
            "it was trained with."
        )
    model.load_state_dict(saved, strict=False)


def load_for_fine_tuning(model: nn.Module, checkpoint: Checkpoint, classes: Sequence[str]) -> str:
    """Load the weights that fit, leave the rest as initialised, and say which those are."""
    fresh = set(_misfits(model, checkpoint))
    if backbone := sorted(key for key in fresh if key.startswith("backbone.")):
        raise UserError(
            f"{checkpoint.path}: is a checkpoint of another model: it has no {backbone[0]} of "
            "this shape. Set load_from to a detector with the same backbone."
        )
    own = model.state_dict()
    if checkpoint.classes not in (None, tuple(classes)):
        fresh.update(filter(_is_class_layer, own))
    saved = checkpoint.content["state_dict"]
    model.load_state_dict({key: saved[key] for key in own.keys() & saved.keys() - fresh}, False)

    notice = f"Fine-tuning from {checkpoint.path}."
    if any(map(_is_class_layer, fresh)):
        notice += f" Its class layer is replaced by a new one for these {len(classes)} classes."
    if others := sorted(key for key in fresh if not _is_class_layer(key)):
        notice += f" {len(others)} weights that it lacks start afresh, such as {others[0]}."
    return notice

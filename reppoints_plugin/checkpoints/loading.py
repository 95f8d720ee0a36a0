"""Loads a checkpoint's weights into a model, exactly or for fine-tuning."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.config import Config
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import init_default_scope
from torch import nn

from ..config.data_setup import configured_classes, fit_model
from ..config.loading import building
from ..config.size import input_size
from ..data.classes import class_places
from ..data.notes import listing
from ..errors import UserError
from ..ops.devices import pick_device
from ..registry import MODELS
from ..settings import Settings
from . import schemes  # noqa: F401 (so that an `init_cfg` is read as a checkpoint is)
from .differences import differences
from .files import Checkpoint, read_checkpoint
from .stored_config import config_for

# Each has a row for each class and, before a softmax, a last one for the background.
_CLASS_LAYERS = (
    ".reppoints_cls_out.",
    ".reppoints_rank_out.",
    ".verification.foreground.",
    ".fc_cls.",
)


class Loaded(NamedTuple):
    """A model in evaluation mode, with what it was built from."""

    model: Any
    config: Config
    settings: Settings
    trained_on: Any = None  # the plain data of a `TrainedOn`


def load_model(
    checkpoint: str | Path,
    named: str | Path | Config | None = None,
    device: str | None = None,
    size: int | Sequence[int] | None = None,
    options: Mapping[str, Any] | None = None,
) -> Loaded:
    """Build a checkpoint's model. The config `named` is needed only if it has no usable one."""
    target, saved = pick_device(device), read_checkpoint(checkpoint)
    config = config_for(saved, named, size, options)
    classes = saved.settings.classes or configured_classes(config, "test")
    if classes:
        fit_model(config, len(classes))
    init_default_scope("mmdet")
    with building("model"):
        model = revert_sync_batchnorm(MODELS.build(config.model))
    load_exactly(model, saved, config)
    names = classes or map(str, range(model.bbox_head.num_classes))
    settings = replace(saved.settings, classes=tuple(names), size=input_size(config))
    return Loaded(model.to(target).eval(), config, settings, saved.meta.get("trained_on"))


def _mismatched_keys(model: nn.Module, checkpoint: Checkpoint) -> list[str]:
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


def load_exactly(model: nn.Module, checkpoint: Checkpoint, config: Config) -> None:
    """Load every weight into the model that `config` built, or say how the two differ."""
    saved, own = checkpoint.content["state_dict"], model.state_dict()
    differing = _mismatched_keys(model, checkpoint) + [key for key in saved if key not in own]
    if differing and all(_is_class_layer(key) and key in saved and key in own for key in differing):
        found, wanted = len(saved[differing[0]]), len(own[differing[0]])
        raise UserError(
            f"{checkpoint.path}: the checkpoint has {found} classes, but the config asks for "
            f"{wanted}. Give --data, or set model.bbox_head.num_classes={found}."
        )
    fix = "Use the config that it was trained with"
    if checkpoint.config:  # --weights and --cfg-options may have changed the one that was named
        fix = "Use its run's resolved_config.py, or run `test` and `predict` without a config"
    if differing:
        raise UserError(
            f"{checkpoint.path}: this is a checkpoint of another model. {len(differing)} weights "
            f"are missing, extra or of another shape, such as {differing[0]}. {fix}."
        )
    if changed := differences(model, config, checkpoint):
        settings = ". It also used ".join(map(str, changed))
        raise UserError(f"{checkpoint.path} was trained with {settings}. {fix}.")
    model.load_state_dict(saved, strict=False)


def load_for_fine_tuning(
    model: nn.Module, checkpoint: Checkpoint, classes: Sequence[str], config: Config
) -> str:
    """Load the weights that fit, leave the rest as initialised, and say which those are."""
    saved, own = checkpoint.content["state_dict"], model.state_dict()
    fresh = set(_mismatched_keys(model, checkpoint))
    if backbone := sorted(key for key in fresh if key.startswith("backbone.")):
        raise UserError(
            f"{checkpoint.path}: this is a checkpoint of another model. Its weight {backbone[0]} "
            "is missing or has another shape. Start from a detector with the same backbone."
        )
    weights = {key: saved[key] for key in own.keys() & saved.keys() - fresh}
    notices = [f"Fine-tuning from {checkpoint.path}."]
    if checkpoint.settings.classes not in ((), tuple(classes)) or any(map(_is_class_layer, fresh)):
        layers = {key: value.clone() for key, value in own.items() if _is_class_layer(key)}
        notices.append(_fill_class_rows(layers, checkpoint, classes))
        weights |= layers
    model.load_state_dict(weights, strict=False)

    if others := sorted(key for key in fresh if not _is_class_layer(key)):
        notices.append(
            f"It lacks {len(others)} weights, such as {others[0]}. They start untrained."
        )
    notices += [f"It was trained with {d}." for d in differences(model, config, checkpoint)]
    return " ".join(notices)


def _fill_class_rows(layers: dict[str, Any], checkpoint: Checkpoint, classes: Sequence[str]) -> str:
    """Copy the checkpoint's row of each class into `layers`, matching classes by name."""
    saved, known = checkpoint.content["state_dict"], checkpoint.settings.classes
    try:
        sources = class_places(checkpoint.path, classes, known)
    except UserError:  # some names match ambiguously
        sources = [known.index(name) if name in known else -1 for name in classes]
    rows = {row: source for row, source in enumerate(sources) if source >= 0}
    # A layer fits if its inputs are as wide, and both or neither have a row for the background.
    fitting = [
        key
        for key, layer in layers.items()
        if key in saved
        and saved[key].shape == (len(layer) - len(classes) + len(known), *layer.shape[1:])
    ]
    if not (rows and fitting):
        return f"Its class layer is replaced by a new one for these {len(classes)} classes."
    for key in fitting:
        for row, source in rows.items():
            layers[key][row] = saved[key][source]
        layers[key][len(classes) :] = saved[key][len(known) :]
    new = [name for row, name in enumerate(classes) if row not in rows]
    kept = f"{len(rows)} of the {len(classes)} classes keep their trained weights"
    return f"{kept}. The new classes are {listing(new)}." if new else f"{kept}."

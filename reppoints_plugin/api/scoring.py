"""From a model and a data folder to scores: load a `Detector`, and run it on one split."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..checkpoints.sources import locate
from ..config import data_setup
from ..config.loading import find_config, load_config
from ..config.parts import coco_metrics
from ..console import announce, is_first_process, tidy_console
from ..data.sets import Paths, as_roots
from ..errors import UserError
from ..files import check_outputs, write_json
from ..inference.detector import Detector
from ..inference.onnx import is_onnx
from ..settings import COCO_DETECTIONS, as_size, as_tile, describe_size, detection_cap
from ..urls import without_secrets
from .options import read_data, restoring_randomness, set_placement
from .results import METRICS, PREDICTIONS, REPORT, SCORING_FILES, Evaluation
from .scoring_data import (
    check_and_use_split,
    choose_split,
    model_facts,
    warnings_about,
    with_class_names,
)

_OWNER = "test"
# The keys of a config that scoring reads.
_MODEL_KEYS = ("model", "test_pipeline", "test_dataloader", "tta_scales", "custom_imports")
_DATA_KEYS = ("test_dataloader", "test_evaluator")


@tidy_console()
def evaluate(
    checkpoint: str | Path,
    data: Paths | None = None,
    *,
    config: str | Path | Config | None = None,
    images: str | Path | None = None,
    label_format: str | None = None,
    classes: Sequence[str] | None = None,
    split: str | None = None,
    work_dir: str | Path | None = None,
    size: int | Sequence[int] | None = None,
    tile: int | None = None,
    tta: bool = False,
    iou: float | None = None,
    max_det: int | None = None,
    out: str | Path | None = None,
    show: bool = False,
    show_dir: str | Path | None = None,
    wait_time: float = 2,
    device: str | None = None,
    amp: bool = False,
    compile: bool = False,
    cfg_options: Mapping[str, Any] | None = None,
    launcher: str = "none",
    local_rank: int = 0,
) -> Evaluation:
    """Score a model. Each keyword is a flag of `reppoints test`.

    Args:
        checkpoint: A path, a published model's name, a URL, `hf://...`, or an exported .onnx file.
        data: A labelled folder, or a list of them. Without it, the files that the run or the
            config names are read.
        config: Needed only for a checkpoint of another program, or one with your own modules.
        classes: Score only these classes.
        split: 'train', 'val', 'test' or 'all'. By default 'test' if there is one, else 'val'.
        work_dir: Where to write. By default, a folder beside the checkpoint.
        size: The input size. By default, the size that the checkpoint was validated at.
        iou: The threshold of non-maximum suppression.
        max_det: The most detections in an image. By default, enough for the most crowded image.
    """
    options = dict(cfg_options or {})
    tile = options.pop("tile", None) if tile is None else tile
    _require_usable(config, split, data, out, size, tile)
    path, read = locate(checkpoint), partial(read_data, data, images, label_format)
    default = _default_folder(checkpoint, path, split, tta, tile)
    folder = Path(work_dir or options.pop("work_dir", default)).expanduser()
    check_outputs([folder / name for name in SCORING_FILES] + ([out] if out else []), _OWNER)
    for_model = _with_keys(options, () if is_onnx(path) else _MODEL_KEYS)
    for_data = _with_keys(options, _DATA_KEYS)
    if unread := [key for key in options if key not in for_model | for_data]:
        announce(f"These --cfg-options have no effect on scoring: {', '.join(unread)}.")

    from ..evaluation.stream import score_test_set

    if config is not None and not is_onnx(path):
        config = with_class_names(config, path, partial(read, oriented=False))
    with restoring_randomness():
        detector = Detector.load(
            checkpoint,
            None if is_onnx(path) else config,
            _own_device(device, launcher, local_rank),
            tta,
            size=size,
            tile=tile,
            iou=iou,
            max_det=max_det,
            classes=classes,
            amp=amp,
            compile=compile,
            cfg_options=for_model,
        )
    # From here on, the config only says which dataset and which metrics to build.
    data_config = copy.deepcopy(detector.backend.config) or (
        load_config(config) if config else Config()
    )
    layout = read(oriented=detector.settings.oriented)
    name, chosen = choose_split(data_config, detector, layout, split, for_data)
    title, warnings = f"{without_secrets(str(checkpoint))} on {name}", []
    source = f" ({chosen.title})" if chosen else ""
    view = describe_size(detector.size, detector.tile)
    announce(f"Scoring {title}{source}, at {view}, on {detector.device}")
    facts = model_facts(detector, path)
    if chosen is not None:
        chosen = check_and_use_split(data_config, detector, name, chosen, layout)
        if max_det is None and (data is not None or config is None):  # else the config decides
            detector.make_room(detection_cap(int(chosen.labels.image_counts().max())))
        warnings = warnings_about(chosen, detector)
        if data is not None and len(chosen.labels.origins) < len(as_roots(data)):
            announce(f"Some of the datasets have no {name} split, so they are not scored.")
    if (cap := detector.settings.max_detections or 0) > COCO_DETECTIONS:
        data_setup.raise_scoring_cap(data_config, cap)
        announce(f"Up to {cap} detections in an image are kept and scored.")
    for metric in coco_metrics(data_config, "test"):
        metric.update(predictions_file=folder / PREDICTIONS, report_file=folder / REPORT)
        metric.update(report_title=title, warnings=warnings, model=facts)

    with restoring_randomness():
        scores, count, metrics = score_test_set(
            detector, data_config, out, show_dir, show, wait_time
        )
    if is_first_process():
        content = dict(scores, warnings=warnings) if warnings else scores
        write_json(folder / METRICS, content, indent=2, owner=_OWNER)
    notes = warnings + [note for metric in metrics for note in getattr(metric, "notes", [])]
    notes = list(dict.fromkeys(notes)) + [f"Pictures in {show_dir}"] * bool(show_dir)
    page = next((metric.page for metric in metrics if getattr(metric, "page", "")), "")
    return Evaluation(folder, scores, count, detector.size, detector.tile, notes, page)


def _require_usable(
    config: Any, split: str | None, data: Any, out: Any, size: Any, tile: int | None
) -> None:
    """Refuse a mistyped argument before any slow work."""
    as_tile(tile)
    if data is not None:
        as_roots(data)
    if size is not None:
        as_size(size)
    if isinstance(config, str | Path):
        find_config(config)
    if split not in (None, "val", "test", *(("train", "all") if data else ())):
        raise UserError(
            f"split cannot be {split!r}. Choose val or test. With --data, train and all work too."
        )
    if out and Path(out).suffix not in (".pkl", ".pickle"):
        raise UserError(f"{out}: --out writes a pickle, so its name must end in .pkl.")


def _with_keys(options: dict[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key.partition(".")[0] in keys}


def _default_folder(
    source: str | Path, path: Path, split: str | None, tta: bool, tile: int | None
) -> Path:
    downloaded = path != Path(source).expanduser()  # then its folder is a cache
    words = [split or "test", path.stem, "onnx" if is_onnx(path) else "", "tta" if tta else ""]
    words += [] if tile is None else [f"tile{tile}"]
    return (Path("work_dirs") if downloaded else path.parent) / "_".join(filter(None, words))


def _own_device(device: str | None, launcher: str, local_rank: int) -> str | None:
    """Connect to the other processes that a launcher started, and return this one's device."""
    from ..engine.processes import join

    placement = Config()
    set_placement(placement, device, launcher, local_rank)
    return device if placement.launcher == "none" else str(join(placement))

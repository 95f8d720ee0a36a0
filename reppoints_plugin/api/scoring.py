"""From a checkpoint and a data folder to scores."""

import copy
import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmengine.config import Config

from ..checkpoints.sources import locate
from ..config import data_setup
from ..config.loading import apply_options, find_config, is_type
from ..config.pipelines import LOADERS_OF
from ..config.size import as_size, describe_size, input_size, set_size
from ..console import announce, tidy_console
from ..data.check import check_data
from ..data.layout import Split
from ..data.provenance import follow_checkpoint, leak_warning, split_to_score
from ..data.tiles import as_tile
from ..errors import UserError
from ..files import atomic_path, check_outputs, write_json
from ..inference.onnx import is_onnx
from .options import find_data, restoring_randomness, set_placement
from .results import METRICS, PREDICTIONS, REPORT, Evaluation

if TYPE_CHECKING:
    from ..checkpoints.files import Checkpoint

_OWNER = "test"
_TRAINING_ONLY = (
    *("train_", "optim_wrapper", "param_scheduler", "auto_scale_lr", "from_scratch"),
    *("load_from", "resume", "launcher", "work_dir"),
)


@tidy_console()
def evaluate(
    checkpoint: str | Path,
    data: str | Path | None = None,
    *,
    config: str | Path | Config | None = None,
    images: str | Path | None = None,
    split: str | None = None,
    work_dir: str | Path | None = None,
    size: int | Sequence[int] | None = None,
    tile: int | None = None,
    tta: bool = False,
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
        data: A labelled folder. Without it, the files that the run or the config names are read.
        config: Needed only for a checkpoint from elsewhere, or with parts of your own.
        split: 'train', 'val', 'test' or 'all'. By default 'test' if there is one, else 'val'.
        work_dir: Where to write. By default, a folder beside the checkpoint.
        size: Another size than the one that the checkpoint was validated at.
    """
    as_tile(tile)
    if split not in (None, "val", "test", *(("train", "all") if data else ())):
        raise UserError(
            f"split cannot be {split!r}. Choose val or test; with --data, train or all."
        )
    if out and Path(out).suffix not in (".pkl", ".pickle"):
        raise UserError(f"{out}: --out writes a pickle, so its name must end in .pkl.")
    size = None if size is None else as_size(size)
    if isinstance(config, str | Path):
        find_config(config)
    options = dict(cfg_options or {})
    work_dir = work_dir or options.pop("work_dir", None)
    path, layout = locate(checkpoint), find_data(data, images)
    folder = Path(work_dir or _default_folder(checkpoint, path, split, tta, tile)).expanduser()
    check_outputs([folder / METRICS, folder / PREDICTIONS, folder / REPORT], _OWNER)
    check_outputs([out] if out else [], _OWNER)
    if is_onnx(path):
        if layout is None or out or show or show_dir or options or launcher != "none":
            raise UserError(
                f"{path}: an ONNX file is scored with --data, and without --out, --show, "
                "--show-dir, --cfg-options or --launcher. For those, give its checkpoint."
            )
        flags: dict[str, Any] = dict(config=config, size=size, tile=tile, tta=tta)
        flags |= dict(device=device, amp=amp, compile=compile)
        return _score_onnx(path, split_to_score(layout, split, None), folder, flags)

    from ..checkpoints.files import read_checkpoint
    from ..checkpoints.stored_config import config_for
    from ..inference.tiling import with_tiles
    from ..inference.tta import with_tta

    saved = read_checkpoint(checkpoint)
    settings = config_for(saved, config)
    for key in ("val_evaluator", "test_evaluator"):  # a stored config has neither
        settings[key] = settings.get(key) or dict(type="CocoMetric")
    settings.test_cfg = settings.get("test_cfg") or dict(type="TestLoop")
    apply_options(settings, options)
    unread = _TRAINING_ONLY if split == "val" and layout is None else (*_TRAINING_ONLY, "val_")
    if ignored := [key for key in options if key.startswith(unread)]:
        announce(f"Scoring does not read --cfg-options {', '.join(ignored)}.")
    if split == "val" and layout is None:
        _score_on_validation(settings)
        apply_options(settings, {key: options[key] for key in options if key.startswith("test_")})
    elif layout is None and data_setup.datasets(settings, "val") == data_setup.datasets(
        settings, "test"
    ):
        split = split or "val"  # for its name: the run had no test split
    _keep_only_scoring(settings)
    settings.work_dir, settings.load_from, settings.resume = str(folder), str(checkpoint), False
    set_placement(settings, device, compile, launcher, local_rank)
    if size is not None:
        set_size(settings, size)
    if tile is not None:
        settings.tile = tile
    if amp:
        settings.test_cfg.fp16 = True
    if show or show_dir:
        drawing = dict(out_dir=show_dir and str(show_dir), show=show, wait_time=wait_time)
        drawing |= {} if saved.score_thr is None else dict(score_thr=saved.score_thr)
        settings.custom_hooks.append(dict(type="reppoints_plugin.DrawHook", **drawing))
    notes = _fit_to_data(settings, saved, layout, split)
    size = input_size(settings)
    if tta:
        with_tta(settings)
    with_tiles(settings, settings.get("tile"))
    return _score(settings, out, size, notes + [f"Pictures in {show_dir}"] * bool(show_dir))


def _default_folder(
    source: str | Path, path: Path, split: str | None, tta: bool, tile: int | None
) -> Path:
    downloaded = path != Path(source).expanduser()  # so it lies in a cache
    words = [split or "test", path.stem, "onnx" if is_onnx(path) else "", "tta" if tta else ""]
    words += [] if tile is None else [f"tile{tile}"]
    folder = (Path("work_dirs") if downloaded else path.parent) / "_".join(filter(None, words))
    if _holds_test_scores(folder / METRICS):  # in this folder, that shows whose the files are
        check_outputs([folder / METRICS, folder / PREDICTIONS], _OWNER, adopt=True)
    return folder


def _holds_test_scores(path: Path) -> bool:
    try:
        scores = dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError):
        return False
    return "coco/bbox_mAP" in scores and all(key.startswith("coco/") for key in scores)


def _score_on_validation(config: Config) -> None:
    if not config.get("val_dataloader"):
        raise UserError(f"{config.filename}: has no val_dataloader. Give --data, or no --split.")
    config.test_dataloader = copy.deepcopy(config.val_dataloader)
    config.test_evaluator = copy.deepcopy(config.val_evaluator)


def _keep_only_scoring(config: Config) -> None:
    if not config.get("test_dataloader"):
        _score_on_validation(config)
    config.train_dataloader = config.train_cfg = config.optim_wrapper = None
    config.val_dataloader = config.val_cfg = config.val_evaluator = config.param_scheduler = None
    for name in LOADERS_OF:
        config.pop(name, None)
    # The checkpoint has the averaged weights.
    config.custom_hooks = [h for h in config.get("custom_hooks") or [] if not is_type(h, "EMAHook")]
    data_setup.use_own_readers(config)


def _fit_to_data(
    config: Config, checkpoint: "Checkpoint", layout: dict[str, Split] | None, name: str | None
) -> list[str]:
    """Check the split to score, point `config` at it, and give what bears on its scores."""
    if layout is not None:
        name, split = split_to_score(layout, name, checkpoint.trained_on)
        data_setup.use_split(config, "test", split)
    elif configured := data_setup.configured_splits(config, ["test"]):
        name, split = name or "test", follow_checkpoint(configured, checkpoint.trained_on)["test"]
        if split != configured["test"]:
            data_setup.use_split(config, "test", split)
        split = split.alone()
    else:  # a dataset of the user's own class
        return []
    title = f"{config.load_from} on {name}"
    seen = describe_size(input_size(config), config.get("tile"))
    announce(f"Scoring {title} ({split.ann_file}), at {seen}")
    classes = checkpoint.classes or data_setup.configured_classes(config, "test")
    report = data_setup.check(config, {name: split}, classes)
    announce(report.summary())
    data_setup.use_classes(config, report.classes)
    if layout is not None:
        data_setup.set_num_classes(config, len(report.classes))
    if layout is not None or config.filename is None:  # a stored config has no evaluator
        announce(data_setup.follow_crowding(config, report.most_objects, checkpoint.config))
    for metric in data_setup.metrics(config, "test"):
        if "ann_file" not in metric:
            metric.update(split.metric_fields())
        metric.update(_outputs(Path(config.work_dir)), report_title=title)
    return list(filter(None, [leak_warning(split, checkpoint.trained_on)]))


def _outputs(folder: Path) -> dict[str, str]:
    return dict(predictions_file=str(folder / PREDICTIONS), report_file=str(folder / REPORT))


@restoring_randomness()
def _score(config: Config, out: str | Path | None, size: Any, notes: list[str]) -> Evaluation:
    from mmdet.evaluation import DumpDetResults

    from ..engine.runner import Runner

    class Dump(DumpDetResults):
        default_prefix = "dump"  # without one, mmengine warns

    folder, runner = Path(config.work_dir), Runner.from_cfg(config)
    with ExitStack() as stack:
        if out:  # every process gathers, but only the first writes
            if runner.rank == 0:
                out = stack.enter_context(atomic_path(out, _OWNER, suffix=".pkl"))
            runner.test_evaluator.metrics.append(Dump(str(out), collect_device="gpu"))
        scores = runner.test()
    if runner.rank == 0:
        write_json(folder / METRICS, scores, indent=2, owner=_OWNER)
    images = len(runner.test_dataloader.dataset)
    said = [
        note for metric in runner.test_evaluator.metrics for note in getattr(metric, "notes", [])
    ]
    return Evaluation(folder, scores, images, size, config.get("tile"), said + notes)


def _score_onnx(
    path: Path, chosen: tuple[str, Split], folder: Path, options: dict[str, Any]
) -> Evaluation:
    from ..inference.detector import Detector
    from ..inference.onnx.scoring import score_onnx

    (name, split), detector = chosen, Detector.load(path, **options)
    title, size, tile = f"{path} on {name}", detector.size, detector.tile
    announce(f"Scoring {title} ({split.ann_file}), at {describe_size(size, tile)}")
    report = check_data({name: split}, detector.classes, scale=size, tile=tile)
    announce(report.summary())
    cap = data_setup.detection_cap(report.most_objects)
    scores, metric = score_onnx(
        detector, split, max_detections=cap, report_title=title, **_outputs(folder)
    )
    write_json(folder / METRICS, scores, indent=2, owner=_OWNER)
    return Evaluation(folder, scores, metric.images, size, tile, metric.notes)

"""Time our RepPoints beside mmdet's, with the same weights, in one process.

mmdet's head is timed on compiled mmcv where that is installed, on torchvision's operator, and
with plain convolutions in place of its deformable ones, as a floor.
"""

import argparse
import logging
import statistics
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import mmcv._ext
import mmdet
import torch
import torchvision
from contenders import use_model
from measure import machine, ratio, seconds, seconds_and_peak
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.logging import MMLogger
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData
from torch import Tensor

from reppoints_plugin.config.loading import load_config
from reppoints_plugin.head.targets import pad_targets
from reppoints_plugin.progress import Progress
from reppoints_plugin.registry import MODELS

CONFIG = "reppoints-moment_r50_fpn-gn_head-gn_1x_coco"
SIZE = (800, 1344)
Work = Callable[[], object]

OPERATORS: dict[str, Callable[[Any, Tensor, Tensor], Tensor] | None] = {
    "mmcv": None,
    "torchvision": lambda layer, maps, offset: torchvision.ops.deform_conv2d(
        maps, offset, layer.weight, padding=layer.padding
    ),
    "floor": lambda layer, maps, _: torch.conv2d(maps, layer.weight, padding=layer.padding),
}


def build_models(names: list[str], backend: str, device: torch.device) -> dict[str, Any]:
    """Ours, and mmdet's detector on each of the named operators."""
    init_default_scope("mmdet")
    torch.manual_seed(0)
    # With its threshold, an untrained model has no candidates, which would flatter a sparse path.
    options = {"model.test_cfg.score_thr": 0, "model.backbone.init_cfg": None}
    ours = MODELS.build(load_config(CONFIG, options | {"model.bbox_head.backend": backend}).model)
    ours.init_weights()
    torch.nn.init.normal_(ours.bbox_head.reppoints_pts_init_out.bias, std=1.5)  # as if trained
    models = {}
    for name in names:
        config = Config.fromfile(
            Path(mmdet.__file__).parent / f".mim/configs/reppoints/{CONFIG}.py"
        )
        config.merge_from_dict(options)
        models[name] = model = MODELS.build(config.model)
        model.load_state_dict(ours.state_dict())
        # mmdet's PointAssigner indexes a CPU range with a mask from the device, which CUDA refuses.
        assigner = model.bbox_head.init_assigner
        assigner.assign = partial(_on_the_priors_device, assigner.assign)
        if operator := OPERATORS[name]:
            head = model.bbox_head
            for layer in (head.reppoints_cls_conv, head.reppoints_pts_refine_conv):
                layer.forward = partial(operator, layer)
    return {name: model.to(device) for name, model in (models | dict(ours=ours)).items()}


def _on_the_priors_device(assign: Callable, predicted: Any, *args: Any, **kwargs: Any) -> Any:
    with torch.device(predicted.priors.device):
        return assign(predicted, *args, **kwargs)


def tiny_models(device: torch.device) -> dict[str, Any]:
    """`reppoints-tiny_r18`, and mmdet's RepPoints at its size on the installed operator."""
    models = {}
    for name in ("mmdet-reppoints", "ours"):
        config = load_config("reppoints-tiny_r18")
        use_model(config, name)
        config.model.test_cfg.score_thr = 0
        models[name] = MODELS.build(config.model).to(device)
    return models


def scene(
    size: tuple[int, int], objects: int, device: torch.device, images: int = 1
) -> tuple[Tensor, list]:
    """Random images, with objects of 16 to 256 pixels."""
    torch.manual_seed(objects)
    shapes, samples = dict.fromkeys(("img_shape", "pad_shape", "batch_input_shape"), size), []
    for _ in range(images):
        extent = 16 * 16 ** torch.rand(objects, 2)
        corner = torch.rand(objects, 2) * (torch.tensor(size[::-1]) - extent)
        boxes, labels = torch.cat([corner, corner + extent], dim=1), torch.randint(80, (objects,))
        sample = DetDataSample(metainfo=dict(shapes, scale_factor=(1.0, 1.0)))
        sample.gt_instances = InstanceData(bboxes=boxes, labels=labels)
        samples.append(sample.to(device))
    return torch.randn(images, 3, *size).to(device), samples


def tasks(model: Any, image: Tensor, samples: list, amp: bool) -> dict[str, Work]:
    """The four things that are timed. A training step is the loss and its backward pass."""
    precision = partial(torch.autocast, image.device.type, enabled=amp)
    with torch.no_grad():
        feats = model.extract_feat(image)

    def train(part: Any, inputs: Callable[[], Any]) -> None:
        model.train()
        with precision():
            loss, _ = model.parse_losses(part.loss(inputs(), samples))
        loss.backward()
        model.zero_grad()

    @torch.no_grad()
    def predict(part: Any, inputs: Any) -> None:
        model.eval()
        with precision():
            part.predict(inputs, samples, rescale=True)

    def leaves() -> list[Tensor]:
        return [level.detach().requires_grad_() for level in feats]

    return {
        "head's training step": partial(train, model.bbox_head, leaves),
        "whole training step": partial(train, model, lambda: image),
        "head's prediction": partial(predict, model.bbox_head, feats),
        "whole prediction": partial(predict, model, image),
    }


@torch.no_grad()
def criterion(model: Any, image: Tensor, samples: list) -> Work:
    """Assignment and losses alone. Ours includes its refine layers, and mmdet's does not."""
    head, feats = model.train().bbox_head, model.extract_feat(image)
    if hasattr(head, "first_pass"):
        first = head.first_pass(feats)
        return lambda: head.loss_from(first, pad_targets(samples))
    labels = [sample.gt_instances for sample in samples], [sample.metainfo for sample in samples]
    return partial(head.loss_by_feat, *head(feats), *labels, [None])


def table(rows: dict[str, dict[str, Work]], repeats: int, device: torch.device) -> None:
    """Print the median time and the peak memory of each row's work, and its ratio to the first."""
    cells = [(row, column) for column in next(iter(rows.values())) for row in rows]
    # The run that measures memory also warms the caches, so its time does not count.
    peak = {(row, column): seconds_and_peak(rows[row][column], device)[1] for row, column in cells}
    times: dict[tuple[str, str], list[float]] = {cell: [] for cell in cells}
    # Rows take turns, so that a slow spell of the machine hits them all.
    for row, column in Progress(cells * repeats, desc="timing"):
        times[row, column].append(seconds(rows[row][column], device))
    first, columns = next(iter(rows.items()))
    print(f"\n| | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for row in rows:
        figures = (
            f"{statistics.median(times[row, c]):.3g} s, {ratio(times[first, c], times[row, c])}, "
            f"{peak[row, c]:.0f} MiB"
            for c in columns
        )
        print(f"| {row} | {' | '.join(figures)} |", flush=True)


def main() -> None:
    """Print the tables."""
    compiled = not mmcv._ext.__file__.endswith(".py")
    available = [name for name in OPERATORS if compiled or name != "mmcv"]
    parts = ["steps", "objects", "scaling", "tiny", "profile"]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    add("--threads", type=int, default=2)
    add("--repeats", type=int, default=3, help="the median of this many runs counts")
    add("--against", nargs="*", choices=available, default=available)
    add("--parts", nargs="+", choices=parts, default=parts)
    add("--backend", choices=["auto", "gather", "mmcv"], default="auto", help="of our layers")
    add("--amp", action="store_true", help="autocast; on a CPU, mmdet's head cannot run under it")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    MMLogger.get_instance("speed", log_level=logging.ERROR)
    models, device = build_models(args.against, args.backend, args.device), args.device
    print(f"{machine(device)}, {'compiled mmcv' if compiled else 'mmcv-lite'}")

    if "steps" in args.parts:
        inputs = scene(SIZE, 7, device)
        table({n: tasks(m, *inputs, args.amp) for n, m in models.items()}, args.repeats, device)
    if "objects" in args.parts:
        pair = {name: models[name] for name in (*args.against[:1], "ours")}
        scenes = {f"losses, {n} objects": scene(SIZE, n, device) for n in (7, 1000)}
        rows = {n: {k: criterion(m, *s) for k, s in scenes.items()} for n, m in pair.items()}
        table(rows, 2 * args.repeats, device)
    if "scaling" in args.parts:
        cases = [((256, 416), 7), (SIZE, 7), (SIZE, 500), (SIZE, 5000)]
        rows = {}
        for size, objects in cases:
            work = tasks(models["ours"], *scene(size, objects, device), args.amp)
            rows[f"ours, {size[0]}x{size[1]}, {objects} objects"] = {
                name: work[name] for name in ("head's training step", "whole training step")
            }
        table(rows, args.repeats, device)
    if "tiny" in args.parts:
        inputs, rows = scene((320, 416), 7, device), {}
        for name, model in tiny_models(device).items():
            rows[name] = {"tiny prediction": tasks(model, *inputs, args.amp)["whole prediction"]}
        table(rows, 10 * args.repeats, device)
    if "profile" in args.parts:
        step = tasks(models["ours"], *scene(SIZE, 7, device), args.amp)["whole training step"]
        step()
        with torch.profiler.profile() as profile:
            step()
        order = f"self_{device.type}_time_total"
        print(profile.key_averages().table(sort_by=order, row_limit=15))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()

"""Check the kernels, parity and the demo on a GPU, and time ResNet-50 beside mmdet.

`--device cpu` rehearses the script on small inputs. The exit status is 1 if a check fails. A
timing is reported, and never fails.
"""

import argparse
import gc
import logging
import multiprocessing
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mmcv._ext
import mmcv_cuda
import numpy as np
import torch
from measure import machine, seconds
from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.logging import MMLogger
from PIL import Image
from speed import CONFIG, build_models, scene

import reppoints_plugin as rp
from reppoints_plugin.data.shapes import write_shapes
from reppoints_plugin.errors import UserError
from reppoints_plugin.files import write_json
from reppoints_plugin.ops.devices import amp_dtype, autocast, pick_device
from reppoints_plugin.ops.kernels import PLAIN, checked_triton

Check = tuple[str, bool]
PEER, EAGER, COMPILED = "mmdet --amp", "ours --amp", "ours --amp --compile"
TASKS = ("training step", "prediction")


class Bench:
    """The sizes of this run, and the folder that it works in."""

    def __init__(self, device: torch.device, folder: Path, compiles: bool) -> None:
        self.device, self.folder, self.compiles = device, folder, compiles
        self.real = device.type == "cuda"
        self.shape = (800, 1344) if self.real else (288, 320)
        self.batches = [2, 8] if self.real else [2]
        self.kernels_folder = Path("work_dirs", "mmcv_cuda").absolute()
        self.builds_kernels = self.real and mmcv._ext.__file__.endswith(".py")

    def peers_kernels(self) -> AbstractContextManager:
        """mmcv's own CUDA kernels, where they are not installed already."""
        if not self.builds_kernels:
            return nullcontext()
        return mmcv_cuda.in_place_of_the_stand_ins(mmcv_cuda.build(self.kernels_folder))

    def model(self, name: str) -> Any:
        """The same weights in mmdet's detector or ours."""
        models = build_models(["mmcv"] if name == PEER else [], "auto", torch.device("cpu"))
        model = models["mmcv" if name == PEER else "ours"].to(self.device)
        if name == COMPILED:
            model.use_compiler()
        return model

    def work(self, name: str, task: str, batch: int) -> Callable[[], object]:
        """A step with its SGD update, or a prediction with its NMS, on a batch in memory."""
        model = self.model(name).train(task == TASKS[0])
        images, samples = scene(self.shape, 7, self.device, batch)
        dtype = torch.float16 if name == PEER else amp_dtype(self.device)
        precision = partial(autocast, self.device, self.real, dtype)
        scaler = torch.amp.GradScaler(self.device.type, enabled=self.real and dtype == torch.half)
        weights = [parameter for parameter in model.parameters() if parameter.requires_grad]
        optimiser = torch.optim.SGD(weights, lr=0, momentum=0.9, fused=name != PEER or None)

        def train() -> None:
            with precision():
                loss, _ = model.parse_losses(model.loss(images, samples))
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()
            optimiser.zero_grad()

        def predict() -> None:
            with torch.no_grad(), precision():
                model.predict(images, samples)

        return train if task == TASKS[0] else predict


def check_kernels(device: torch.device) -> Iterator[Check]:
    """Triton's kernels against float64, in each type that training uses."""
    for dtype in (torch.float32, amp_dtype(device)):
        for channels in (64, 256, 262):
            passed = checked_triton(device, dtype, channels) is not PLAIN
            yield f"Triton's kernels in {dtype}, {channels} channels", passed


def loss_and_gradient(bench: Bench, name: str) -> torch.Tensor:
    """The loss of one batch in full precision, followed by its gradient."""
    model = bench.model(name).train()
    shape = (bench.shape[0] - 32, bench.shape[1] - 64)  # not a bucket's own shape
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        # A CUDA graph runs eagerly at its first call, is recorded at the second, and then replayed.
        for _ in range(3 if name == COMPILED else 1):
            model.zero_grad()
            loss, _ = model.parse_losses(model.loss(*scene(shape, 7, bench.device, 2)))
            loss.backward()
    gradients = [p.grad.flatten() for _, p in sorted(model.named_parameters()) if p.requires_grad]
    return torch.cat([loss.detach()[None], *gradients]).cpu()


def check_parity(bench: Bench, name: str) -> Check:
    """Ours against mmdet's detector, here on the stand-in, which is torchvision's operator."""
    ours, theirs = (loss_and_gradient(bench, own) for own in (name, PEER))
    loss, gradient = ((ours - theirs)[p].norm() / theirs[p].norm() for p in (0, slice(1, None)))
    label = "compiled" if name == COMPILED else "eager"
    text = f"{label} parity with mmdet: loss to {loss:.0e}, gradient to {gradient:.0e}"
    return text, bool(loss < 1e-4 and gradient < 1e-2)  # rounding tips a few ReLUs


def check_demo(bench: Bench, amp: bool, compile: bool) -> Check:
    """Train and score the demo's model."""
    flags: dict[str, Any] = dict(device=str(bench.device), amp=amp, compile=compile)
    data, folder = bench.folder / "shapes", bench.folder / f"demo-{amp}-{compile}"
    run = rp.train("reppoints-demo_shapes", data, work_dir=folder, **flags)
    score = rp.evaluate(run.last, data, **flags).metrics["coco/bbox_mAP_50"]
    return f"demo with amp={amp}, compile={compile}: AP50 {score:.3f}", score >= 0.9


def warm_up(bench: Bench, task: str, batch: int) -> None:
    """Fill the compiler's caches on disk that a timing will need."""
    bench.work(COMPILED, task, batch)()


def build_peers_kernels(bench: Bench) -> None:
    """Build mmcv's kernels. Only if this fails are its tools to blame."""
    bench.peers_kernels()


def quietly(function: Callable, *arguments: Any) -> Any:
    """Run `function` with no output but its errors."""
    warnings.simplefilter("ignore")
    MMLogger.get_instance("gpu_check", log_level=logging.ERROR)
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
        return function(*arguments)


def measure(bench: Bench, name: str, task: str, batch: int) -> tuple[float, float]:
    """The best time of a call, in seconds, and the most memory that the device held, in MiB."""
    gc.collect()
    torch._dynamo.reset()
    if bench.real:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(bench.device)
    calls = 5 if bench.real else 1  # several in a row, so that the host can run ahead
    with bench.peers_kernels() if name == PEER else nullcontext():
        work = bench.work(name, task, batch)
        times = [seconds(lambda: [work() for _ in range(calls)], bench.device) for _ in range(4)]
    peak = torch.cuda.max_memory_allocated(bench.device) if bench.real else 0
    return min(times) / calls, peak / 2**20


@HOOKS.register_module()
class Stopwatch(Hook):
    """Puts the seconds of each epoch into the history."""

    def before_train_epoch(self, runner: Any) -> None:
        self.started = time.perf_counter()

    def after_train_epoch(self, runner: Any) -> None:  # the loop has just read the last loss
        runner.history[-1]["seconds"] = time.perf_counter() - self.started


def images_a_second(bench: Bench, name: str, batch: int) -> float:
    """The pace of a real run's second epoch, from JPEG files of COCO's usual width."""
    count, rng = batch * (60 if bench.real else 2), np.random.default_rng(0)
    data, size = bench.folder / "photos", (640, 640 * bench.shape[0] // bench.shape[1])
    data.mkdir(exist_ok=True)
    images, objects = [], []
    for number in range(count):
        noise = rng.integers(0, 256, (size[1] // 4, size[0] // 4, 3), dtype=np.uint8)
        Image.fromarray(noise).resize(size).save(data / f"{number}.jpg", quality=90)
        images.append(dict(id=number, file_name=f"{number}.jpg", width=size[0], height=size[1]))
        for box in np.hstack([rng.uniform(0, 250, (7, 2)), rng.uniform(8, 120, (7, 2))]).tolist():
            objects.append(dict(image_id=number, category_id=int(rng.integers(80)), bbox=box))
    classes = [dict(id=label, name=f"class {label}") for label in range(80)]
    write_json(data / "train.json", dict(images=images, annotations=objects, categories=classes))
    write_json(
        data / "val.json", dict(images=images[:1], annotations=objects[:7], categories=classes)
    )
    options = {
        "model.backbone.init_cfg": None,
        "optim_wrapper.optimizer.lr": 1e-5,
        "train_dataloader.num_workers": min(os.cpu_count() or 1, 8),
        "custom_hooks": [dict(type="reppoints_plugin.Stopwatch")],
    }
    flags: dict[str, Any] = dict(amp=bench.real, compile=name == COMPILED, device=str(bench.device))
    flags |= dict(epochs=2, batch_size=batch, size=bench.shape[::-1], cfg_options=options)
    run = rp.train(CONFIG, data, work_dir=bench.folder / name, **flags)
    return count / run.history[-1]["seconds"]


def print_timings(bench: Bench, names: list[str]) -> None:
    """The table of steps, and the pace of real runs."""
    cases = [(task, batch) for task in TASKS for batch in bench.batches]
    print(f"\n| | {' | '.join(f'{task}, batch {batch}' for task, batch in cases)} |")
    print("|" + "---|" * (len(cases) + 1))
    found = {}
    for name in names:
        found[name] = {case: quietly(measure, bench, name, *case) for case in cases}
        cells = [
            f"{1000 * took:.1f} ms ({found[names[0]][case][0] / took:.2f}x), {peak:.0f} MiB"
            for case, (took, peak) in found[name].items()
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    name, batch = names[-1], bench.batches[-1]
    pace, bare = quietly(images_a_second, bench, name, batch), found[name][TASKS[0], batch][0]
    share = pace * bare / batch
    print(f"\n{name}, from JPEG files: {pace:.1f} images a second, {share:.0%} of the bare step's.")


def main() -> int:
    """Run the checks and the compilers side by side, then the timings alone."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--no-compile", action="store_true", help="leave out all compiling")
    parser.add_argument("--no-demo", action="store_true", help="leave out the demo's training")
    args, started = parser.parse_args(), time.monotonic()
    device = pick_device(args.device)
    print(machine(device), flush=True)
    with TemporaryDirectory() as folder:
        bench = Bench(device, Path(folder), not args.no_compile)
        names = [PEER, EAGER, COMPILED] if bench.compiles else [PEER, EAGER]
        write_shapes(bench.folder / "shapes")
        checks = list(check_kernels(device)) if bench.real else []
        # Each process holds a model on the GPU, so their number follows its memory too.
        memory = torch.cuda.get_device_properties(device).total_memory if bench.real else 0
        workers = max(min((os.cpu_count() or 1) // 2, memory // (10 * 2**30)), 1)
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            submit: Callable = pool.submit
            start = partial(submit, quietly)
            peer = start(build_peers_kernels, bench)
            cases = [(task, batch) for task in TASKS for batch in bench.batches if bench.compiles]
            warming = [start(warm_up, bench, *case) for case in cases]
            jobs = [start(check_parity, bench, name) for name in names[1:]]
            modes = [(amp, c) for amp in (False, True) for c in {False, bench.compiles}]
            jobs += [start(check_demo, bench, *mode) for mode in modes if not args.no_demo]
            for job in jobs:
                checks.append((repr(job.exception()), False) if job.exception() else job.result())
            checks += [(repr(job.exception()), False) for job in warming if job.exception()]
            if peer.exception():
                cause = f"mmcv's kernels need nvcc and ninja: {peer.exception()!r:.300}"
                print(f"mmdet is not timed, as the build failed. {cause}")
                names.remove(PEER)
        for text, passed in checks:
            print(f"{'ok    ' if passed else 'FAILED'} {text}", flush=True)
        print_timings(bench, names)
    print(f"\nDone in {(time.monotonic() - started) / 60:.1f} minutes.")
    return 0 if all(passed for _, passed in checks) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except UserError as error:
        sys.exit(f"error: {error}")

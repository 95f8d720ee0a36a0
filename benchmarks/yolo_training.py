"""Time a training epoch of one of our configs beside Ultralytics' YOLO26n, on a YOLO-format set.

    YOLO_OFFLINE=true unshare -n python benchmarks/yolo_training.py drone/ --peer PEER_PYTHON

PEER_PYTHON is a separate environment with `ultralytics`. That package sends usage data, so it runs
without a network; train once beforehand to download our backbone. Both train on images as large as
our config's crops, in batches of 4, with mosaics and their own loaders. Each run has two epochs,
and the second counts, without validation. Ultralytics has no mixed precision on a CPU, so ours runs
with and without it.
"""

import argparse
import contextlib
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

THREADS = 2


class _Done(Exception):
    """The timed epoch has ended."""


class Clock:
    """Prints the seconds of the second epoch, and then ends the run."""

    def __init__(self) -> None:
        self.starts: list[float] = []

    def start(self, *_: object) -> None:
        import torch

        torch.set_num_threads(THREADS)  # Ultralytics would leave one core idle
        self.starts.append(time.perf_counter())

    def stop(self, *_: object) -> None:
        if len(self.starts) == 2:
            print(f"\n{time.perf_counter() - self.starts[1]}", flush=True)
            raise _Done


def train_yolo(data: Path, folder: str, clock: Clock, size: int) -> None:
    from ultralytics import YOLO

    copy = Path(shutil.copytree(data, Path(folder, "data")))  # it writes caches beside the labels
    description = yaml.safe_load((copy / "data.yaml").read_text()) | dict(path=str(copy))
    (copy / "data.yaml").write_text(yaml.safe_dump(description))
    model = YOLO("yolo26n.yaml")
    model.add_callback("on_train_epoch_start", clock.start)
    model.add_callback("on_train_epoch_end", clock.stop)
    options = dict(imgsz=size, batch=4, device="cpu", pretrained=False, val=False, plots=False)
    model.train(data=str(copy / "data.yaml"), project=folder, **options)


def train_ours(data: Path, folder: str, clock: Clock, config_name: str, amp: bool) -> None:
    from mmengine.hooks import Hook
    from mmengine.registry import HOOKS

    from reppoints_plugin import train
    from reppoints_plugin.config.loading import load_config

    methods = dict(before_train_epoch=clock.start, after_train_epoch=clock.stop)
    HOOKS.register_module(module=type("ClockHook", (Hook,), methods))
    options = {"train_cfg.val_interval": 100, "custom_hooks": [dict(type="ClockHook")]}
    train(load_config(config_name, options), data, work_dir=folder, amp=amp, device="cpu")


def main() -> None:
    """Run each contender in a process of its own, taking turns, and print the ratios."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--peer", required=True, help="a Python that has ultralytics")
    parser.add_argument("--config", default="reppoints-nano")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    parser.add_argument("--size", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        with tempfile.TemporaryDirectory() as folder, contextlib.suppress(_Done):
            if args.one == "YOLO26n":
                train_yolo(args.data, folder, Clock(), args.size)
            else:
                train_ours(args.data, folder, Clock(), args.config, "amp" in args.one)
        return

    from measure import ratio

    from reppoints_plugin.config.loading import load_config

    size = next(max(s.scale) for s in load_config(args.config).train_pipeline if "scale" in s)
    pythons = {"YOLO26n": args.peer, "ours": sys.executable, "ours with --amp": sys.executable}
    seconds: dict[str, list[float]] = {name: [] for name in pythons}
    for name in [*pythons] * 3:
        command = [pythons[name], __file__, *sys.argv[1:], f"--one={name}", f"--size={size}"]
        seconds[name].append(float(subprocess.check_output(command).split()[-1]))
    for name, own in seconds.items():
        print(f"{name}, {size} pixels: {sorted(own)[1]:.1f} s, {ratio(seconds['YOLO26n'], own)}")


if __name__ == "__main__":
    main()

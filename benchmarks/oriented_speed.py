"""Time `reppoints-tiny_r18` on oriented boxes beside upright ones, in CPU time on one thread."""

import argparse
import logging
import statistics
import time
from typing import Any

import torch
from measure import machine, seconds_and_peak
from mmengine.logging import MMLogger
from mmengine.registry import init_default_scope
from speed import Work, scene, tasks

from reppoints_plugin.config.loading import load_config
from reppoints_plugin.config.oriented import make_oriented
from reppoints_plugin.registry import MODELS

CPU, SIZE, CLASSES = torch.device("cpu"), (512, 512), 3
CANDIDATES = 300  # that reach NMS: a trained model gives about 30 for each object


def rotated(boxes: torch.Tensor) -> torch.Tensor:
    """The corners (N, 8) of upright boxes, each turned by a random angle."""
    corners = torch.view_as_complex(boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].view(-1, 4, 2))
    centres = corners.mean(dim=1, keepdim=True)
    turns = (7j * torch.rand(len(boxes), 1)).exp()
    return torch.view_as_real(centres + (corners - centres) * turns).flatten(1)


def work_of(oriented: bool, task: str, images: int, objects: int, amp: bool) -> Work:
    """One of `speed.tasks`, with the same weights and images for both kinds of box."""
    options = {"model.backbone.init_cfg": None, "model.bbox_head.num_classes": CLASSES}
    config = load_config("reppoints-tiny_r18", options)
    if oriented:
        make_oriented(config)
    torch.manual_seed(0)
    model: Any = MODELS.build(config.model)
    model.init_weights()
    inputs, samples = scene(SIZE, objects, CPU, images)
    for labels in (sample.gt_instances for sample in samples):
        labels.labels %= CLASSES
        labels.bboxes = rotated(labels.bboxes) if oriented else labels.bboxes
    with torch.no_grad():
        scores = model.eval().bbox_head.first_pass(model.extract_feat(inputs)).logits.sigmoid()
    model.final_test_cfg.score_thr = scores.flatten().topk(CANDIDATES).values[-1].item()
    return tasks(model, inputs, samples, amp)[task]


def cpu_seconds(work: Work) -> float:
    """The CPU time of one call, which other programs change less than they do the wall time."""
    start = time.process_time()
    work()
    return time.process_time() - start


def main() -> None:
    """Print the median times, and the memory of a step on a crowded image."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=9)
    repeats = parser.parse_args().repeats
    torch.set_num_threads(1)
    MMLogger.get_instance("oriented_speed", log_level=logging.ERROR)
    init_default_scope("mmdet")
    cases = {
        "step with --amp, 4 images of 10 objects": ("whole training step", 4, 10, True),
        "step with --amp, 4 images of 100 objects": ("whole training step", 4, 100, True),
        f"prediction, {CANDIDATES} candidates": ("whole prediction", 1, 10, False),
    }
    print(f"{machine(CPU)}\n\n| | upright | oriented | ratio |\n|---|---|---|---|")
    for name, case in cases.items():
        pair = [work_of(oriented, *case) for oriented in (False, True)]
        turns = [[cpu_seconds(work) for work in pair] for _ in range(repeats + 1)][1:]
        upright, oriented = (1000 * statistics.median(own) for own in zip(*turns, strict=True))
        print(f"| {name} | {upright:.0f} ms | {oriented:.0f} ms | {oriented / upright:.2f} |")
    took, peak = seconds_and_peak(work_of(True, "whole training step", 1, 5000, True), CPU)
    print(f"\nA step on an image of 5,000 oriented objects: {took:.1f} s, {peak:.0f} MiB more.")


if __name__ == "__main__":
    main()

"""Recall on generated pairs of objects that share a centre: our head beside plain v1."""

import argparse
import warnings
from pathlib import Path

import torch
from torchvision.ops import box_iou

from reppoints_plugin import Detector, train
from reppoints_plugin.config.loading import load_config
from reppoints_plugin.data.annotations import Annotations
from reppoints_plugin.data.layout import read_layout
from reppoints_plugin.data.shapes import write_pairs

# What plain v1 takes from its own config. The layers and the schedule stay the demo's.
V1_HEAD = ("transform_method", "loss_cls", "loss_bbox_init", "loss_bbox_refine")


def recall(detector: Detector, truth: Annotations) -> float:
    """The share of objects with a detection of their class at an IoU of 0.5 or more."""
    hits = []
    for place, path in enumerate(truth.paths):
        objects, found = truth.objects_in(place), detector(path)
        overlap = box_iou(torch.tensor(objects.boxes), torch.tensor(found.boxes)).numpy()
        hits += list(((overlap >= 0.5) & (objects.labels[:, None] == found.labels)).any(axis=1))
    return sum(hits) / len(hits)


def main() -> None:
    """Train both, and print their recall on the test scenes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("work_dirs/crowds"))
    out = parser.parse_args().out
    write_pairs(out / "pairs")
    for name in ("ours", "v1"):
        config = load_config("reppoints-demo_shapes")
        config.train_cfg.val_interval = config.train_cfg.max_epochs
        if name == "v1":
            plain = load_config("reppoints-v1-tiny_r18").model
            config.model.train_cfg, config.model.test_cfg = plain.train_cfg, plain.test_cfg
            for key in V1_HEAD:
                config.model.bbox_head[key] = plain.bbox_head[key]
            config.model.bbox_head.update(center_init=True, residual_towers=False)
        run = train(config, out / "pairs", work_dir=out / name, resume=True)
        for threshold in (0.05, 0.3):
            detector = Detector.load(run.last, score_thr=threshold)
            share = recall(detector, read_layout(out / "pairs").splits["test"])
            print(f"{name}: recall {share:.3f} among scores over {threshold}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()

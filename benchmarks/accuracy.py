"""Train our heads and mmdet's under one recipe on a data folder, and print their AP.

Finished runs are skipped and unfinished ones resume, so it can be stopped and started again.
"""

import argparse
import json
import statistics
import sys
import warnings
from pathlib import Path

from contenders import PEERS, PUBLISHED, use_model

import reppoints_plugin as rp
from reppoints_plugin.config.loading import load_config
from reppoints_plugin.data.layout import read_layout
from reppoints_plugin.errors import UserError
from reppoints_plugin.files import write_json

RECIPES = {
    "sgd": "reppoints-v1-tiny_r18",
    "adamw": "reppoints-v1-tiny_r18_adamw",
    "shipped": "reppoints-tiny_r18",
}
Scores = dict[str, dict[str, float]]  # by split, then by metric; and the length of the "run"


def train_and_score(args: argparse.Namespace, model: str, seed: int) -> Scores:
    """Give the last epoch's scores on the validation and test splits."""
    name = f"{Path(args.recipe).stem}{'-amp' * args.amp}_{Path(model).stem}_{seed}"
    folder = args.out / args.data.resolve().name / name
    if not (folder / "scores.json").exists():
        print(f"\n{folder}", flush=True)
        config = load_config(RECIPES.get(args.recipe, args.recipe))
        if model != args.recipe:
            use_model(config, model)
        config.train_cfg.val_interval = sys.maxsize  # the last epoch alone
        resume = (folder / "last.pth").exists()
        run = rp.train(config, args.data, work_dir=folder, seed=seed, amp=args.amp, resume=resume)
        scores = dict(val=run.history[-1])
        if "test" in read_layout(args.data).splits:
            scores["test"] = rp.evaluate(run.last, args.data, config=config, split="test").metrics
        scores["run"] = dict(epochs=len(run.history), seconds=run.seconds)
        write_json(folder / "scores.json", scores, indent=2)
    return json.loads((folder / "scores.json").read_bytes())


def cell(runs: list[Scores], split: str, metric: str) -> str:
    """The mean over seeds, and each seed's figure if there are several."""
    values = [100 * run[split][f"coco/bbox_{metric}"] for run in runs]
    if min(values) < 0:  # COCO's mark for a size that no object has
        return "n/a"
    each = f" ({', '.join(f'{value:.1f}' for value in values)})" if len(values) > 1 else ""
    return f"{statistics.mean(values):.1f}{each}"


def main() -> None:
    """Run what is missing, and print a table."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="a folder of labelled images")
    names = ", ".join([*PUBLISHED, *PEERS])
    add("--models", nargs="+", default=["ours", *PEERS], help=f"{names}, or configs")
    add("--recipe", default="adamw", help=f"{', '.join(RECIPES)}, or a config")
    add("--seeds", nargs="+", type=int, default=[0])
    add("--split", choices=["val", "test"], default="val", help="the split to show")
    add("--amp", action="store_true", help="train in mixed precision; scoring stays in fp32")
    add("--out", type=Path, default=Path("work_dirs/accuracy"))
    args = parser.parse_args()
    if args.split not in read_layout(args.data).splits:
        parser.error(f"{args.data} has no {args.split} split")

    results = {m: [train_and_score(args, m, seed) for seed in args.seeds] for m in args.models}
    print(f"\n| {args.recipe}, {args.split} | AP | AP50 | AP small | training |\n{'|---' * 5}|")
    for model, runs in results.items():
        cells = (cell(runs, args.split, metric) for metric in ("mAP", "mAP_50", "mAP_s"))
        took = "{epochs} epochs, {seconds:.0f} s".format(**runs[0]["run"])
        print(f"| {model} | {' | '.join(cells)} | {took} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    try:
        main()
    except UserError as error:
        sys.exit(f"error: {error}")

"""Check in a real browser that nothing in the report is cut off, and save screenshots.

python benchmarks/report_layout.py work_dirs/layout [run/test_best/report.html ...]

It needs `pip install playwright`, and Chromium on the PATH. It checks generated reports and any
that you name, at five widths. The exit status is 1 if anything is cut off.
"""

import argparse
import shutil
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

from reppoints_plugin import geometry
from reppoints_plugin.data.annotations import Annotations, ImageEntry, Objects
from reppoints_plugin.evaluation.coco_ap import score
from reppoints_plugin.evaluation.matching import ScoredBoxes, match
from reppoints_plugin.evaluation.report.analysis import Analysis, ModelFacts
from reppoints_plugin.evaluation.report.page import render
from reppoints_plugin.evaluation.threshold import best_threshold

WIDTHS = 320, 390, 600, 900, 1200
IMAGES, SIZE = 40, (640, 480)
LONG = "Hippocampus_bargibanti_juvenile_partly_hidden_behind_coral_"
# The number of classes, the start of every name, the objects, and the detections.
CASES = {
    "3-classes": (3, "class ", 300, 900),
    "80-classes": (80, "class ", 3000, 9000),
    "3-long-names": (3, LONG, 300, 900),
    "80-long-names": (80, LONG, 3000, 9000),
    "crowds": (12, "class ", 16000, 24000),
    "finds-nothing": (3, "class ", 300, 0),
}
# Gives each piece of text that leaves its own block, its card, its chart or the window, each table
# cell whose figure is broken over lines, and each element whose content needs scrolling.
FIND_CUTS = """() => {
  document.querySelectorAll("details").forEach(details => details.open = true);
  const cuts = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  const width = document.documentElement.clientWidth, range = document.createRange();
  while (walker.nextNode()) {
    const node = walker.currentNode, text = node.data.trim();
    range.selectNodeContents(node);
    const box = range.getBoundingClientRect();
    if (!text || !box.width) continue;
    let cut = box.left < 0 || box.right > width;
    for (let around = node.parentElement; around; around = around.parentElement) {
      if (getComputedStyle(around).display === "inline" && around.tagName !== "svg") continue;
      const outer = around.getBoundingClientRect();
      cut ||= box.left < outer.left - 1 || box.right > outer.right + 1;
      cut ||= box.top < outer.top - 4 || box.bottom > outer.bottom + 4;
    }
    const lines = new Set([...range.getClientRects()].map(line => line.top));
    if (cut || (/^[\\d.,]+$/.test(text) && lines.size > 1)) cuts.push(text.slice(0, 40));
  }
  for (const element of document.querySelectorAll("html, body *:not(svg, svg *)"))
    if (element.clientWidth && element.scrollWidth > element.clientWidth + 1)
      cuts.push(`<${element.localName}> is too narrow`);
  return cuts;
}"""


def generate(picture: Path, classes: int, prefix: str, objects: int, detections: int) -> bytes:
    """A report on random objects, some of them crowd regions, and on noisy copies of them."""
    rng = np.random.default_rng(0)
    starts = rng.uniform(0, 0.75, (objects, 2)) * SIZE
    boxes = np.hstack([starts, starts + rng.uniform(6, 120, (objects, 1))])
    images = np.sort(rng.integers(IMAGES, size=objects))
    labels = (classes * rng.random(objects) ** 2).astype(int)
    truth = Objects(images, labels, boxes, geometry.areas(boxes), rng.random(objects) < 0.02)
    copies = truth.take(rng.integers(objects, size=detections))
    found = ScoredBoxes(
        copies.images,
        (copies.labels + (rng.random(detections) < 0.2)) % classes,
        copies.boxes + rng.normal(0, 4, (detections, 4)),
        rng.uniform(0.05, 1, detections),
        copies.boxes.reshape(-1, 2, 2),
    )
    names = tuple(f"{prefix}{label}" for label in range(classes))
    entries = tuple(ImageEntry(i, f"{prefix}{i}.jpg", SIZE) for i in range(IMAGES))
    file, paths = Path(prefix * 2, "labels.json"), (str(picture),) * IMAGES
    data = Annotations(file, names, tuple(range(classes)), entries, truth, (), paths)
    matches = match(truth, found, classes, 1000)
    model = ModelFacts(size=(512, 512), max_det=100)
    analysis = Analysis(data, matches, score(matches, 1000), best_threshold(matches) or 0, model)
    return render(analysis, f"{prefix}.pth on val", [f"A note on {file}."], "report_errors.csv")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the pages and the screenshots")
    parser.add_argument("reports", type=Path, nargs="*", help="more reports to check")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    Image.linear_gradient("L").resize(SIZE).save(picture := args.folder / "picture.jpg")
    pages = {f"given-{number}": path for number, path in enumerate(args.reports)}
    for name, case in CASES.items():
        pages[name] = args.folder / f"{name}.html"
        pages[name].write_bytes(generate(picture, *case))

    failures = 0
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for name, path in pages.items():
            for width in WIDTHS:
                tab.set_viewport_size({"width": width, "height": 800})
                tab.goto(path.resolve().as_uri())
                tab.screenshot(path=args.folder / f"{name}-{width}.jpg", full_page=True)
                cuts = tab.evaluate(FIND_CUTS)
                print(f"{name:<16}{width:>5} px: {len(cuts)} cut off", *sorted(set(cuts))[:5])
                failures += bool(cuts)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())

"""Writing a report from rows of boxes, and reading it."""

import re
from html import unescape
from html.parser import HTMLParser

import torch
from data.exports import annotation, write
from PIL import Image

from reppoints_plugin import geometry
from reppoints_plugin.evaluation.metric import CocoMetric

A, B, C, D, E = ([x, 20, x + 40, 80] for x in range(10, 500, 100))


def report(folder, objects, detections, classes=("a", "b", "c"), names=("0.png",), **options):
    """Score rows as `matched` takes them, on 500x500 images that are red but for a blue box A."""
    image = Image.new("RGB", (500, 500), "red")
    image.paste("blue", A)
    image.save(folder / "image.png")
    coco = {
        "images": [dict(id=i, file_name=n, width=500, height=500) for i, n in enumerate(names)],
        "categories": [dict(id=i, name=name) for i, name in enumerate(classes)],
        "annotations": [
            annotation(i, c, [x, y, r - x, b - y], iscrowd=len(crowd))
            for i, c, (x, y, r, b), *crowd in objects
        ],
    }
    path, with_points = options.pop("img_path", folder / "image.png"), options.pop("points", True)
    oriented = options.get("oriented")
    metric = CocoMetric(write(folder / "a.json", coco), report_file=folder / "r.html", **options)
    metric.dataset_meta = dict(classes=classes)
    for place in range(len(names)):
        rows = [row for row in detections if row[0] == place]
        labels, boxes, scores = (torch.tensor([row[i] for row in rows]) for i in (1, 2, 3))
        found = dict(labels=labels, bboxes=boxes.reshape(-1, 4), scores=scores)
        found |= dict(points=boxes.reshape(-1, 2, 2)) if with_points else {}
        if oriented:
            found["corners"] = torch.tensor(geometry.to_corners(found["bboxes"].numpy()))
        metric.process(None, [dict(img_id=place, img_path=path, pred_instances=found)])
    metric.evaluate(len(names))
    return (folder / "r.html").read_text("utf-8")


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), [], []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.texts += [text.strip()] if text.strip() else []


def section(page, name):
    return re.search(f'<section id="{name}">.*?</section>', page, re.DOTALL)[0]


def words(html):
    """The text as a browser shows it."""
    return " ".join(unescape(re.sub("<[^>]*>", "", html)).split())


def captions(page, name):
    """The heading and the explanation of each card."""
    found = re.findall(r"<figcaption>\s*<b>(.*?)</b><span>(.*?)</span>", section(page, name), re.S)
    return [tuple(map(words, caption)) for caption in found]


def grid(count, label=0, side=40):
    """Rows of objects in image 0, one in each 50-pixel cell, from cell `count.start` if a range."""
    cells = count if isinstance(count, range) else range(count)
    corners = [(50 * (i % 10), 50 * (i // 10)) for i in cells]
    return [(0, label, [x, y, x + side, y + side]) for x, y in corners]


def detected(objects, score=0.9, label=None, shift=0):
    """A detection for each object, moved right by `shift` and perhaps of another class."""
    return [
        (image, own if label is None else label, [x + shift, y, r + shift, b], score)
        for image, own, (x, y, r, b) in objects
    ]

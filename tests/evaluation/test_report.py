import base64
import io
import re
import subprocess
import sys
from html.parser import HTMLParser

import pytest
import torch
from data.exports import annotation, write
from evaluation.generated import planted
from PIL import Image

from reppoints_plugin.errors import UserError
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
        "annotations": [annotation(i, c, [x, y, r - x, b - y]) for i, c, (x, y, r, b) in objects],
    }
    path, with_points = options.pop("img_path", folder / "image.png"), options.pop("points", True)
    metric = CocoMetric(write(folder / "a.json", coco), report_file=folder / "r.html", **options)
    metric.dataset_meta = dict(classes=classes)
    for place in range(len(names)):
        rows = [row for row in detections if row[0] == place]
        labels, boxes, scores = (torch.tensor([row[i] for row in rows]) for i in (1, 2, 3))
        found = dict(labels=labels, bboxes=boxes.reshape(-1, 4), scores=scores)
        found |= dict(points=boxes.reshape(-1, 2, 2)) if with_points else {}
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


def captions(page, name):
    found = re.findall("<figcaption>.*?</figcaption>", section(page, name))
    return [tuple(Parsed(caption).texts[:2]) for caption in found]


@pytest.mark.parametrize("seed", range(3))
def test_the_page_counts_the_images_and_each_kind_of_planted_error(tmp_path, seed):
    objects, detections, counts = planted(seed)
    page = report(tmp_path, objects, detections, names=[f"{i}.png" for i in range(5)])
    assert f"5 images, with {len(objects)} objects of 3 classes" in page
    shown = re.findall(r"<tr><th>([\w ]+)<small>.*?<td>(\d+)", section(page, "errors"))
    names = ["Wrong class", "Poor box", "Both", "Duplicate", "Background", "Missed"]
    assert shown == list(zip(names, map(str, counts.values()), strict=True))


def test_each_error_is_in_its_gallery(tmp_path):
    hits = [(0, 2, [x, 200, x + 40, 260]) for x in range(0, 500, 50)]
    objects = [(0, 0, A), (0, 0, B), (0, 0, C), *hits]
    detections = [(*hit, 0.5 + i / 50) for i, hit in enumerate(hits)]
    detections += [(0, 1, B, 0.9), (0, 1, D, 0.95), (0, 1, E, 0.55), (0, 0, C, 0.1)]
    detections += [(0, 0, B, 0.1)]  # Models nearly always give the labelled class some score.
    detections += [(0, 0, [0, 400, 9, 409], 0.2)] * 5
    page = report(tmp_path, objects, detections)
    assert captions(page, "suspects") == [
        ("b 0.95", "Missing label?"),
        ("b 0.90", "Wrong class? It is labelled a"),
    ]
    assert captions(page, "misses") == [("a", "not detected"), ("a", "scored only 0.10")]
    assert captions(page, "false-alarms") == [("b 0.55", "nothing is labelled here")]


@pytest.mark.parametrize("points", [True, False])
def test_a_box_and_its_points_are_drawn_on_their_own_pixels(tmp_path, points):
    page = report(tmp_path, [(0, 0, B)], [(0, 0, A, 0.9), (0, 0, B, 0.8)], points=points)
    gallery = section(page, "suspects")
    place = r' x="(.*?)" y="(.*?)" width="(.*?)" height="(.*?)"'
    *frame, jpeg = re.search(f'<image{place}.*?base64,(.*?)"', gallery).groups()
    left, top, across, down = map(float, frame)
    corners = re.search('<polygon class="detection" points="(.*?)"', gallery)[1].split()
    x, y, _, _, right, bottom, _, _ = map(float, corners)
    width, height = right - x, bottom - y
    blue = Image.open(io.BytesIO(base64.b64decode(jpeg))).resize((round(across), round(down)))
    edges = blue.getchannel("B").point(lambda value: 255 * (value > 128)).getbbox()
    assert edges == pytest.approx((x - left, y - top, x - left + width, y - top + height), abs=3)
    dots = [float(v) for dot in re.findall('cx="(.*?)" cy="(.*?)"', gallery) for v in dot]
    assert dots == pytest.approx([x, y, x + width, y + height] if points else [])


def test_names_stay_text_and_nothing_is_fetched(tmp_path):
    odd = ['<script>alert("猫")</script>', '"><a href=x onclick=y>', "{{ 7 * 7 }} {label} &amp;"]
    objects = [(0, 0, A), (0, 1, B), (0, 2, C), (0, 0, D)]
    detections = [(0, 1, A, 0.9), (0, 2, B, 0.9), (0, 0, C, 0.9), (0, 0, D, 0.8)]
    page = report(tmp_path, objects, detections, odd, [odd[1] + ".png"], report_title=odd[0])
    parsed = Parsed(page)
    assert {*odd, odd[1] + ".png"} <= set(parsed.texts)
    assert not parsed.tags & {"script", "a", "link", "img", "iframe"}
    assert not [name for name, _ in parsed.attributes if name.startswith("on") or name == "src"]
    links = [value for name, value in parsed.attributes if name == "href"]
    assert links and all(link.startswith("data:image/jpeg") for link in links)
    assert not re.search(r"url\(|@import|https?:", page)


def test_1203_classes_give_a_small_page_whose_matrix_still_counts_every_object(tmp_path):
    boxes = [
        [10 * (i % 40), 10 * (i // 40), 10 * (i % 40) + 8, 10 * (i // 40) + 8] for i in range(1203)
    ]
    objects = [(0, label, box) for label, box in enumerate(boxes)]
    detections = [(0, label - label % 2, box, 0.9) for _, label, box in objects]
    page = report(tmp_path, objects, detections, [f"class {i}" for i in range(1203)])
    assert len(page) < 10**6
    assert section(page, "classes").count("<bdi>") == 1203
    matrix = section(page, "confusion").partition("</table>")[0]
    assert matrix.count("<td") == 14 * 14 and "1,191 others" in matrix
    cells = re.findall(r'--v:[\d.]+">([\d,]+)', matrix)
    assert sum(int(count.replace(",", "")) for count in cells) == 1203


def test_one_class_and_no_detections_give_a_page_with_the_reason(tmp_path):
    page = report(tmp_path, [(0, 0, A)], [], classes=["a"])
    assert "1 image, with 1 object of 1 class" in page and "detected nothing" in page
    assert captions(page, "misses") == [("a", "not detected")]
    assert "nan" not in Parsed(page).texts


@pytest.mark.parametrize("path", [None, "gone.png"])
def test_an_image_that_cannot_be_read_leaves_its_boxes_and_a_word(tmp_path, path):
    misses = section(report(tmp_path, [(0, 0, A)], [], img_path=path), "misses")
    assert "could not be read" in misses and '<polygon class="label"' in misses


def test_only_a_report_of_our_own_is_replaced(tmp_path):
    assert report(tmp_path, [(0, 0, A)], []) != report(tmp_path, [(0, 0, B)], [])
    (tmp_path / "r.html").write_text("mine")
    with pytest.raises(UserError, match="would be replaced"):
        CocoMetric(tmp_path / "a.json", report_file=tmp_path / "r.html")
    assert (tmp_path / "r.html").read_text() == "mine"


@pytest.mark.parametrize(
    "box", [[600, 600, 700, 700], [-50, -50, 900, 900], [90, 90, 90, 90], [300, 300, 200, 200]]
)
def test_a_detection_outside_the_image_or_of_no_area_is_still_shown(tmp_path, box):
    page = report(tmp_path, [(0, 0, A)], [(0, 0, box, 0.9), (0, 0, A, 0.8)])
    assert captions(page, "suspects") == [("a 0.90", "Missing label?")]
    assert "<image" in section(page, "suspects")


def test_scoring_and_the_report_import_neither_torch_nor_mmdet():
    code = "import sys, reppoints_plugin.evaluation.report.page; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "jinja2" in modules and not {"torch", "mmdet"} & set(modules)

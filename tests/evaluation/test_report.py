import base64
import csv
import io
import re
import subprocess
import sys

import pytest
from evaluation.generated import matched, planted
from evaluation.reports import (
    A,
    B,
    C,
    D,
    E,
    Parsed,
    captions,
    detected,
    grid,
    report,
    section,
    words,
)
from PIL import Image

from reppoints_plugin.errors import UserError
from reppoints_plugin.evaluation.metric import CocoMetric
from reppoints_plugin.evaluation.threshold import best_threshold


@pytest.mark.parametrize("seed", range(3))
def test_the_page_counts_the_images_and_each_kind_of_planted_error(tmp_path, seed):
    objects, detections, counts = planted(seed)
    page = report(tmp_path, objects, detections, names=[f"{i}.png" for i in range(5)])
    assert f"5 images, with {len(objects)} objects of 3 classes" in page
    shown = re.findall(r"<tr><th>([\w ]+)<small>.*?<td>(\d+).*?<b>(.*?)<", section(page, "errors"))
    names = ["Wrong class", "Poor box", "Wrong class and poor box", "Duplicate", "Background"]
    expected = zip([*names, "Missed at any score"], map(str, counts.values()), strict=True)
    assert {row[:2] for row in shown} == set(expected)
    costs = [float(row[2]) for row in shown]
    assert costs == sorted(costs, reverse=True) and costs[0] > costs[-1]


def test_the_page_opens_with_its_next_steps_and_explains_its_terms(tmp_path):
    page = report(tmp_path, grid(4), detected(grid(3)))
    assert re.search('<section id="(.*?)"', page)[1] == "steps"
    for term in (
        "IoU (intersection over union) is",
        "AP (average precision) combines",
        "F1 combines",
    ):
        assert term in words(page)


def test_each_error_is_in_its_gallery(tmp_path):
    hits = [(0, 2, [x, 200, x + 40, 260]) for x in range(0, 500, 50)]
    objects = [(0, 0, A), (0, 0, B), (0, 0, C), *hits]
    detections = [(*hit, 0.5 + i / 50) for i, hit in enumerate(hits)]
    detections += [(0, 1, B, 0.9), (0, 1, D, 0.95), (0, 1, E, 0.55), (0, 0, C, 0.1)]
    detections += [(0, 0, B, 0.1)]  # Models nearly always give the labelled class some score.
    detections += [(0, 0, [0, 400, 9, 409], 0.2)] * 5
    page = report(tmp_path, objects, detections)
    assert captions(page, "suspects") == [
        ("b, score 0.95", "Nothing is labelled here."),
        ("b, score 0.90", "The label says “a”."),
    ]
    assert captions(page, "misses") == [
        ("a", "Not detected at any score."),
        ("a", "Detected, but its score of 0.10 is under the threshold."),
    ]
    assert captions(page, "false-alarms") == [("b, score 0.55", "Nothing is labelled here.")]


def errors_in(folder):
    with open(folder / "r_errors.csv", encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


SHIFTED = [30, 20, 70, 80]  # IoU 1/3 with A
TWIN = [14, 20, 54, 80]  # IoU 9/11 with A


@pytest.mark.parametrize(
    ("neighbours", "boxes", "kind", "caption"),
    [
        ([], [(1, A, 0.3)], "wrong_class", "Detected as “b”. Score 0.30, under the threshold."),
        ([], [(1, A, 0.85), (0, A, 0.1)], "wrong_class", "Detected as “b”. Score 0.85."),
        ([], [(0, SHIFTED, 0.85)], "poor_box", "Detected with a poor box (IoU 0.33). Score 0.85."),
        (
            [],
            [(1, SHIFTED, 0.85)],
            "wrong_class_and_box",
            "Detected as “b” with a poor box (IoU 0.33). Score 0.85.",
        ),
        # TIDE takes this box for a poor one of the neighbour, and the object for missed.
        ([(1, SHIFTED)], [(1, A, 0.85)], "wrong_class", "Detected as “b”. Score 0.85."),
        (
            [(0, TWIN)],
            [(0, TWIN, 0.85)],
            "shared_box",
            "Its detection is already matched to another, overlapping object.",
        ),
        ([(0, SHIFTED)], [(0, SHIFTED, 0.85)], "not_detected", "Not detected at any score."),
    ],
)
def test_a_card_says_what_happened_to_an_object_and_where(
    tmp_path, neighbours, boxes, kind, caption
):
    hits = grid(range(20, 25), label=2)
    detections = detected(hits[1:]) + detected(hits[:1], 0.8) + [(0, *box) for box in boxes]
    detections += detected(grid(range(30, 40), label=2), 0.5)  # These keep the threshold high.
    page = report(tmp_path, [(0, 0, A), *((0, *n) for n in neighbours), *hits], detections)
    assert ("a", caption) in captions(page, "misses")
    assert "0.png x 10 to 50, y 20 to 80" in words(section(page, "misses"))
    (row,) = (r for r in errors_in(tmp_path) if (r["error"], r["x1"]) == ("false_negative", "10"))
    assert (row["kind"], row["labelled_as"]) == (kind, "a")


@pytest.mark.parametrize("oriented", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_the_file_has_every_error_that_the_page_counts(tmp_path, seed, oriented):
    objects, detections, _ = planted(seed)
    names = [f"{i}.png" for i in range(5)]
    page = report(tmp_path, objects, detections, names=names, oriented=oriented)
    rows, matches = errors_in(tmp_path), matched(objects, detections)
    kept = matches.found.scores > best_threshold(matches)
    missed, wrong = len(objects) - (matches.right & kept).sum(), (matches.wrong & kept).sum()
    assert [row["error"] for row in rows] == ["false_positive"] * wrong + [
        "false_negative"
    ] * missed
    suspects = sum(row["check_label"] == "yes" for row in rows)
    for name, total in (("misses", missed), ("false-alarms", wrong), ("suspects", suspects)):
        text = words(section(page, name))
        assert f"{len(captions(page, name))} of {total} " in text and "r_errors.csv" in text
    assert sum(map(int, re.findall(r"<li><b>(\d+)", section(page, "misses")))) == missed


def test_a_gallery_shows_12_and_crowd_regions_are_no_errors(tmp_path):
    *objects, crowd = grid(42)
    page = report(tmp_path, [*objects, (*crowd, "crowd")], detected([objects[0], crowd]))
    assert "12 of 40" in section(page, "misses") and len(captions(page, "misses")) == 12
    assert len(errors_in(tmp_path)) == 40 and "Not scored: 1 region" in page


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("=1+1", "'=1+1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("-2+cmd", "'-2+cmd"),
        ("a;=1+1", "a;'=1+1"),
        ("007", "'007"),
        ("1-2", "'1-2"),
        ("1e5", "'1e5"),
        ("'a", "''a"),
        ('猫, "3 cats"', '猫, "3 cats"'),
        ("3 cats", "3 cats"),
    ],
)
def test_names_stay_text_in_a_spreadsheet(tmp_path, name, written):
    detections = [(0, 0, [-5, 200, 9, 209], 0.9)]
    report(tmp_path, [(0, 0, A)], detections, [name], ["=A1.png"], img_path=None)
    wrong, missed = errors_in(tmp_path)
    assert wrong["detected_as"] == missed["labelled_as"] == written
    assert (wrong["image"], wrong["x1"]) == ("'=A1.png", "-5")


@pytest.mark.parametrize("seed", range(3))
def test_each_threshold_row_gives_what_its_flag_keeps(tmp_path, seed):
    objects, detections, _ = planted(seed)
    page = report(tmp_path, objects, detections, names=[f"{i}.png" for i in range(5)])
    rows = re.findall(r"--score-thr ([\d.]+)</code><td>([\d.]+)<td>([\d.]+)", page)
    assert len(rows) == 5 and section(page, "threshold").count('class="best"') == 1
    for threshold, precision, recall in rows:
        right = matched(objects, [row for row in detections if row[3] > float(threshold)]).right
        assert (precision, recall) == (f"{right.mean():.3f}", f"{right.sum() / len(objects):.3f}")


def test_the_matrix_explains_its_last_row_and_each_mixup_has_an_example(tmp_path):
    a, b = grid(6), grid(range(10, 16), label=1)
    detections = detected(a[:3] + b[:5]) + detected(a[3:5], 0.92, 1) + detected(b[5:], 0.93, 0)
    detections += detected(a[:1], 0.91, shift=2) + detected(a[5:], 0.91, shift=20)
    page = report(tmp_path, a + b, detections)
    matrix = words(section(page, "confusion"))
    assert "poor boxes, and duplicates" in matrix
    rows = [Parsed(row).texts for row in section(page, "confusion").split("<tr>")[2:]]
    assert list(map(" ".join, rows)) == [
        "a 3 as a 2 as b 1 no match",
        "b 1 as a 5 as b",
        "other boxes 2 as a",
    ]
    expected = [("“a” detected as “b”", "2 times"), ("“b” detected as “a”", "1 time")]
    assert captions(page, "mixups") == expected
    assert re.findall(r"x \d+ to \d+", words(section(page, "mixups"))) == [
        "x 150 to 190",
        "x 250 to 290",
    ]


@pytest.mark.parametrize(("strays", "correct", "is_weak"), [(1, "95%", False), (20, "50%", True)])
def test_labels_to_check_give_their_bar_and_do_not_trust_a_weak_model(
    tmp_path, strays, correct, is_weak
):
    detections = detected(grid(20), 0.7) + detected(grid(range(50, 50 + strays)), 0.8)
    text = words(section(report(tmp_path, grid(20), detections), "suspects"))
    assert "score of 0.700 or more" in text and f"{correct} of the detections are correct" in text
    assert ("probably its own mistakes" in text) == is_weak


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
    assert edges == pytest.approx((x - left, y - top, x - left + width, y - top + height), abs=1)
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
    matrix = section(page, "confusion")
    assert matrix.count("<td") == 14 * 14 and "1,191 others" in matrix
    cells = re.findall(r'--v:[\d.]+">([\d,]+)', matrix)
    assert sum(int(count.replace(",", "")) for count in cells) == 1203


def test_one_class_and_no_detections_give_a_page_with_the_reason(tmp_path):
    page = report(tmp_path, [(0, 0, A)], [], classes=["a"])
    assert "1 image, with 1 object of 1 class" in page and "detected nothing" in page
    assert captions(page, "misses") == [("a", "Not detected at any score.")]
    assert "nan" not in Parsed(page).texts


@pytest.mark.parametrize("path", [None, "gone.png"])
def test_an_image_that_cannot_be_read_leaves_its_boxes_and_a_word(tmp_path, path):
    misses = section(report(tmp_path, [(0, 0, A)], [], img_path=path), "misses")
    assert "could not be read" in misses and '<polygon class="label"' in misses


@pytest.mark.parametrize("name", ["r.html", "r_errors.csv"])
def test_only_a_report_of_our_own_is_replaced(tmp_path, name):
    assert report(tmp_path, [(0, 0, A)], []) != report(tmp_path, [(0, 0, B)], [])
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match="would be replaced"):
        CocoMetric(tmp_path / "a.json", report_file=tmp_path / "r.html")
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize(
    "box", [[600, 600, 700, 700], [-50, -50, 900, 900], [90, 90, 90, 90], [300, 300, 200, 200]]
)
def test_a_detection_outside_the_image_or_of_no_area_is_still_shown(tmp_path, box):
    page = report(tmp_path, [(0, 0, A)], [(0, 0, box, 0.9), (0, 0, A, 0.8)])
    assert captions(page, "suspects") == [("a, score 0.90", "Nothing is labelled here.")]
    assert "<image" in section(page, "suspects")


def test_scoring_and_the_report_import_neither_torch_nor_mmdet():
    code = "import sys, reppoints_plugin.evaluation.report.page; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "jinja2" in modules and not {"torch", "mmdet"} & set(modules)

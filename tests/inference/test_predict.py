"""`reppoints predict`, from the command line to the files."""

import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from helpers import untrained_checkpoint
from PIL import Image

from reppoints_plugin.checkpoints.files import read_checkpoint, write_checkpoint
from reppoints_plugin.checkpoints.loading import load_model
from reppoints_plugin.cli import main
from reppoints_plugin.inference import prediction
from reppoints_plugin.inference.torch_backend import TorchBackend
from reppoints_plugin.inference.video import VideoReader, write_video


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """The usual small model, with fewer detections to draw."""
    path = tmp_path_factory.mktemp("checkpoint") / "model.pth"
    return untrained_checkpoint(path, {"model.test_cfg.max_per_img": 8})


@pytest.fixture
def predict(checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: main(["predict", str(checkpoint), "--score-thr", "0.05", *words])


@pytest.fixture
def save(tmp_path, photo):
    def write(name, width=330, height=200):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(photo(width, height)).save(tmp_path / name)

    return write


def records(folder):
    return json.loads((folder / "predictions.json").read_text(encoding="utf-8"))


def files(folder):
    return {f.relative_to(folder).as_posix() for f in folder.rglob("[!.]*") if f.is_file()}


def test_a_folder_is_taken_whole_and_bad_files_are_reported_at_the_end(
    predict, save, tmp_path, capsys
):
    good = {"b.JPG": (330, 200), "day/x.png": (16, 16), "nuit é/x.png": (2000, 20)}
    for name, size in good.items():
        save(f"in/{name}", *size)
    (tmp_path / "in/a.jpg").write_bytes((tmp_path / "in/b.JPG").read_bytes()[:1500])
    (tmp_path / "in/a.mp4").write_text("not a video")

    assert predict("in", "--out", "out") == 2
    assert files(tmp_path / "out") == {*good, "predictions.json"}
    written = records(tmp_path / "out")
    assert {r["file"]: (r["width"], r["height"]) for r in written} == {
        f"in/{name}": size for name, size in good.items()
    }
    assert list(written[0]) == ["file", "width", "height", "detections"]
    assert list(written[0]["detections"][0]) == ["label", "score", "box", "points"]
    out, err = capsys.readouterr()
    assert f"{sum(len(r['detections']) for r in written)} detections in 3 images" in out
    named = [line.split()[1].rstrip(":") for line in err.splitlines()]
    assert named == ["in/a.jpg", "in/a.mp4"]


def test_a_rotated_photo_is_described_and_drawn_upright(
    predict, checkpoint, photo, save_on_its_side, assert_points_give_boxes, tmp_path
):
    save_on_its_side(photo(330, 200), tmp_path / "a.jpg")
    assert predict("a.jpg", "--out", "out", "--tta", "--trace") == 0
    (record,) = records(tmp_path / "out")
    assert (record["width"], record["height"]) == (330, 200)
    points, boxes = ([d[key] for d in record["detections"]] for key in ("points", "box"))
    assert_points_give_boxes(
        load_model(checkpoint, device="cpu").model.bbox_head, points, boxes, 330, 200
    )
    assert {"cell", "initial_points"} < set(record["detections"][0])
    with Image.open(tmp_path / "out/a.jpg") as picture:
        assert picture.size == (330, 200) and not picture.getexif()


def test_an_image_gets_the_same_record_alone_and_in_a_folder(predict, save, tmp_path):
    save("in/a.png", 330, 120)
    save("in/b.png", 200, 330)
    assert predict("in/a.png", "--out", "alone") == 0
    assert predict("in", "--out", "together", "--batch-size", "2") == 0
    assert records(tmp_path / "alone")[0] == records(tmp_path / "together")[0]


@pytest.mark.parametrize(
    ("flags", "sizes"),
    [(["--size", "512"], [4, 1]), (["--size", "96", "--batch-size", "3"], [3, 2])],
)
def test_small_images_share_a_batch_unless_a_size_is_given(
    predict, save, monkeypatch, flags, sizes
):
    for number in range(5):
        save(f"in/{number}.png", 330, 20)
    batches, detect = [], TorchBackend.detect
    monkeypatch.setattr(
        TorchBackend, "detect", lambda *given: batches.append(len(given[1])) or detect(*given)
    )
    assert predict("in", "--out", "out", "--no-pictures", "--device", "cpu", *flags) == 0
    assert batches == sizes


def test_a_second_run_does_not_read_the_pictures_of_the_first(predict, save, tmp_path, capsys):
    save("in/a.png")
    assert predict("in", "--out", "in/out") == 0
    assert predict("in", "--out", "in/out", "--score-thr", "1") == 0
    assert records(tmp_path / "in/out") == [
        dict(file="in/a.png", width=330, height=200, detections=[])
    ]
    assert "No detection in 1 image has a score above 1" in capsys.readouterr().out


@pytest.mark.parametrize("out", ["in", "in/more", "album"])
def test_the_users_own_images_are_never_replaced(predict, save, tmp_path, capsys, out):
    for name in ("in/a.png", "in/more/a.png", "album/a.png"):
        save(name)
    before = {name: (tmp_path / name).read_bytes() for name in files(tmp_path)}
    assert predict("in", "--out", out) == 2
    assert "would be replaced" in capsys.readouterr().err
    assert {name: (tmp_path / name).read_bytes() for name in files(tmp_path)} == before


def test_a_video_gives_a_drawn_video_and_numbered_records(predict, photo, tmp_path):
    with write_video(tmp_path / "clip.mp4", fps=5) as add:
        for seed in range(3):
            add(photo(320, 180, seed))
    assert predict("clip.mp4", "--out", "out", "--batch-size", "2") == 0
    written = records(tmp_path / "out")
    assert [(r["file"], r["frame"]) for r in written] == [("clip.mp4", n) for n in range(3)]
    drawn = VideoReader(tmp_path / "out/clip.mp4")
    frames, plain = (
        np.stack([frame.pixels for frame in video])
        for video in (drawn, VideoReader(tmp_path / "clip.mp4"))
    )
    assert (drawn.fps, frames.shape) == (5, plain.shape)
    assert (np.abs(frames.astype(int) - plain) > 100).any(axis=(1, 2, 3)).all()


def test_an_interrupted_run_keeps_what_it_finished(predict, save, tmp_path, monkeypatch):
    def save_until_b(picture, path, owner):
        if path.name == "b.png":
            raise KeyboardInterrupt

    save("in/a.png")
    save("in/b.png")
    monkeypatch.setattr(prediction, "save_picture", save_until_b)
    assert predict("in", "--out", "out") == 130
    assert [record["file"] for record in records(tmp_path / "out")] == ["in/a.png"]


@pytest.mark.parametrize("name", ["b.png", "predictions.json", "a.png"])
def test_a_second_run_replaces_no_file_that_the_user_added_or_edited(
    predict, save, tmp_path, capsys, name
):
    save("in/a.png")
    assert predict("in", "--out", "out") == 0
    save("in/b.png")
    (tmp_path / "out" / name).write_text("[]")
    before = {name: (tmp_path / name).read_bytes() for name in files(tmp_path)}
    assert predict("in", "--out", "out") == 2
    assert f"out/{name}: this file would be replaced" in capsys.readouterr().err
    assert {name: (tmp_path / name).read_bytes() for name in files(tmp_path)} == before


def test_a_run_that_reads_nothing_leaves_the_earlier_results(predict, save, tmp_path):
    save("in/a.png")
    assert predict("in", "--out", "out") == 0
    (tmp_path / "in/a.png").write_text("not an image")
    assert predict("in", "--out", "out") == 2
    assert len(records(tmp_path / "out")) == 1


def test_the_longest_names_are_drawn(predict, save, tmp_path):
    names = ["a" * 251 + ".jpg", "b" * 251 + ".gif"]
    for name in names:
        save(f"in/{name}")
    assert predict("in", "--out", "out") == 0
    assert files(tmp_path / "out") == {names[0], "b" * 251 + ".png", "predictions.json"}


def test_every_frame_and_page_is_used_and_other_files_are_named(predict, photo, tmp_path, capsys):
    (tmp_path / "in").mkdir()
    first, *rest = (Image.fromarray(photo(330, 200, seed)) for seed in range(3))
    for name in ("a.gif", "b.webp"):
        first.save(tmp_path / "in" / name, save_all=True, append_images=rest, duration=200)
    first.save(tmp_path / "in/c.tif", save_all=True, append_images=[rest[0].resize((340, 90))])
    first.save(tmp_path / "in/d.HEIC", "JPEG")
    (tmp_path / "in/e.CR2").touch()

    assert predict("in", "--out", "out") == 0
    assert [(r["file"][3:], r.get("frame"), r["width"]) for r in records(tmp_path / "out")] == [
        ("d.HEIC", None, 330),
        *((name, frame, 330) for name in ("a.gif", "b.webp") for frame in range(3)),
        ("c.tif", 0, 330),
        ("c.tif", 1, 340),
    ]
    videos, pages = ["a.gif.mp4", "b.webp.mp4"], [f"c.tif.frames/frame_00000{n}.png" for n in "01"]
    assert files(tmp_path / "out") == {*videos, *pages, "d.HEIC.jpg", "predictions.json"}
    for video in (VideoReader(tmp_path / "out" / name) for name in videos):
        assert (video.fps, video.length) == (5, 3)
    assert "Skipped .cr2 files: 1 (in/e.CR2)" in capsys.readouterr().out


def test_no_pictures_writes_the_same_records_and_nothing_else(predict, save, tmp_path):
    save("in/a.png")
    assert predict("in", "--out", "drawn") == predict("in", "--out", "out", "--no-pictures") == 0
    assert files(tmp_path / "out") == {"predictions.json"}
    assert records(tmp_path / "out") == records(tmp_path / "drawn")


def test_the_checkpoints_own_size_and_threshold_are_used_and_printed(
    checkpoint, predict, save, tmp_path, capsys
):
    save("a.png")
    assert predict("a.png", "--out", "all") == 0
    scores = [found["score"] for found in records(tmp_path / "all")[0]["detections"]]
    content = read_checkpoint(checkpoint).content
    threshold = round((scores[2] + scores[3]) / 2, 5)
    write_checkpoint("tuned.pth", content | dict(meta=content["meta"] | dict(score_thr=threshold)))
    assert main(["predict", "tuned.pth", "a.png", "--out", "out"]) == 0
    assert f"at 128 pixels, with score threshold {threshold}." in capsys.readouterr().out
    assert len(records(tmp_path / "out")[0]["detections"]) == 3

    assert predict("a.png", "--out", "out", "--size", "192", "96", "--tile", "256") == 0
    assert "192x96 pixels, in tiles of 256, with score threshold 0.05" in capsys.readouterr().out


@pytest.mark.parametrize("words", [["typo.pth", "a.png"], ["model.pth", "typo.png"]])
def test_a_mistyped_path_fails_before_torch_is_imported(save, tmp_path, words):
    save("a.png")
    program = (
        "import sys; from reppoints_plugin.cli import main; "
        "print(main(sys.argv[1:]), {'torch', 'matplotlib'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", program, "predict", *(tmp_path / word for word in words)]
    done = subprocess.run([*command, "--out", tmp_path / "out"], capture_output=True, text=True)
    assert done.stdout == "2 set()\n" and "typo." in done.stderr
    assert not (tmp_path / "out").exists()


def test_sigterm_keeps_the_finished_results_and_the_command_runs_again(
    predict, save, tmp_path, monkeypatch
):
    def detect(self, inputs, limits):
        seen.extend(inputs)
        if len(seen) > 7:
            signal.raise_signal(signal.SIGTERM)
        return original(self, inputs, limits)

    for number in range(9):
        save(f"in/{number}.png")
    original, seen = TorchBackend.detect, []
    with monkeypatch.context() as patch:
        patch.setattr(TorchBackend, "detect", detect)
        assert predict("in", "--out", "out", "--batch-size", "3") == 143
    assert len(records(tmp_path / "out")) == 6
    assert predict("in", "--out", "out") == 0
    assert len(records(tmp_path / "out")) == 9


def test_images_that_reach_the_limit_on_detections_are_counted(predict, save, capsys):
    save("a.png")
    assert predict("a.png", "--out", "out", "--no-pictures") == 0
    assert "limit of 8 detections was reached in 1 of" in capsys.readouterr().out
    assert predict("a.png", "--out", "out", "--no-pictures", "--score-thr", "1") == 0
    assert "limit" not in capsys.readouterr().out


def test_every_nth_frame_keeps_its_number_and_time_and_the_video_its_duration(
    predict, photo, save, tmp_path, capsys
):
    frames = [photo(320, 180, seed) for seed in range(7)]
    with write_video(tmp_path / "in/a.mp4", fps=200) as add:
        for frame in frames:
            add(frame)
    first, *rest = map(Image.fromarray, frames[:4])
    first.save(tmp_path / "in/b.gif", save_all=True, append_images=rest)
    save("in/c.png")
    assert predict("in", "--out", "out", "--every", "3", "--format", "yolo") == 0
    seen = [(r["file"][3], r.get("frame"), r.get("time")) for r in records(tmp_path / "out")]
    clip = [("a", 0, 0), ("a", 3, 0.015), ("a", 6, 0.03)]
    assert seen == [("c", None, None), *clip, ("b", 0, None), ("b", 3, None)]
    drawn = VideoReader(tmp_path / "out/pictures/drawn_a.mp4")
    assert (drawn.length, drawn.fps) == (3, pytest.approx(200 / 3, abs=0.01))
    assert (
        "./images/train/a.mp4.frames/frame_000006.jpg" in (tmp_path / "out/train.txt").read_text()
    )
    # Other frames would drop these from the list of labelled images.
    assert predict("in", "--out", "out", "--every", "2", "--format", "yolo") == 2
    assert "earlier prediction" in capsys.readouterr().err

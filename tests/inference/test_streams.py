"""Cameras are fakes here, and streams come from a server of the test's own."""

import json
import signal
import subprocess
import sys
import threading
import tracemalloc
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count, islice, takewhile
from pathlib import Path
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
from PIL import Image

from reppoints_plugin import Detector
from reppoints_plugin.cli import main
from reppoints_plugin.errors import UserError
from reppoints_plugin.inference import streams, video
from reppoints_plugin.inference.backend import Limits
from reppoints_plugin.inference.streams import as_stream
from reppoints_plugin.settings import Settings

PATIENCE = 60  # seconds; only a failing test waits this long


class OneBox:
    """A backend that finds one box in every image."""

    model = config = trained_on = None
    device, traces, batch_size = "cpu", False, 4
    settings, limits = Settings(classes=("a",)), Limits(0, 0.5, 100, None)

    def prepare(self, image):
        return image

    def detect(self, inputs, limits):
        box = dict(boxes=np.array([[5.0, 5, 30, 20]]), points=np.zeros((1, 2, 2)))
        return [box | dict(scores=np.ones(1), labels=np.zeros(1, int)) for _ in inputs]


@pytest.fixture
def detector():
    return Detector(OneBox())


@pytest.fixture
def predict(detector, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").touch()
    monkeypatch.setattr(Detector, "load", lambda checkpoint: detector)
    return lambda *words: main(["predict", "model.onnx", *words, "--out", "out"])


def records():
    return json.loads(Path("out/predictions.json").read_bytes())


def frame(number):
    """A BGR frame whose red value tells its number."""
    return np.full((48, 64, 3), (0, 0, number % 256), np.uint8)


@pytest.fixture
def camera(monkeypatch):
    """The class that replaces `cv2.VideoCapture`. Its `numbers` give the frames."""

    class Camera:
        numbers, released, opened_with = iter(()), False, None

        def __init__(self, *arguments):
            Camera.opened_with = arguments

        def read(self):
            number = next(Camera.numbers, None)
            return (False, None) if number is None else (True, frame(number))

        def grab(self):
            return self.read()[0]

        def get(self, _):
            return -1.0

        def set(self, *_):
            return False

        def release(self):
            Camera.released = True

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    return Camera


@pytest.fixture
def serve():
    """Starts a server that sends `parts`, and gives its URL with a password in three places."""
    servers, finished = [], threading.Event()

    def start(parts, headers=None, stall=False):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200 if parts else 401)
                mjpeg = {"Content-Type": "multipart/x-mixed-replace; boundary=frame"}
                for name, value in (headers or mjpeg).items():
                    self.send_header(name, value)
                self.end_headers()
                with suppress(ConnectionError):
                    self.wfile.writelines(parts)
                if stall:
                    finished.wait(PATIENCE)

            def log_message(self, *_):
                pass

        servers.append(server := HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        return f"http://me:SECRET@127.0.0.1:{server.server_port}/SECRET?key=SECRET"

    yield start
    finished.set()
    for server in servers:
        server.shutdown()
        server.server_close()


def mjpeg(length):
    jpegs = (cv2.imencode(".jpg", frame(number))[1].tobytes() for number in range(length))
    head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
    return [head % len(jpeg) + jpeg + b"\r\n" for jpeg in jpegs]


def assert_no_secret(capfd):
    printed = capfd.readouterr()
    assert "SECRET" not in printed.out + printed.err
    for path in Path().rglob("*"):
        assert "SECRET" not in str(path) and (path.is_dir() or b"SECRET" not in path.read_bytes())
    return printed


@pytest.mark.parametrize(
    ("source", "name"),
    [
        (0, "camera 0"),
        ("12", "camera 12"),
        ("rtsp://me:SECRET@10.0.0.7:554/live", "rtsp://10.0.0.7:554"),
        ("rtsp://me@work:SE CRET#@door.local", "rtsp://door.local"),
        ("rtsp://door/user=me&password=SECRET", "rtsp://door"),
        ("http://door?password=SECRET", "http://door"),
        ("http://door?password=SE@CRET", "http://..."),
        ("rtsp://me:123/SECRET@door/live", "rtsp://..."),
        ("rtsp://me:SECRET", "rtsp://..."),
        (Path("rtsp://me:SECRET@door"), "rtsp://..."),
    ],
)
def test_a_stream_is_named_by_its_host_alone(source, name):
    assert str(as_stream(source)) == name


def test_paths_are_not_streams_even_if_they_are_numbers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("1").mkdir()
    assert not any(map(as_stream, ["1", "2024", "a.mp4", "C:/a.mp4", ["0"], frame(0)]))
    assert str(as_stream(1)) == "camera 1"


@pytest.mark.parametrize(("every", "newest"), [(1, 10), (4, 8)])
def test_a_busy_model_gets_the_newest_frame_with_its_true_number_and_time(
    detector, camera, monkeypatch, every, newest
):
    busy, sent, clock = threading.Event(), threading.Event(), [100.0]

    def numbers():
        for number in range(11):
            clock[0] = 100 + number / 2
            yield number
            assert busy.wait(PATIENCE)
        sent.set()

    camera.numbers = numbers()
    monkeypatch.setattr(video, "monotonic", lambda: clock[0])
    results = detector.stream(3, every=every)
    first = next(results)  # It does not wait for a batch of four.
    busy.set()
    assert sent.wait(PATIENCE)
    seen = [(found.frame, found.time, found.image[0, 0, 0]) for found in (first, *results)]
    assert seen == [(0, 0, 0), (newest, newest / 2, newest)]
    assert camera.opened_with == (3,) and camera.released


def test_leaving_the_loop_stops_reading_and_leaves_the_callers_capture_open(detector, camera):
    camera.numbers, threads = count(), threading.active_count()
    for found in detector.stream(camera()):
        assert found.image[0, 0, 0] == found.frame % 256
        break
    assert threading.active_count() == threads and not camera.released


def test_an_error_in_the_camera_is_raised_after_its_last_frame(detector, camera):
    camera.numbers, seen = (1 // number for number in (1, 0)), []
    with pytest.raises(ZeroDivisionError):
        seen.extend(detector.stream(0))
    assert len(seen) == 1


def test_a_recording_loses_no_frame_as_a_capture_or_behind_a_url(detector, serve, tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "a.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, (64, 48))
    for number in range(40):
        writer.write(frame(number))
    writer.release()
    content = (tmp_path / "a.avi").read_bytes()
    url = serve([content], {"Content-Length": str(len(content))})
    for source in (url, cv2.VideoCapture(str(tmp_path / "a.avi"))):
        assert [found.frame for found in detector.stream(source)] == list(range(40))
    capture = cv2.VideoCapture(str(tmp_path / "a.avi"))
    capture.set(cv2.CAP_PROP_POS_FRAMES, 25)
    seen = [(found.frame, found.time) for found in detector.stream(capture, every=10)]
    assert seen == [(30, pytest.approx(3))]


@pytest.mark.parametrize("cut", [0, 300])
def test_a_stream_that_ends_or_breaks_keeps_its_results_and_no_password(predict, serve, capfd, cut):
    parts = mjpeg(31)
    url = serve([*parts[:30], parts[30][:cut]])
    assert predict(url, "--every", "4") == 0
    numbers, times = ([record[key] for record in records()] for key in ("frame", "time"))
    assert set(numbers) <= set(range(0, 30, 4)) and numbers[-1] == 28 and times == sorted(times)
    assert records()[0]["file"].startswith("http://127.0.0.1:")
    pictures = sorted(Path("out/stream.frames").glob("*.jpg"))
    assert [picture.stem for picture in pictures] == [f"frame_{n:06}" for n in numbers]
    assert np.asarray(Image.open(pictures[-1]))[-1, -1, 0] == pytest.approx(28, abs=3)
    printed = assert_no_secret(capfd).out
    assert (f"Dropped {8 - len(numbers)} frame" in printed) == (len(numbers) < 8)


def test_a_stream_that_stalls_keeps_its_results_and_is_an_error(predict, serve, capfd, monkeypatch):
    for module in (streams, video):
        monkeypatch.setattr(module, "STALL_SECONDS", 1)
    assert predict(serve(mjpeg(200), stall=True), "--no-pictures") == 2
    assert records()[-1]["detections"] and not Path("out/stream.frames").exists()
    assert "no frame arrived for 1 seconds" in assert_no_secret(capfd).err


def test_mistakes_with_a_url_show_no_password(predict, detector, serve, capfd):
    url = serve([])
    for words, message in [
        ([url], "no frame can be read. Check the number or URL"),
        ([url, "a.jpg"], "must be the only input"),
        ([url, "--format", "yolo"], "--format needs files"),
    ]:
        assert predict(*words) == 2
        assert message in assert_no_secret(capfd).err
    with pytest.raises(SystemExit):
        predict("a.jpg", "--no-pictures", url)
    assert "unrecognized arguments" in assert_no_secret(capfd).err
    with pytest.raises(UserError, match=r"^http://127\.0\.0\.1:\d+ is .*Detector\.stream"):
        detector(url)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_endless_camera_is_stopped_by_a_signal_and_uses_bounded_memory(
    predict, detector, camera, capsys, number
):
    def detect(inputs, limits):
        memory.append(tracemalloc.get_traced_memory()[0])
        if len(memory) > 300:
            signal.raise_signal(number)
        return OneBox().detect(inputs, limits)

    memory, monitor, detector.backend.detect = [], threading.Event(), detect
    camera.numbers = (n for n in count() if not monitor.wait(0.0001))  # lets other threads run
    tracemalloc.start()
    try:
        assert predict("0", "--no-pictures") == 128 + number
    finally:
        tracemalloc.stop()
    assert len(records()) == 300 and camera.released
    assert "300 detections in 300 frames" in capsys.readouterr().out
    assert min(memory[-50:]) - max(memory[:50]) < 100_000  # a list of the records takes more


def test_no_later_run_replaces_the_results_of_a_stream(predict, camera, capsys):
    camera.numbers = islice(count(), 2)
    assert predict("0") == 0
    before = records()
    Image.fromarray(frame(0)).save("a.png")
    assert predict("0") == predict("a.png") == 2
    assert "a new --out folder" in capsys.readouterr().err and records() == before


def test_a_second_run_cannot_use_the_folder_of_a_running_stream(predict, detector, camera, capsys):
    def detect(inputs, limits):
        second_runs.append(predict("a.png", "--no-pictures"))
        return OneBox().detect(inputs, limits)

    Image.fromarray(frame(0)).save("a.png")
    second_runs, detector.backend.detect = [], detect
    camera.numbers = takewhile(lambda _: len(second_runs) < 3, count())
    assert predict("0", "--no-pictures") == 0
    assert second_runs == [2] * len(records()) and len(records()) >= 3
    assert "another run is writing there" in capsys.readouterr().err


def test_an_error_in_printing_keeps_the_results(predict, camera, monkeypatch):
    def progress(frames, **_):
        yield from islice(frames, 2)
        raise BrokenPipeError

    monkeypatch.setattr("reppoints_plugin.inference.prediction.Progress", progress)
    camera.numbers = count()
    monkeypatch.setattr("os.dup2", lambda *_: None)  # `main` would redirect pytest's output
    monkeypatch.setattr(sys, "stdout", sys.__stdout__)
    assert predict("0", "--no-pictures") == 1 and len(records()) == 2


def test_an_error_in_writing_leaves_no_broken_file(predict, camera, monkeypatch):
    encode = Mock(side_effect=[b"{}", OSError("cannot write")])
    monkeypatch.setattr("reppoints_plugin.inference.prediction.encode_json", encode)
    camera.numbers = count()
    assert predict("0", "--no-pictures") == 2 and not Path("out/predictions.json").exists()


def test_a_program_may_end_while_its_stream_is_open(serve):
    program = (
        "import sys; from reppoints_plugin.inference import streams, video; "
        "frames = iter(video.VideoReader(streams.as_stream(sys.argv[1]))); next(frames)"
    )
    endless = (part for parts in iter(lambda: mjpeg(10), None) for part in parts)
    command = [sys.executable, "-c", program, serve(endless)]
    done = subprocess.run(command, capture_output=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, b"")

import cv2
import numpy as np
import pytest

from reppoints_plugin.errors import UserError
from reppoints_plugin.inference.video import VideoReader, write_video


def test_frames_come_back_in_order_as_rgb_with_no_pixel_cut_off(tmp_path):
    colours = [(200, 30, 30), (30, 200, 30), (30, 30, 200)]
    with write_video(tmp_path / "vidéo 100%d.mp4", fps=12.5) as add:
        for colour in colours:
            add(np.full((33, 49, 3), colour, np.uint8))
    video = VideoReader(tmp_path / "vidéo 100%d.mp4")
    frames = np.stack(list(video))
    assert (video.fps, video.length, frames.shape) == (12.5, 3, (3, 34, 50, 3))
    np.testing.assert_allclose(frames.mean(axis=(1, 2)), colours, atol=8)


def test_an_interrupted_video_leaves_the_earlier_file(tmp_path):
    (tmp_path / "a.mp4").write_bytes(b"earlier")
    with pytest.raises(KeyboardInterrupt), write_video(tmp_path / "a.mp4", fps=10) as add:
        add(np.zeros((32, 32, 3), np.uint8))
        raise KeyboardInterrupt
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]


def test_a_file_that_is_no_video_is_named(tmp_path):
    (tmp_path / "a.mp4").write_text("not a video")
    with pytest.raises(UserError, match=r"a\.mp4: no frame can be read"):
        list(VideoReader(tmp_path / "a.mp4"))


def test_a_video_that_is_cut_short_gives_its_frames_and_then_an_error(tmp_path):
    path = tmp_path / "a.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, (64, 48))
    for frame in np.random.default_rng(0).integers(0, 256, (40, 48, 64, 3), dtype=np.uint8):
        writer.write(frame)
    writer.release()
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames = []
    with pytest.raises(UserError, match=r"a\.avi: only the first \d+ of its 40 frames"):
        frames.extend(VideoReader(path))
    assert 10 < len(frames) < 30


def test_a_path_that_is_not_utf_8_is_refused_before_opencv_crashes_on_it(tmp_path):
    with pytest.raises(UserError, match=r"caf\?\.mp4.*Rename"):
        VideoReader(tmp_path / "caf\udce9.mp4")

import resource
import signal
import warnings

import cv2
import numpy as np
import pytest
from PIL import Image
from PIL.TiffImagePlugin import AppendingTiffWriter

from reppoints_plugin.errors import UserError
from reppoints_plugin.inference.video import ImageFrames, VideoReader, write_video


def test_frames_come_back_in_order_as_rgb_with_no_pixel_cut_off(tmp_path):
    colours = [(200, 30, 30), (30, 200, 30), (30, 30, 200)]
    with write_video(tmp_path / "vidéo 100%d.mp4", fps=12.5) as add:
        for colour in colours:
            add(np.full((33, 49, 3), colour, np.uint8))
    video = VideoReader(tmp_path / "vidéo 100%d.mp4")
    frames = np.stack([frame.pixels for frame in video])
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


def noise(frames):
    return np.random.default_rng(0).integers(0, 256, (frames, 48, 64, 3), dtype=np.uint8)


def record(path, codec="mp4v"):
    writer = cv2.VideoWriter(
        str(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*codec), 10, (64, 48)
    )
    for frame in noise(40):
        writer.write(frame)
    writer.release()
    return path


def move_index_to_the_front(path):
    """Lay an MP4 file out for streaming, in which form its start plays without its end."""
    content = path.read_bytes()
    media, start = content.index(b"mdat") - 4, content.rindex(b"moov") - 4
    index = bytearray(content[start:])
    table = index.index(b"stco") + 8
    chunks = int.from_bytes(index[table : table + 4], "big")
    np.frombuffer(index, ">u4", chunks, table + 4)[:] += len(index)
    path.write_bytes(content[:media] + index + content[media:start])


def cut_video(path, share):
    record(path)
    if path.suffix in (".mp4", ".3gp"):
        move_index_to_the_front(path)
    path.write_bytes(path.read_bytes() + b"a trailer that a phone added")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(list(VideoReader(path))) == 40
    path.write_bytes(path.read_bytes()[: round(path.stat().st_size * share)])
    return VideoReader(path)


@pytest.mark.parametrize("name", ["a.avi", "a.mkv", "a.mp4", "a.3gp"])
def test_a_video_that_is_cut_short_gives_its_frames_and_then_an_error(tmp_path, name):
    frames = []
    with pytest.raises(UserError, match=rf"{name}: only the first \d+ of its 40 frames"):
        frames.extend(cut_video(tmp_path / name, 0.5))
    assert 5 < len(frames) < 40


@pytest.mark.parametrize("name", ["a.avi", "a.mkv", "a.mp4", "a.3gp"])
def test_a_video_that_lacks_only_its_last_frames_is_named_in_a_warning(tmp_path, name):
    video = cut_video(tmp_path / name, 0.95)
    with pytest.warns(UserWarning, match=rf"{name}: only the first 3\d of its 40 frames"):
        assert 30 < len(list(video)) < 40


def test_a_video_that_a_phone_recorded_on_its_side_is_read_upright(tmp_path):
    content = bytearray(record(tmp_path / "a.mp4").read_bytes())
    stored = next(iter(VideoReader(tmp_path / "a.mp4"))).pixels
    matrix = content.index(b"tkhd") + 44  # The track's header holds it, in 16.16 fixed point.
    np.frombuffer(content, ">i4", 5, matrix)[:] = np.array([0, 1, 0, -1, 0]) * 2**16
    (tmp_path / "a.mp4").write_bytes(content)
    np.testing.assert_array_equal(
        next(iter(VideoReader(tmp_path / "a.mp4"))).pixels, np.rot90(stored, -1)
    )


def test_a_live_recording_that_states_no_size_is_whole(tmp_path):
    content = bytearray(record(tmp_path / "a.mkv").read_bytes())
    size = content.index(b"\x18\x53\x80\x67") + 4  # after the segment's id
    content[size : size + 8] = b"\x01" + b"\xff" * 7
    (tmp_path / "a.mkv").write_bytes(content)
    assert len(list(VideoReader(tmp_path / "a.mkv"))) == 40


def test_a_transport_stream_is_read(tmp_path):
    assert len(list(VideoReader(record(tmp_path / "a.ts", "mpg2")))) == 40


@pytest.mark.parametrize("missing", [1, 500, 20_000])
def test_a_video_that_does_not_fit_on_the_disk_leaves_the_earlier_one(tmp_path, missing):
    def write():
        with write_video(tmp_path / "a.mp4", 10, "predict") as add:
            for frame in noise(40):
                add(frame)

    write()
    earlier = (tmp_path / "a.mp4").read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(earlier) - missing, limits[1]))
    message = r"a\.mp4: .* intact\. The disk is full\. Free some space"
    try:
        with pytest.raises(UserError, match=message):
            write()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert [file.read_bytes() for file in tmp_path.glob("*.mp4")] == [earlier]


def test_a_path_that_is_not_utf_8_is_refused_before_opencv_crashes_on_it(tmp_path):
    with pytest.raises(UserError, match=r"caf\?\.mp4.*Rename"):
        VideoReader(tmp_path / "caf\udce9.mp4")


def test_the_overviews_of_a_tiff_are_not_pages(tmp_path):
    with (tmp_path / "a.tif").open("w+b") as file, AppendingTiffWriter(file) as pages:
        for width, subfile_type in [(64, 0), (32, 1), (48, 2)]:
            Image.new("RGB", (width, 8)).save(pages, "TIFF", tiffinfo={254: subfile_type})
            pages.newFrame()
    assert [page.pixels.shape[1] for page in ImageFrames(tmp_path / "a.tif")] == [64, 48]


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.tif", "a.webp"])
@pytest.mark.filterwarnings("ignore:.*(Corrupt EXIF|Truncated File)")
def test_an_image_of_several_frames_that_is_cut_anywhere_is_named(tmp_path, name):
    first, *rest = map(Image.fromarray, noise(4))
    first.save(tmp_path / name, save_all=True, append_images=rest)
    content = (tmp_path / name).read_bytes()
    for share in (0.1, 0.3, 0.45, 0.6, 0.8, 0.9):
        (tmp_path / name).write_bytes(content[: round(len(content) * share)])
        with pytest.raises(UserError, match=name):
            list(ImageFrames(tmp_path / name))

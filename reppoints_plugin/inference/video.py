"""Read and write videos one frame at a time, as RGB.

OpenCV does both. PyAV could tell more about a damaged file, but it loads a second copy of FFmpeg,
which can make `cv2.imshow` hang in the user's program.
"""

import atexit
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread
from time import monotonic

import cv2
import numpy as np
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import TiffImageFile

from ..data.images import count_frames, explaining_errors, read_image
from ..errors import UserError
from ..files import atomic_path
from .streams import STALL_SECONDS, Stream

# The first formats store their length. For the others, FFmpeg estimates it from the file's size.
_EXACT = ".3g2 .3gp .asf .avi .flv .m4v .mkv .mov .mp4 .webm .wmv".split()  # noqa: SIM905
_ESTIMATED = ".h264 .h265 .m2ts .mjpeg .mpeg .mpg .mts .ogv .ts .vob".split()  # noqa: SIM905
_DEFAULT_FPS = 25.0
_ROUNDING_SECONDS = 0.09  # Sound comes in blocks, so it often ends this much after the picture.
_MAX_FPS = 1000  # A recording of a stream may give its clock rate, 90,000, as its frame rate.


@dataclass
class Frame:
    pixels: np.ndarray  # (H, W, 3): RGB, uint8
    number: int  # counted from 0, including the frames that were skipped or dropped
    time: float | None = None  # seconds since frame 0; None in an animated image or a TIFF


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _EXACT + _ESTIMATED


class VideoReader:
    """Every Nth frame of a video file or a stream, upright. The frames can be read once.

    A stream is live unless it states its number of frames. A thread then reads it, and keeps only
    the newest frame. Call `close` to stop that thread.
    """

    def __init__(self, source: Path | Stream, every: int = 1) -> None:
        self.source, self.every = source, every
        if isinstance(source, Stream):
            self._capture = source.open()
        else:
            self._capture = cv2.VideoCapture(_opencv_name(source), cv2.CAP_FFMPEG)
        self._is_ours = self._capture is not getattr(source, "source", None)
        if self._is_ours:
            self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        fps, count = map(self._capture.get, (cv2.CAP_PROP_FPS, cv2.CAP_PROP_FRAME_COUNT))
        self.fps = fps if 0 < fps <= _MAX_FPS else _DEFAULT_FPS
        self.length = int(count) if count > 0 else None
        self.live = isinstance(source, Stream) and self.length is None
        self.dropped = 0  # how many frames of a live source were replaced by a newer one
        is_estimate = isinstance(source, Path) and source.suffix.lower() in _ESTIMATED
        self._stated_seconds = count / fps if fps > 0 and count > 0 and not is_estimate else 0
        self._thread, self._closed = Thread(target=self._keep_newest, daemon=True), False
        self._waiting: SimpleQueue[Frame | Exception | None] = SimpleQueue()

    def __iter__(self) -> Iterator[Frame]:
        """Yield frames. A damaged or stalled source raises an error after its last good frame."""
        if not self.live:
            yield from self._read()
            return
        atexit.register(self.close)  # Python can crash if it exits while a thread is in OpenCV.
        self._thread.start()
        while (item := self._waiting.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item

    def close(self) -> None:
        """Stop reading. A capture that the caller opened stays open."""
        self._closed = True
        atexit.unregister(self.close)
        if self._thread.is_alive():
            self._thread.join()
        if self._is_ours:
            self._capture.release()

    def _keep_newest(self) -> None:
        try:
            for frame in self._read():
                with suppress(Empty):
                    self._waiting.get_nowait()
                    self.dropped += 1
                self._waiting.put(frame)
        except Exception as error:
            self._waiting.put(error)
        self._waiting.put(None)

    def _read(self) -> Iterator[Frame]:
        capture, seconds, start = self._capture, 0.0, None
        # The caller's capture of a file may be in the middle of it.
        number = int(capture.get(cv2.CAP_PROP_POS_FRAMES)) if self.length else 0
        while not self._closed:
            asked = monotonic()
            success, pixels = (capture.grab(), None) if number % self.every else capture.read()
            if self.live and monotonic() - asked >= STALL_SECONDS:
                raise UserError(
                    f"{self.source}: no frame arrived for {STALL_SECONDS} seconds, so reading "
                    "stopped. Check the camera and its connection."
                )
            if not success:
                return self._check_end(number, seconds)
            if self.live:  # Many live sources have no timestamps, and FFmpeg would invent them.
                start = start or monotonic()
                seconds = monotonic() - start
            else:
                seconds = max(seconds, capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
            if pixels is not None:
                yield Frame(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB), number, seconds)
            number += 1

    def _check_end(self, count: int, seconds: float) -> None:
        """Report a source that gave no frames, or that ended before its stated length."""
        if count == 0:
            fix = "The file is damaged, or OpenCV lacks its codec. Convert it to H.264 in an .mp4."
            if isinstance(self.source, Stream):
                fix = "Check the number or URL, and that the camera is connected and not in use."
            raise UserError(f"{self.source}: no frame can be read. {fix}")
        missing = self._stated_seconds - max(seconds + 1 / self.fps, count / self.fps)
        message = f"{self.source}: only the first {count} of its {self.length} frames can be read."
        if missing > 1 + self._stated_seconds / 10:
            raise UserError(f"{message} The file may be incomplete. Copy it again.")
        if missing > _ROUNDING_SECONDS:
            warnings.warn(
                f"{message} That is normal if the clip was trimmed, or if its sound lasts longer. "
                "Otherwise the file is incomplete. Copy it again.",
                stacklevel=1,
            )


class ImageFrames:
    """Every Nth frame of an animated image, or page of a TIFF, as `VideoReader` gives them."""

    live = False

    def __init__(self, source: Path, every: int = 1) -> None:
        self.source, self.every, self.fps = source, every, _DEFAULT_FPS
        self._places = list(range(count_frames(source)))
        if len(self._places) > 1:
            with explaining_errors(str(source)), Image.open(source) as image:
                if isinstance(image, TiffImageFile):
                    self._places = [n for n in self._places if n == 0 or _is_page(image, n)]
                else:
                    read_image(image)  # WebP gives a frame's duration only after decoding it.
                    self.fps = 1000 / (image.info.get("duration") or 1000 / _DEFAULT_FPS)
        self.length = len(self._places)

    def __iter__(self) -> Iterator[Frame]:
        # The file is opened once, because each frame of an animation builds on those before it.
        with Image.open(self.source) as image:
            for number in range(0, self.length, self.every):
                with explaining_errors(f"{self.source}: frame {number}"):
                    image.seek(self._places[number])
                yield Frame(read_image(image), number)


def _is_page(image: TiffImageFile, number: int) -> bool:
    """False for the previews and the masks that map software and scanners add to a TIFF."""
    image.seek(number)
    preview, mask = 1, 4
    return not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & (preview | mask)


@contextmanager
def write_video(
    path: Path, fps: float, owner: str | None = None
) -> Iterator[Callable[[np.ndarray], None]]:
    """Give a function that adds a frame to an MP4 file. With no frames, there is no file."""
    writer, written, draft = cv2.VideoWriter(), 0, path
    fps = max(round(fps, 2), 0.01)  # The codec stores the rate as a fraction of 16-bit numbers.
    with ExitStack() as stack:

        def add(frame: np.ndarray) -> None:
            nonlocal written, draft
            # The codec needs even sides, and OpenCV would cut a row or a column off to get them.
            height, width = frame.shape[:2]
            frame = cv2.copyMakeBorder(frame, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
            if written == 0:
                draft = stack.enter_context(atomic_path(path, owner, suffix=".mp4"))
                stack.callback(writer.release)
                codec, size = cv2.VideoWriter.fourcc(*"mp4v"), (frame.shape[1], frame.shape[0])
                if not writer.open(_opencv_name(draft), cv2.CAP_FFMPEG, codec, fps, size):
                    raise UserError(
                        f"{path}: OpenCV cannot write a video of {width}x{height} there. Free "
                        "some space, or use --no-pictures."
                    )
            writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
            written += 1

        yield add
        writer.release()
        if written:
            # OpenCV reports no failed write. If the disk is full, writing one more byte fails too.
            with draft.open("ab", buffering=0) as file:
                file.truncate(file.tell() + file.write(b"\0") - 1)
            if VideoReader(draft).length != written:
                raise UserError(
                    f"{path}: the video was not written completely. Any earlier version is "
                    "intact. Free some space, or choose another folder."
                )


def _opencv_name(path: Path) -> str:
    # Absolute, so that FFmpeg cannot mistake a name such as "data:1.mp4" for a protocol.
    name = str(path.absolute())
    printable = name.encode(errors="replace").decode()
    if printable != name:  # OpenCV would crash the process.
        raise UserError(f"{printable}: OpenCV opens only paths that are UTF-8. Rename it.")
    return name

"""Read and write videos one frame at a time, as RGB. OpenCV is imported only for that."""

import os
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import TiffImageFile

from ..data.images import count_frames, read_image
from ..errors import UserError
from ..files import atomic_path

# These state their own length. That of a stream is a guess from what is left of it.
_CONTAINERS = frozenset(".3g2 .3gp .asf .avi .flv .m4v .mkv .mov .mp4 .webm .wmv".split())  # noqa: SIM905
_STREAMS = frozenset(".h264 .h265 .m2ts .mjpeg .mpeg .mpg .mts .ogv .ts .vob".split())  # noqa: SIM905
_DEFAULT_FPS = 25.0
_MAX_FPS = 1000  # Recordings of streams may give their clock rate, 90,000, in its place.


def is_video(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix in _CONTAINERS or suffix in _STREAMS


class VideoReader:
    """The frames of a video file, upright. They can be read once."""

    def __init__(self, path: Path) -> None:
        import cv2

        self.path = path
        self._capture = cv2.VideoCapture(_opencv_name(path), cv2.CAP_FFMPEG)
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        fps, count = map(self._capture.get, (cv2.CAP_PROP_FPS, cv2.CAP_PROP_FRAME_COUNT))
        self.fps = fps if 0 < fps <= _MAX_FPS else _DEFAULT_FPS
        self.length = int(count) if count > 0 else None
        self._seconds = count / fps if fps > 0 and path.suffix.lower() in _CONTAINERS else 0

    def __iter__(self) -> Iterator[np.ndarray]:
        """Yield (H, W, 3) frames. A damaged video raises an error after its last good frame."""
        import cv2

        done, seconds = 0, 0.0
        try:
            while (frame := self._capture.read()[1]) is not None:
                done += 1
                seconds = max(seconds, self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
                yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
        finally:
            self._capture.release()
        if done == 0:
            raise UserError(
                f"{self.path}: no frame can be read. The file is damaged, or OpenCV lacks its "
                "codec; convert it to H.264 in an .mp4 file."
            )
        # A whole clip may end a little early: its sound may run on, or its start be trimmed off.
        ends_early = max(seconds, done / self.fps) < 0.9 * self._seconds - 1
        if ends_early or _is_cut_short(self.path):
            whole = f" of its {self.length}" if done < (self.length or 0) else ""
            raise UserError(
                f"{self.path}: only the first {done}{whole} frames can be read. "
                "The file may be cut short; copy it again."
            )


class ImageFrames:
    """The frames of an animated image, or the pages of a TIFF, as `VideoReader` gives them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._numbers = list(range(count_frames(path)))
        if len(self._numbers) > 1:
            with Image.open(path) as image:
                self._numbers = [n for n in self._numbers if n == 0 or _is_page(image, n)]
        self.length = len(self._numbers)

    @property
    def fps(self) -> float:
        with Image.open(self.path) as image:
            image.load()  # WebP tells a frame's duration only then.
            milliseconds = image.info.get("duration")
        return 1000 / milliseconds if milliseconds else _DEFAULT_FPS

    def __iter__(self) -> Iterator[np.ndarray]:
        # Opened once, since a frame of an animation is reached only through all before it.
        with Image.open(self.path) as image:
            for number in self._numbers:
                try:
                    image.seek(number)
                except (OSError, SyntaxError, ValueError, EOFError) as error:
                    raise UserError(
                        f"{self.path}: frame {number} cannot be read: {error}. Copy the file again."
                    ) from error
                yield read_image(image)


def _is_page(image: Image.Image, number: int) -> bool:
    """Not so the smaller copies and masks that maps and scanners add to a TIFF."""
    if not isinstance(image, TiffImageFile):
        return True
    image.seek(number)
    smaller_copy, mask = 1, 4
    return not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & (smaller_copy | mask)


@contextmanager
def write_video(
    path: Path, fps: float, owner: str | None = None
) -> Iterator[Callable[[np.ndarray], None]]:
    """Give a function that adds a frame to an MP4 file. With no frames, there is no file."""
    import cv2

    writer, written, draft = cv2.VideoWriter(), 0, path
    with ExitStack() as stack:

        def add(frame: np.ndarray) -> None:
            nonlocal written, draft
            # The codec needs even sides, and OpenCV would cut a row or a column off to get them.
            height, width = frame.shape[:2]
            frame = cv2.copyMakeBorder(frame, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
            if written == 0:
                draft = stack.enter_context(atomic_path(path, owner, suffix=".mp4"))
                codec, size = cv2.VideoWriter.fourcc(*"mp4v"), (frame.shape[1], frame.shape[0])
                if not writer.open(_opencv_name(draft), cv2.CAP_FFMPEG, codec, fps, size):
                    raise UserError(
                        f"{path}: OpenCV cannot write a video of {width}x{height} there. Free "
                        "some space, or use --no-pictures."
                    )
            writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
            written += 1

        try:
            yield add
        finally:
            writer.release()
        # OpenCV reports no failed write. The index of frames is the last thing that it writes.
        if written and (VideoReader(draft).length != written or _is_cut_short(draft)):
            raise UserError(
                f"{path}: the video was not written whole; any earlier version is intact. "
                "Free some space, or choose another folder."
            )


def _opencv_name(path: Path) -> str:
    # Absolute, so that FFmpeg cannot take a name such as "data:1.mp4" for a protocol.
    name = str(path.absolute())
    printable = name.encode(errors="replace").decode()
    if printable != name:  # OpenCV would crash the process.
        raise UserError(f"{printable}: OpenCV opens only paths that are UTF-8. Rename it.")
    return name


def _is_cut_short(path: Path) -> bool:
    """Whether the file ends before its container says. FFmpeg takes that for the video's end."""
    with path.open("rb") as file:
        head = file.read(8)
        size = file.seek(0, os.SEEK_END)
        if head.startswith(b"\x1a\x45\xdf\xa3"):  # Matroska and WebM: a header, then one segment
            return _element_end(file, _element_end(file, 0)) > size
        if head.startswith(b"RIFF"):  # AVI; a recording that was never closed states all ones
            return size < 8 + int.from_bytes(head[4:], "little") < 2**32
        return head[4:] == b"ftyp" and _boxes_end(file, size) > size


def _element_end(file: BinaryIO, start: int) -> int:
    """Where the EBML element with a 4-byte id at `start` ends; 0 if a live stream left it open."""
    file.seek(start + 4)
    field = file.read(8).ljust(8, b"\0")
    width = 9 - field[0].bit_length()  # Leading zeros give the number of bytes in the length.
    unknown = 2 ** (7 * width) - 1
    length = int.from_bytes(field[:width], "big") & unknown
    return 0 if length == unknown else start + 4 + width + length


def _boxes_end(file: BinaryIO, size: int) -> int:
    """Where the last box of media data in an MP4, MOV or 3GP file ends."""
    start = end = 0
    while start + 16 <= size:
        file.seek(start)
        length, kind, long_length = struct.unpack(">I4sQ", file.read(16))
        length = long_length if length == 1 else length
        if length < 8:  # It runs to the end of the file.
            break
        start += length
        if kind in (b"mdat", b"moov"):  # Phones append other things, which are not boxes.
            end = start
    return end

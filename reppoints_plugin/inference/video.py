"""Read and write videos one frame at a time, as RGB.

OpenCV does both. PyAV could tell more about a damaged file, but with its second copy of FFmpeg
loaded, `cv2.imshow` can hang in the user's program.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import TiffImageFile

from ..data.images import count_frames, read_image
from ..errors import UserError
from ..files import atomic_path

# A container states its own length. The length of a stream is estimated from the file's size.
_CONTAINERS = frozenset(".3g2 .3gp .asf .avi .flv .m4v .mkv .mov .mp4 .webm .wmv".split())  # noqa: SIM905
_STREAMS = frozenset(".h264 .h265 .m2ts .mjpeg .mpeg .mpg .mts .ogv .ts .vob".split())  # noqa: SIM905
_DEFAULT_FPS = 25.0
_ROUNDING_SECONDS = 0.09  # Sound comes in blocks, so it often ends this much after the picture.
_MAX_FPS = 1000  # Recordings of streams may give their clock rate, 90,000, in its place.


def is_video(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix in _CONTAINERS or suffix in _STREAMS


class VideoReader:
    """The frames of a video file, upright. They can be read once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._capture = cv2.VideoCapture(_opencv_name(path), cv2.CAP_FFMPEG)
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        fps, count = map(self._capture.get, (cv2.CAP_PROP_FPS, cv2.CAP_PROP_FRAME_COUNT))
        self.fps = fps if 0 < fps <= _MAX_FPS else _DEFAULT_FPS
        self.length = int(count) if count > 0 else None
        self._seconds = count / fps if fps > 0 and path.suffix.lower() in _CONTAINERS else 0

    def __iter__(self) -> Iterator[np.ndarray]:
        """Yield (H, W, 3) frames. A damaged video raises an error after its last good frame."""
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
        missing = self._seconds - max(seconds + 1 / self.fps, done / self.fps)
        message = f"{self.path}: only the first {done} of its {self.length} frames can be read."
        if missing > 1 + self._seconds / 10:
            raise UserError(f"{message} The file may be cut short; copy it again.")
        if missing > _ROUNDING_SECONDS:
            warnings.warn(
                f"{message} That is normal if the clip was trimmed, or if its sound lasts longer. "
                "If not, the file is cut short; copy it again.",
                stacklevel=1,
            )


class ImageFrames:
    """The frames of an animated image, or the pages of a TIFF, as `VideoReader` gives them."""

    def __init__(self, path: Path) -> None:
        self.path, self.fps = path, _DEFAULT_FPS
        self._numbers = list(range(count_frames(path)))
        if len(self._numbers) > 1:
            with Image.open(path) as image:
                if isinstance(image, TiffImageFile):
                    self._numbers = [n for n in self._numbers if n == 0 or _is_page(image, n)]
                else:
                    read_image(image)  # WebP tells a frame's duration only once it is decoded.
                    self.fps = 1000 / (image.info.get("duration") or 1000 / _DEFAULT_FPS)
        self.length = len(self._numbers)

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


def _is_page(image: TiffImageFile, number: int) -> bool:
    """False for the smaller copies and the masks that maps and scanners add to a TIFF."""
    image.seek(number)
    smaller_copy, mask = 1, 4
    return not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & (smaller_copy | mask)


@contextmanager
def write_video(
    path: Path, fps: float, owner: str | None = None
) -> Iterator[Callable[[np.ndarray], None]]:
    """Give a function that adds a frame to an MP4 file. With no frames, there is no file."""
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
        if written:
            # OpenCV reports no failed write. If the disk is full, writing one more byte fails too.
            with draft.open("ab", buffering=0) as file:
                file.truncate(file.tell() + file.write(b"\0") - 1)
            if VideoReader(draft).length != written:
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

"""Read and write videos one frame at a time, as RGB."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from ..errors import UserError
from ..files import atomic_write

# These store their number of frames. For other containers, OpenCV guesses it from the duration.
_COUNTED_SUFFIXES = frozenset({".avi", ".m4v", ".mov", ".mp4"})
_DEFAULT_FPS = 25.0
_MAX_FPS = 1000  # Recordings of streams may give their clock rate, 90,000, in its place.


class VideoReader:
    """The frames of a video file, upright. They can be read once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Absolute, so that FFmpeg cannot take a name such as "data:1.mp4" for a protocol.
        name = str(path.absolute())
        printable = name.encode(errors="replace").decode()
        if printable != name:  # OpenCV would crash the process.
            raise UserError(f"{printable}: OpenCV opens only paths that are UTF-8. Rename it.")
        self._capture = cv2.VideoCapture(name, cv2.CAP_FFMPEG)
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        fps, count = map(self._capture.get, (cv2.CAP_PROP_FPS, cv2.CAP_PROP_FRAME_COUNT))
        self.fps = fps if 0 < fps <= _MAX_FPS else _DEFAULT_FPS
        self.length = int(count) if count > 0 else None

    def __iter__(self) -> Iterator[np.ndarray]:
        """Yield (H, W, 3) frames. A damaged video raises an error after its last good frame."""
        done = 0
        try:
            while (frame := self._capture.read()[1]) is not None:
                done += 1
                yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
        finally:
            self._capture.release()
        if done == 0:
            raise UserError(
                f"{self.path}: no frame can be read. The file is damaged, or OpenCV lacks its "
                "codec; convert it to H.264 in an .mp4 file."
            )
        # A clip that was trimmed without encoding it again counts some frames that it never shows.
        if self.path.suffix.lower() in _COUNTED_SUFFIXES and done < 0.9 * (self.length or 0):
            raise UserError(
                f"{self.path}: only the first {done} of its {self.length} frames can be read. "
                "The file may be cut short; copy it again."
            )


@contextmanager
def write_video(path: Path, fps: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Give a function that adds a frame to an MP4 file. With no frames, there is no file."""
    writer = cv2.VideoWriter()
    # OpenCV writes only to a file that it opens itself, so the video is moved into place later.
    with TemporaryDirectory() as folder:
        draft = Path(folder, "draft.mp4")

        def add(frame: np.ndarray) -> None:
            # The codec needs even sides, and OpenCV would cut a row or a column off to get them.
            height, width = frame.shape[:2]
            frame = cv2.copyMakeBorder(frame, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
            codec, size = cv2.VideoWriter.fourcc(*"mp4v"), (frame.shape[1], frame.shape[0])
            if not (writer.isOpened() or writer.open(str(draft), cv2.CAP_FFMPEG, codec, fps, size)):
                raise UserError(
                    f"{path}: OpenCV cannot write a video of {width}x{height}. "
                    "Scale the input down, or predict on its frames as images."
                )
            writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))

        try:
            yield add
        finally:
            writer.release()
        if draft.exists():
            with draft.open("rb") as finished, atomic_write(path) as file:
                shutil.copyfileobj(finished, file)

"""Cameras, network streams and open `cv2.VideoCapture` objects as sources of frames."""

import os
import re
from numbers import Integral
from typing import Any

import cv2

STALL_SECONDS = 30  # how long to wait for a connection, or for a frame
# One slash is enough, because `Path` removes the second. One letter would be a Windows drive.
_SCHEME = re.compile(r"[a-z][a-z0-9+]+:/", re.IGNORECASE)
_HOST = re.compile(r"[^/]+//(?:[^/?]*@)?([\w.-]+(?::\d+)?)(?:[/?][^@]*)?")


class Stream:
    """A camera's number, a URL or a `cv2.VideoCapture`. As text, it never shows a password."""

    def __init__(self, source: Any) -> None:
        self.source = source

    def __str__(self) -> str:
        if isinstance(self.source, int):
            return f"camera {self.source}"
        if not isinstance(self.source, str):
            return "cv2.VideoCapture"
        # Many cameras take a password in the path. If the host is not certain, it is hidden too.
        host = _HOST.fullmatch(self.source)
        return f"{self.source.partition(':')[0]}://{host[1] if host else '...'}"

    def open(self) -> cv2.VideoCapture:
        """Connect. If that fails, the capture gives no frames."""
        if isinstance(self.source, int):
            return cv2.VideoCapture(self.source)
        if not isinstance(self.source, str):
            return self.source
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # FFmpeg's errors can quote the URL.
        wait = round(1000 * STALL_SECONDS)
        options = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, wait, cv2.CAP_PROP_READ_TIMEOUT_MSEC, wait]
        url = self.source.encode(errors="replace").decode()  # OpenCV crashes on invalid UTF-8.
        return cv2.VideoCapture(url, cv2.CAP_FFMPEG, options)


def as_stream(source: object) -> Stream | None:
    """The stream that `source` names, or None. An existing file or folder is never a stream."""
    if isinstance(source, cv2.VideoCapture):
        return Stream(source)
    if not isinstance(source, Integral | str | os.PathLike):
        return None
    text = str(source)
    if os.path.exists(text) and not isinstance(source, Integral):
        return None
    if re.fullmatch("[0-9]{1,2}", text):
        return Stream(int(text))
    return Stream(text) if _SCHEME.match(text) else None

"""Loads images for training and prediction, as the 8-bit RGB that an image viewer shows."""

import contextlib
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ..errors import UserError

_HEIF_SUFFIXES = (".heic", ".heif")
_TIFF_SUFFIXES = (".tif", ".tiff")
IMAGE_SUFFIXES = frozenset(
    {".jfif", ".jpe", ".jpeg", ".jpg", ".mpo", *_HEIF_SUFFIXES, *_TIFF_SUFFIXES}
    | {".avif", ".bmp", ".gif", ".pgm", ".png", ".ppm", ".webp"}
)
MAX_PIXELS = 120_000_000
# Pillow warns from 89 million pixels on. Set here once, as threads cannot each set a filter.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

# For each EXIF orientation: whether to swap the axes, and then the steps along rows and columns.
_EXIF_STEPS = {
    1: (False, 1, 1),
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
_UNDO = {5: 5, 6: 8, 7: 7, 8: 6}
_NO_DATA = (-999, -9999, -32767, -32768, -99999, -(2**31))  # as maps and depth images mark gaps


class MissingImage(UserError):
    """There is no file at an image's path."""


class Decoded(NamedTuple):
    pixels: np.ndarray  # (H, W, 3) RGB uint8, after EXIF rotation
    orientation: int  # EXIF's 1 to 8

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]


def read_image(
    source: str | Path | Image.Image, stated_size: tuple[int, int] | None = None, frame: int = 0
) -> np.ndarray:
    """Read an image, or one frame or page of a file, as (H, W, 3) RGB uint8.

    EXIF rotation is applied, unless `stated_size`, an annotation file's (width, height), shows
    that the labels were drawn on the raw image.
    """
    image = decode_image(source, frame)
    pixels = image.pixels
    if labels_are_on_raw_image(_name(source), image.size, image.orientation, stated_size):
        pixels = _rotate(pixels, _UNDO[image.orientation])
    return np.require(pixels, requirements=["C_CONTIGUOUS", "WRITEABLE"])


def labels_are_on_raw_image(
    name: str, size: tuple[int, int], orientation: int, stated_size: tuple[int, int] | None
) -> bool:
    """Compare the labels' size with the rotated image's `size`. Refuse one that fits neither."""
    if stated_size is None or tuple(stated_size) == size:
        return False
    if orientation in _UNDO and tuple(stated_size) == size[::-1]:
        return True
    raise UserError(
        f"{name}: the image is {size[0]}x{size[1]}, but its labels are for "
        f"{stated_size[0]}x{stated_size[1]}. Use the labelled image, or export the labels again."
    )


def decode_image(source: str | Path | Image.Image, frame: int = 0, smooth: bool = True) -> Decoded:
    """Decode a whole image, so that a damaged file is found. See `_eight_bit` for `smooth`."""
    name = _name(source)
    with explaining_errors(name):
        if isinstance(source, Image.Image):
            return _decode(source, name, smooth)
        with _opened(name) as image:
            if image is None:
                return Decoded(_deep_colour(name, smooth), 1)
            if frame:
                image.seek(frame)
            return _decode(image, name, smooth)


def count_frames(path: str | Path) -> int:
    """The number of frames of an animation, or of pages of a TIFF."""
    with explaining_errors(str(path)), _opened(str(path)) as image:
        # A camera's further pictures are previews and depth maps.
        is_photo = image is None or image.format in ("MPO", "HEIF")
        return 1 if is_photo else getattr(image, "n_frames", 1)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Image.Image | None]:
    """None for a TIFF that Pillow does not know, such as one with floating-point colour."""
    if path.lower().endswith(_HEIF_SUFFIXES):
        with contextlib.suppress(ImportError):
            from pillow_heif import register_heif_opener

            register_heif_opener()
    with open(path, "rb") as file:
        try:
            image = Image.open(file)
        except UnidentifiedImageError:
            if not path.lower().endswith(_TIFF_SUFFIXES):
                raise
            image = None
        yield image


@contextlib.contextmanager
def explaining_errors(name: str) -> Iterator[None]:
    """Turn any error in reading the image `name` into a `UserError`."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise UserError(
            f"{name}: the image is over the limit of {MAX_PIXELS // 10**6} million pixels. "
            "Scale it down, or cut it into tiles."
        ) from None
    except FileNotFoundError:
        raise MissingImage(
            f"{name}: there is no such image. Restore it, or fix its name."
        ) from None
    except UnidentifiedImageError:
        fix = "Save it as JPEG or PNG"
        if name.lower().endswith(_HEIF_SUFFIXES) and "HEIF" not in Image.OPEN:
            fix = "To read HEIC, run `pip install pillow-heif`"
        raise UserError(f"{name}: this is not a readable image. {fix}.") from None
    except Exception as error:  # On a damaged file, Pillow's decoders raise errors of every kind.
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"{name} cannot be read: {cause}. Replace or remove it.") from None


def _name(source: str | Path | Image.Image) -> str:
    if isinstance(source, Image.Image):
        return str(getattr(source, "filename", "") or "image")
    return str(source)


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError


def _decode(image: Image.Image, name: str, smooth: bool) -> Decoded:
    _check_size(*image.size)
    # Only the decoder's arguments, as in "RGB;16B", tell that a colour image has 16 bits.
    decoder = str(getattr(image, "tile", ""))
    deep_colour = image.mode in ("RGB", "RGBA") and re.search(";16[BLN]", decoder)
    orientation = _orientation(image)
    image.load()
    if deep_colour and Path(name).is_file() and not image.tell():
        pixels = _deep_colour(name, smooth)
    elif image.mode.startswith(("I", "F")):
        pixels = np.repeat(_eight_bit(np.asarray(image), smooth)[..., None], 3, axis=2)
    else:
        pixels = _on_white(image)
    # Read the orientation again, because Pillow rotates a TIFF as it loads it, and drops the tag.
    return Decoded(_rotate(pixels, _orientation(image)), orientation)


def _orientation(image: Image.Image) -> int:
    value = image.getexif().get(ExifTags.Base.Orientation)
    return int(value) if value in _EXIF_STEPS else 1


def _rotate(pixels: np.ndarray, orientation: int) -> np.ndarray:
    swap, rows, columns = _EXIF_STEPS[orientation]
    return (pixels.swapaxes(0, 1) if swap else pixels)[::rows, ::columns]


def _on_white(image: Image.Image) -> np.ndarray:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _deep_colour(path: str, smooth: bool) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colour, which leaves 12-bit data nearly black."""
    import cv2

    content = np.fromfile(path, dtype=np.uint8)
    stored = None
    with contextlib.suppress(cv2.error):
        stored = cv2.imdecode(content, cv2.IMREAD_UNCHANGED)
    if stored is None:
        raise UnidentifiedImageError
    _check_size(stored.shape[1], stored.shape[0])
    if stored.ndim == 2:
        stored = np.dstack([stored] * 3)
    channels = [_eight_bit(stored[..., 2::-1], smooth), _eight_bit(stored[..., 3:], smooth)]
    return _on_white(Image.fromarray(np.concatenate(channels, axis=2)))


def _eight_bit(values: np.ndarray, smooth: bool) -> np.ndarray:
    """Scale to 8 bits from a standard range, such as 12 bits, or else from the values' own range.

    No-data values are black, and a few outlier pixels do not change the range.

    Args:
        smooth: Blend between ranges, so that similar frames keep a similar brightness. The pixel
            hashes in checkpoints are computed without this.
    """
    is_float = values.dtype.kind == "f"
    valid = ~np.isin(values, _NO_DATA) & (np.abs(values) < np.float64(1e30))
    known = values[valid]
    if not known.size:
        return np.zeros(values.shape, dtype=np.uint8)
    outliers = known.size // (1000 if is_float else 100_000) + 3 if known.size > 100 else 0
    ranks = [outliers, known.size - 1 - outliers]
    low, high = map(float, np.partition(known, ranks)[ranks])
    if low == high:  # Then the image shows nothing but the outliers.
        low, high = float(known.min()), float(known.max())

    filled = np.where(valid, values, min(low, 0)).astype(np.float64)
    white, misfit = _usual_range(low, high, is_float, smooth)
    if not (is_float or misfit):
        return (filled * 256 // white).clip(0, 255).astype(np.uint8)
    # Values over 25% outside the standard range use their own range. Nearer ones use a blend.
    own = min(4 * misfit, 1) if smooth else float(misfit > 0)
    black, white = own * low, own * high + (1 - own) * white
    return ((filled - black) * (255 / (white - black or 1))).clip(0, 255).round().astype(np.uint8)


def _usual_range(low: float, high: float, is_float: bool, smooth: bool) -> tuple[float, float]:
    """The top of the nearest standard range, and the fraction by which the values exceed it."""
    if is_float and high < 16:
        return 1, max(0, -low - 0.05, high - 1.05)
    if is_float:
        return 255, max(0, -low - 1, high - 256, 127 - high) / 255
    # 8, 10, 12, 14 or 16 bits. Past the end of one, the top rises steadily to that of the next.
    passed = max((2**bits for bits in (8, 10, 12, 14) if high >= 2**bits), default=0)
    growth = min((high / passed) ** 3, 4) if smooth and passed else 4
    top = passed * growth or 256
    return top, max(0, -low, high - top) / top

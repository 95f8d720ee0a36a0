"""The one image loader: 8-bit RGB as a viewer shows it, for training and prediction alike."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ..errors import UserError

_JPEG_SUFFIXES = (".jfif", ".jpe", ".jpeg", ".jpg", ".mpo")
IMAGE_SUFFIXES = frozenset(
    {*_JPEG_SUFFIXES, ".avif", ".bmp", ".gif", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
MAX_PIXELS = 120_000_000

# For each EXIF orientation: whether to swap the axes, and then the steps along rows and columns.
_TURNS = {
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


class Decoded(NamedTuple):
    pixels: np.ndarray  # (H, W, 3) RGB uint8, turned as EXIF says
    orientation: int  # EXIF's 1 to 8

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]


def read_image(
    source: str | Path | Image.Image, stated_size: tuple[int, int] | None = None
) -> np.ndarray:
    """Read an image as (H, W, 3) RGB uint8.

    EXIF rotation is applied, unless `stated_size`, an annotation file's (width, height), shows
    that the labels were drawn on the raw image.
    """
    image = decode_image(source)
    pixels = image.pixels
    if labels_are_on_raw_image(_name(source), image.size, image.orientation, stated_size):
        pixels = _turn(pixels, _UNDO[image.orientation])
    return np.require(pixels, requirements=["C_CONTIGUOUS", "WRITEABLE"])


def labels_are_on_raw_image(
    name: str, size: tuple[int, int], orientation: int, stated_size: tuple[int, int] | None
) -> bool:
    """Compare a stated size with `size`, the turned image's. Neither way round is an error."""
    if stated_size is None or tuple(stated_size) == size:
        return False
    if orientation in _UNDO and tuple(stated_size) == size[::-1]:
        return True
    raise UserError(
        f"{name}: the image is {size[0]}x{size[1]}, but its labels are for "
        f"{stated_size[0]}x{stated_size[1]}. Use the image that was labelled, or export again."
    )


def decode_image(source: str | Path | Image.Image) -> Decoded:
    """Decode the whole of an image, so that a damaged file is found."""
    name = _name(source)
    try:
        if isinstance(source, Image.Image):
            return _decode(source, name)
        with open(source, "rb") as file:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", Image.DecompressionBombWarning)
                image = Image.open(file)
            return _decode(image, name)
    except UserError:
        raise
    except Image.DecompressionBombError:
        raise _too_large(name) from None
    except FileNotFoundError:
        raise UserError(f"{name}: no such image. Restore it, or correct its name.") from None
    except UnidentifiedImageError:
        raise UserError(f"{name}: not a readable image. Save it as JPEG or PNG.") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:  # Pillow's decoders raise each.
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"{name}: cannot be read: {cause}. Replace or remove it.") from None


def _name(source: str | Path | Image.Image) -> str:
    if isinstance(source, Image.Image):
        return str(getattr(source, "filename", "") or "image")
    return str(source)


def _too_large(name: str) -> UserError:
    return UserError(
        f"{name}: the image is over the limit of {MAX_PIXELS // 10**6} million pixels. "
        "Scale it down, or cut it into tiles."
    )


def _decode(image: Image.Image, name: str) -> Decoded:
    if image.width * image.height > MAX_PIXELS:
        raise _too_large(name)
    tiles = getattr(image, "tile", None)
    deep_colour = image.mode in ("RGB", "RGBA") and tiles and _has_16_bit_samples(tiles[0][3])
    orientation = _orientation(image)
    image.load()
    if deep_colour and Path(name).is_file():
        pixels = _deep_colour(name)
    elif image.mode.startswith(("I", "F")):
        pixels = np.repeat(_eight_bit(np.asarray(image))[..., None], 3, axis=2)
    else:
        pixels = _on_white(image)
    # Asked again, because Pillow turns a TIFF as it loads it, and then drops the tag.
    return Decoded(_turn(pixels, _orientation(image)), orientation)


def _has_16_bit_samples(decoder_arguments: object) -> bool:
    return any(f";16{byte_order}" in str(decoder_arguments) for byte_order in "BLN")


def _orientation(image: Image.Image) -> int:
    value = image.getexif().get(ExifTags.Base.Orientation)
    return int(value) if value in _TURNS else 1


def _turn(pixels: np.ndarray, orientation: int) -> np.ndarray:
    swap, rows, columns = _TURNS[orientation]
    return (pixels.swapaxes(0, 1) if swap else pixels)[::rows, ::columns]


def _on_white(image: Image.Image) -> np.ndarray:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _deep_colour(path: str) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colour, which leaves 12-bit data nearly black."""
    import cv2

    stored = cv2.imdecode(np.fromfile(path, dtype=np.uint8), cv2.IMREAD_UNCHANGED)
    if stored is None:
        raise OSError("its 16-bit colour is in a form that OpenCV does not decode")
    channels = [_eight_bit(stored[..., 2::-1]), _eight_bit(stored[..., 3:])]
    return _on_white(Image.fromarray(np.concatenate(channels, axis=2)))


def _eight_bit(values: np.ndarray) -> np.ndarray:
    """Scale from the narrowest of 8, 10, 12, 14 and 16 bits, or 0-1, that holds the values."""
    values = np.nan_to_num(values, posinf=0, neginf=0)
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    if low < 0 or high >= 2**16:
        return ((values - low) * (255 / (high - low))).round().astype(np.uint8)
    if values.dtype.kind == "f" and high <= 1:
        return (values * 255).round().astype(np.uint8)
    bits = next(bits for bits in (8, 10, 12, 14, 16) if high < 2**bits)
    return (values // 2 ** (bits - 8)).astype(np.uint8)

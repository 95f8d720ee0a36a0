import contextlib
import hashlib
import struct
import warnings
import zlib

import cv2
import numpy as np
import pytest
from data.exports import save_with_exif
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from reppoints_plugin.data.images import count_frames, read_image
from reppoints_plugin.data.verify import facts_of
from reppoints_plugin.errors import UserError

RGB = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)
GREY = np.repeat(RGB[..., :1], 3, axis=2)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_stated_size_tells_whether_exif_is_applied(tmp_path, orientation, suffix):
    path = tmp_path / f"a.{suffix}"
    save_with_exif(path, RGB, orientation)
    save_with_exif(tmp_path / "reference.png", RGB, orientation)
    with Image.open(tmp_path / "reference.png") as reference:
        turned = ImageOps.exif_transpose(reference)
    assert_array_equal(read_image(path), turned)
    assert_array_equal(read_image(path, turned.size), turned)
    if orientation > 4:
        assert_array_equal(read_image(path, (40, 24)), RGB)


def test_open_image_reads_as_its_file_does(tmp_path):
    save_with_exif(tmp_path / "a.jpg", RGB, 6)
    with Image.open(tmp_path / "a.jpg") as image:
        pixels = read_image(image)
    assert pixels.shape == (40, 24, 3) and pixels.flags.writeable and pixels.flags.c_contiguous
    assert_array_equal(pixels, read_image(tmp_path / "a.jpg"))


@pytest.mark.parametrize("stated", [(24, 40), (80, 48)])
def test_any_other_size_is_refused(tmp_path, stated):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    with pytest.raises(UserError, match=r"a\.png: the image is 40x24, but its labels are for"):
        read_image(tmp_path / "a.png", stated)


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "CMYK"])
def test_other_modes_read_as_rgb(tmp_path, mode):
    Image.fromarray(RGB[..., 0]).convert(mode).save(tmp_path / "a.tif")
    assert_array_equal(read_image(tmp_path / "a.tif"), GREY)


def test_transparency_shows_white_and_not_the_hidden_colour():
    image = Image.fromarray(np.array([[[9, 9, 9, 0], [1, 2, 3, 255]]], np.uint8))
    assert read_image(image).tolist() == [[[255, 255, 255], [1, 2, 3]]]


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("factor", [1, 4, 16, 257])
@pytest.mark.parametrize("colour", [False, True])
def test_16_bit_images_fill_the_range_whatever_bits_they_use(tmp_path, suffix, factor, colour):
    stored = RGB[..., ::-1] if colour else RGB[..., 0]
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), stored.astype(np.uint16) * factor)
    assert_array_equal(read_image(tmp_path / f"a.{suffix}"), RGB if colour else GREY)


@pytest.mark.parametrize(
    "dtype, background, peaks",
    [
        (np.uint16, 150, np.geomspace(200, 65535, 900)),
        (np.uint16, 3000, np.arange(4000, 7000, 10)),
        (np.int32, 30_000, np.geomspace(50_000, 200_000, 300)),
        (np.int32, 700, np.arange(100, -600, -2)),
        (np.float32, 0.5, np.geomspace(0.6, 3, 500)),
        (np.float32, 0.5, np.arange(0.2, -0.6, -0.002)),
        (np.float32, 30, np.geomspace(40, 600, 700)),
    ],
)
def test_background_does_not_jump_as_one_patch_changes(dtype, background, peaks):
    values = np.full((3, 3), background, dtype)
    values[0, 0], values[0, 1] = 0.9 * background, 1.1 * background
    levels = []
    for peak in peaks:
        values[2, 2] = peak
        levels.append(int(read_image(Image.fromarray(values))[1, 1, 0]))
    assert np.ptp(levels) > 20 and np.abs(np.diff(levels)).max() <= 5


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("used", [0.4, 0.7, 1])
def test_camera_that_uses_its_range_keeps_the_high_8_bits(bits, used):
    values = np.linspace(0, used * (2**bits - 1), 100).astype(np.uint16).reshape(10, 10)
    assert_array_equal(read_image(Image.fromarray(values))[..., 0], values >> (bits - 8))


def test_hash_that_checkpoints_store_is_of_the_high_8_bits_also_between_two_ranges(tmp_path):
    values = np.linspace(0, 4100, 100).astype(np.uint16).reshape(10, 10)
    cv2.imwrite(path := str(tmp_path / "a.png"), values)
    of_14_bits = np.repeat((values >> 6).astype(np.uint8), 3)
    assert facts_of([path])[0].digest == hashlib.sha256(of_14_bits.tobytes()).hexdigest()[:24]


def test_float_and_signed_images_are_scaled():
    assert_array_equal(read_image(Image.fromarray((RGB[..., 0] / 255).astype(np.float32))), GREY)
    signed = Image.fromarray(np.array([[-1000, -600, 1000]], np.int32))
    assert read_image(signed)[0, :, 0].tolist() == [0, 51, 255]


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "webp"])
def test_truncated_image_is_refused(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(RGB).save(path)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(UserError, match=rf"a\.{suffix}( cannot be read|: this is not a readable)"):
        read_image(path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [11_000, 50_000])
def test_image_past_the_limit_is_refused_from_its_header(tmp_path, side):
    Image.new("L", (1, 1)).save(tmp_path / "a.png")
    content = bytearray((tmp_path / "a.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(UserError, match="over the limit of 120 million pixels"):
        read_image(tmp_path / "a.png")


@pytest.mark.parametrize("top", [1, 5, 255, 3000])
@pytest.mark.parametrize("stray", [None, 1.001, 40, -9999, -3.4e38, np.nan])
@pytest.mark.parametrize("colour", [False, True])
def test_float_tiff_fills_the_range_whatever_one_pixel_holds(tmp_path, top, stray, colour):
    values = ((RGB[..., ::-1] if colour else RGB[..., 0]) / 255 * top).astype(np.float32)
    if stray is not None:
        values[0, 0] = stray * top if 0 < stray < 99 else stray
    cv2.imwrite(str(tmp_path / "a.tif"), values, [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    error = read_image(tmp_path / "a.tif").astype(int) - (RGB if colour else GREY)
    assert np.abs(error[1:]).max() <= 3


def test_wide_area_with_no_data_is_black():
    values = (RGB[..., 0] / 255).astype(np.float32)
    values[:12] = -9999
    pixels = read_image(Image.fromarray(values))
    assert not pixels[:12].any()
    assert_array_equal(pixels[12:], GREY[12:])


def test_hot_pixel_does_not_darken_12_bit_data():
    values = RGB[..., 0].astype(np.uint16) * 16
    values[0, 0] = 65535
    assert_array_equal(read_image(Image.fromarray(values))[1:], GREY[1:])


@pytest.mark.parametrize("suffix", ["gif", "tif"])
def test_each_frame_can_be_read(tmp_path, suffix):
    first, *rest = (Image.new("RGB", (9, 7), (level, 0, 0)) for level in (10, 120, 250))
    first.save(path := tmp_path / f"a.{suffix}", save_all=True, append_images=rest)
    levels = [read_image(path, frame=frame)[0, 0, 0] for frame in range(count_frames(path))]
    assert levels == [10, 120, 250]
    content = path.read_bytes()
    for length in range(20, len(content), 7):  # A cut file gives its first frames, or a message.
        path.write_bytes(content[:length])
        with contextlib.suppress(UserError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            assert 1 <= count_frames(path) <= 3


def test_heic_is_read(tmp_path):
    heif = pytest.importorskip("pillow_heif")
    heif.from_pillow(Image.new("RGB", (40, 24), (200, 30, 90))).save(tmp_path / "a.HEIC")
    pixels = read_image(tmp_path / "a.HEIC")
    assert pixels.shape == (24, 40, 3) and np.abs(pixels[5, 5] - np.array([200, 30, 90])).max() < 6

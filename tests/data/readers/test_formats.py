import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pictures import decode, encoded, error, picture
from PIL import Image, ImageFile, ImageOps

from foldwise.config.images import ImageOptions
from foldwise.data.readers import UnreadableImage, shrink

RGB = picture()
GREY = RGB[..., 0].copy()
FORMATS = ["JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "JPEG2000", "PPM"]


def read(data, size=512, **options):
    image = decode(data, size, ImageOptions(**options))
    assert image.dtype == np.uint8
    assert image.flags.c_contiguous
    return image


@pytest.mark.parametrize("format", FORMATS)
def test_formats(format):
    assert error(read(encoded(RGB, format, quality=95)), RGB) < 8


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        ("L", "JPEG"),
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
        *((mode, "PNG") for mode in ("1", "P", "LA", "RGBA")),
    ],
)
def test_modes(mode, format):
    image = Image.fromarray(RGB).convert(mode)
    assert error(read(encoded(image, format, quality=95)), np.asarray(image.convert("RGB"))) < 2


def test_a_drawing_on_a_transparent_ground_stays_visible():
    drawing = np.zeros((8, 8, 4), np.uint8)
    drawing[:4, :, 3] = 255
    assert read(encoded(drawing))[:, 0, 0].tolist() == [0] * 4 + [255] * 4


@pytest.mark.parametrize(
    "data",
    [
        encoded(GREY.astype(np.uint16) * 257),
        encoded(GREY.astype(">u2") * np.uint16(257), "TIFF"),
        encoded(GREY.astype(np.int32) * 257, "TIFF"),
        encoded(GREY.astype(np.float32) / 255, "TIFF"),
        cv2.imencode(".png", np.dstack([GREY] * 3).astype(np.uint16) * 257)[1].tobytes(),
        cv2.imencode(".tif", np.dstack([GREY] * 3).astype(np.uint16) * 257)[1].tobytes(),
    ],
    ids=["grey png", "grey tiff", "32 bits", "float", "colour png", "colour tiff"],
)
def test_deep_pixels_are_scaled_and_not_clipped(data):
    assert error(read(data), np.dstack([GREY] * 3)) == 0


def test_a_window_spreads_twelve_bits_over_the_range():
    assert error(read(encoded(GREY.astype(np.uint16) * 16), windows=[2040, 4080])[..., 0], GREY) == 0


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(RGB, format, exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert upright.shape[0] == (48 if orientation < 5 else 64)
    assert error(read(data), upright) == 0


@pytest.mark.parametrize("size", [100, 154, 200, 700])
def test_scaled_decoding_gives_the_picture_of_full_decoding(size):
    large = cv2.resize(picture(), (1603, 1201))
    assert error(read(encoded(large, "JPEG", quality=95), size), shrink(large, size)) < 2


@pytest.mark.parametrize("side", [70, 100, 127, 128, 300, 1000])
def test_shrinking_does_not_alias(side):
    noise = np.random.default_rng(0).integers(0, 256, (side, side, 3), dtype=np.uint8)
    assert shrink(noise, 64).std() <= 1.05 * cv2.resize(noise, (64, 64), interpolation=cv2.INTER_AREA).std()


@given(st.integers(1, 200), st.integers(1, 200), st.integers(8, 100))
def test_shrinking_keeps_the_shape_and_never_enlarges(height, width, size):
    small = shrink(np.zeros((height, width, 3), np.uint8), size).shape[:2]
    assert min(small) == min(height, width, size)
    assert abs(max(small) - max(height, width) * min(small) / min(height, width)) <= 0.5001


@pytest.mark.parametrize("format", FORMATS)
def test_a_truncated_file_is_refused(format):
    data = encoded(picture(0, 200, 200), format)
    with pytest.raises(UnreadableImage, match=r"truncated|corrupt"):
        read(data[: len(data) * 2 // 3])


def test_a_notebook_that_told_pillow_to_load_truncated_files_is_still_told(monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    with pytest.raises(UnreadableImage, match="truncated"):
        read(encoded(picture(0, 200, 200), "JPEG")[:3000])


def test_a_jpeg_that_the_decoder_would_paint_over_is_refused():
    data = encoded(picture(0, 400, 400), "JPEG")
    with pytest.raises(UnreadableImage, match="corrupt"):
        read(data[:5000] + np.random.default_rng(0).bytes(2000) + data[7000:])
    with pytest.raises(UnreadableImage, match="truncated"):
        read(data[:5000].ljust(len(data) * 9, b"\0"))


@pytest.mark.parametrize(
    "options", [{"progressive": True}, {"restart_marker_blocks": 1}, {"comment": b"\xff\xd9"}]
)
def test_unusual_but_sound_jpegs_are_read(options):
    assert error(read(encoded(RGB, "JPEG", quality=95, **options) + b"\xff\x01 a trailer"), RGB) < 8


@given(st.sampled_from(FORMATS), st.lists(st.tuples(st.integers(0, 300), st.integers(0, 255)), max_size=8))
def test_damage_gives_an_image_or_a_message(format, changes):
    data = bytearray(encoded(RGB, format))
    for position, value in changes:
        data[position] = value
    try:
        assert read(bytes(data), max_pixels=10**6).shape[2] == 3
    except UnreadableImage as refusal:
        assert changes, refusal


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html><p>429", "web page"),
        (b"version https://git-lfs.", "LFS"),
        (b"?", "not an"),
    ],
)
def test_what_is_not_an_image_is_named(data, cause):
    with pytest.raises(UnreadableImage, match=cause):
        read(data)


def test_the_pixel_limit_needs_only_the_header():
    data = encoded(RGB)
    header = b"IHDR" + struct.pack(">II", 60_000, 50_000) + data[24:29]
    with pytest.raises(UnreadableImage, match=r"60,000 x 50,000 .* task.images.max_pixels \(120,000,000\)"):
        read(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])

"""Decoding JPEG, PNG and everything else that Pillow opens."""

import io
import math
import re
import warnings
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from foldwise.config.images import ImageOptions
from foldwise.config.input import shrunk_shape
from foldwise.data.readers import pixels
from foldwise.data.readers.reader import Reader, UnreadableImage, check_pixels
from foldwise.data.readers.tiff import is_tiff, tiff_values
from foldwise.data.readers.values import Values

# Pillow has only a process-wide limit, which would refuse what task.images.max_pixels allows.
Image.MAX_IMAGE_PIXELS = None
# A scanner's colour profile or an editor's history outgrows the default of 1 MB.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # Remarks on sloppy EXIF, one for each photo.

_JPEG = ("JPEG", "MPO")
_MAY_BE_DEEP = ("PNG", "TIFF", "PPM", "JPEG2000")
# An eighth of a 4000 px side is 500. Stretching that to 512 saves a third of the time, and does not show.
_NEAR_ENOUGH = 0.97
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_SCAN, _END = 0xDA, 0xD9
_BETWEEN_SCANS = {0xC4, 0xCC, _SCAN, 0xDB, 0xDC, 0xDD, 0xFE, *range(0xE0, 0xF0)}
# EXIF orientation: quarter turns to the left, and whether to mirror after them.
_UPRIGHT = {
    2: (0, True),
    3: (2, False),
    4: (2, True),
    5: (3, True),
    6: (3, False),
    7: (1, True),
    8: (1, False),
}


class PhotoReader(Reader):
    suffixes = (
        *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
        *(".jp2", ".j2k", ".ppm", ".pgm", ".pbm", ".pnm", ".tga", ".svs"),
    )
    asked_last = True

    def libraries(self, name: str | None) -> tuple[str, ...]:
        may_be_tiff = name is None or name.lower().endswith((".tif", ".tiff", ".svs"))
        return ("tifffile", "imagecodecs") if may_be_tiff else ()

    def recognises(self, data: bytes) -> bool:
        return True  # Only opening the file tells, and `explain` says what else it is.

    def decode(self, data: bytes, size: int, options: ImageOptions) -> np.ndarray | Values:
        if is_tiff(data) and (options.keeps_values or options.items):
            return tiff_values(data, options)
        with Image.open(io.BytesIO(data)) as image:
            if image.format == "EPS":  # Pillow would run it, in Ghostscript.
                raise UnidentifiedImageError
            check_pixels(*image.size, options.max_pixels)
            if image.format in _JPEG:
                _check_markers(data)
            if options.keeps_values:
                return Values(_upright(_own_values(image, data), _orientation(image)), ("y", "x", "channel"))
            if options.windows and (deep := _deep_colour(image, data)) is not None:
                return _upright(_over_white(deep, options.windows), _orientation(image))
            return _upright(_shrunk(image, size, options.windows), _orientation(image))

    def explain(self, error: Exception, data: bytes) -> str:
        if not isinstance(error, UnidentifiedImageError):
            return super().explain(error, data)
        if data.startswith(b"version https://git-lfs"):
            return "it is a Git LFS pointer, not the image"
        if data[:64].lstrip().lower().startswith((b"<!doctype html", b"<html")):
            return "it is a web page, not an image"
        if data[4:12] in (b"ftypheic", b"ftypheix", b"ftypmif1"):
            return "it is HEIC, which cannot be read; convert it to JPEG"
        if is_tiff(data):
            return "it is corrupt, or a TIFF of many bands, which needs task.images.channels and dtype"
        return "it is corrupt, or not an image"


def is_plain_jpeg(data: bytes, shape: tuple[int, ...]) -> bool:
    """Whether any JPEG decoder turns these bytes into an upright RGB image of this shape, and quickly."""
    if not data.startswith(b"\xff\xd8"):
        return False
    with Image.open(io.BytesIO(data)) as image:
        plain = image.mode in ("RGB", "L") and not image.info.get("progressive")
        return plain and image.size == shape[1::-1] and _orientation(image) not in _UPRIGHT


def _check_markers(data: bytes) -> None:
    """The decoder paints over a JPEG's damage and says nothing, but damage seldom keeps to the grammar."""
    position, in_pixels = 2, False
    while found := _MARKER.search(data, position):
        marker, position = data[found.end() - 1], found.end()
        if marker == _END:
            return
        if in_pixels and marker not in _BETWEEN_SCANS:
            raise UnreadableImage(f"it is corrupt near byte {position:,}")
        in_pixels |= marker == _SCAN
        position += int.from_bytes(data[position : position + 2])
    raise UnreadableImage("the file is truncated")


def _shrunk(image: Image.Image, size: int, windows: Sequence[pixels.Window]) -> np.ndarray:
    if image.format not in _JPEG:
        return pixels.shrink(_eight_bit(image, windows), size)
    height, width = shrunk_shape(image.height, image.width, size)
    # JPEG decodes at a half, a quarter or an eighth of its size for a fraction of the work.
    image.draft(None, (math.ceil(width * _NEAR_ENOUGH), math.ceil(height * _NEAR_ENOUGH)))
    return pixels.resize(_eight_bit(image, windows), (height, width))


def _eight_bit(image: Image.Image, windows: Sequence[pixels.Window]) -> np.ndarray:
    image.load()
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        return pixels.windowed(values, windows or [_full_scale(values)])
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode in ("RGB", "L") else image.convert("RGB"))


def _own_values(image: Image.Image, data: bytes) -> np.ndarray:
    if (deep := _deep_colour(image, data)) is not None:
        return deep[..., [2, 1, 0, 3][: deep.shape[2]]]
    return np.atleast_3d(np.asarray(image.convert("RGB") if image.mode == "P" else image))


def _deep_colour(image: Image.Image, data: bytes) -> np.ndarray | None:
    """The BGR or BGRA values of colour with over 8 bits, of which Pillow keeps only the top eight."""
    if image.format not in _MAY_BE_DEEP or image.mode not in ("RGB", "RGBA", "LA"):
        return None
    image.load()  # It names any damage, and turns a TIFF upright as OpenCV does.
    values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    return values if values is not None and values.dtype == np.uint16 and values.ndim == 3 else None


def _over_white(deep: np.ndarray, windows: Sequence[pixels.Window]) -> np.ndarray:
    colour = pixels.windowed(deep[..., 2::-1], windows)
    if deep.shape[2] == 3:
        return colour
    return _eight_bit(Image.fromarray(np.dstack([colour, (deep[..., 3] >> 8).astype(np.uint8)])), ())


def _full_scale(values: np.ndarray) -> pixels.Window:
    """The pixel type's range if the values keep to it, so that brightness compares between images."""
    white = 1 if values.dtype.kind == "f" else 65535
    return pixels.between(0, white) if 0 <= values.min() <= values.max() <= white else pixels.extent(values)


def _orientation(image: Image.Image) -> object:
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # Broken EXIF is common, and no reason to lose a good picture.
        return None


def _upright(image: np.ndarray, orientation: object) -> np.ndarray:
    if orientation not in _UPRIGHT:
        return image
    turns, mirror = _UPRIGHT[orientation]
    turned = np.rot90(image, turns)
    return turned[:, ::-1] if mirror else turned

"""TIFF as tifffile reads it: any bands and depth, and any region of a slide that is too large to decode."""

import io
import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.config.images import ImageOptions
from foldwise.core import mapped
from foldwise.core.plugins import import_extra
from foldwise.data.readers.pixels import downscaled
from foldwise.data.readers.reader import check_bytes
from foldwise.data.readers.values import Values, conform

_AXES = {"Y": "y", "X": "x", "S": "channel", "C": "channel", "Z": "item", "T": "item"}
_NOT_LEVELS = ("label", "macro")
_SAME_PROPORTIONS = 0.02
_PLAIN_ROWS = 64
_BAND_ROWS = 512


def is_tiff(data: bytes) -> bool:
    return data[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def tiff_values(data: bytes, options: ImageOptions) -> Values:
    """The whole of the full resolution."""
    with _opened(io.BytesIO(data)) as file:
        series, is_split = file.series[0], _is_split(file)
        check_bytes((len(file.series) if is_split else 1, *series.shape), series.dtype, options)
        if is_split:
            array, letters = np.stack([each.asarray() for each in file.series]), f"Q{series.axes}"
        else:
            array, letters = series.asarray(), series.axes
        if not options.keeps_values:
            array, letters = _as_shown(array, letters, series.keyframe)
    if "Q" in letters and letters.endswith("X") and array.shape[-1] == options.channels:
        return Values(array)  # tifffile writes (y, x, bands) as a page for each y.
    axes = tuple(_AXES.get(letter, "item" if options.items else "channel") for letter in letters)
    return Values(array, axes if len(set(axes)) == len(axes) and not options.axes else ())


def _is_split(file: Any) -> bool:
    """Bands or slices that were written one call at a time are a series each."""
    return len(file.series) > 1 and len({series.shape for series in file.series}) == 1


def _as_shown(array: np.ndarray, letters: str, page: Any) -> tuple[np.ndarray, str]:
    if page.photometric.name == "PALETTE":
        return (page.colormap.T >> 8).astype(np.uint8)[array], f"{letters}S"
    return ~array if page.photometric.name == "MINISWHITE" and array.dtype.kind != "f" else array, letters


class Level:
    """One resolution of a slide. It reads only the tiles or strips that a region touches."""

    def __init__(self, pages: list[Any], options: ImageOptions) -> None:
        """Several `pages` are a channel each."""
        self._pages, self._first = pages, pages[0].keyframe
        first = self._first
        self.shape = first.imagelength, first.imagewidth, len(pages) * first.samplesperpixel
        self.dtype = first.dtype
        self.block = first.tilelength or first.rowsperstrip, first.tilewidth or first.imagewidth
        """The height and width of what has to be decoded at once."""
        if first.is_final:  # Plain values, of which any can be read by themselves.
            self.block = _PLAIN_ROWS, first.imagewidth
        check_bytes((*self.block, self.shape[2]), self.dtype, options)

    def region(self, top: int, left: int, height: int, width: int) -> np.ndarray:
        """(height, width, channels), cut short at the slide's edges."""
        bottom, right = min(top + height, self.shape[0]), min(left + width, self.shape[1])
        out = np.zeros((bottom - top, right - left, self.shape[2]), self.dtype)
        samples, (down, across) = self._first.samplesperpixel, self.block
        planes = samples if self._first.planarconfig == 2 else 1
        rows, columns = range(top // down, -(-bottom // down)), range(left // across, -(-right // across))
        for number, plane, row, column in itertools.product(
            range(len(self._pages)), range(planes), rows, columns
        ):
            if (block := self._block(self._pages[number], plane, row, column)) is None:
                continue
            y, x, channel = row * down, column * across, number * samples + plane
            part = block[max(top - y, 0) : bottom - y, max(left - x, 0) : right - x]
            into = out[max(y - top, 0) :, max(x - left, 0) :, channel:]
            into[: part.shape[0], : part.shape[1], : part.shape[2]] = part
        return out

    def _block(self, page: Any, plane: int, row: int, column: int) -> np.ndarray | None:
        """None for a tile that the scanner left out."""
        first, file, (height, width, _) = self._first, page.parent.filehandle, self.shape
        if first.is_final:
            samples = 1 if first.planarconfig == 2 else first.samplesperpixel
            top, rows = row * _PLAIN_ROWS, min(_PLAIN_ROWS, height - row * _PLAIN_ROWS)
            file.seek(page.dataoffsets[0] + (plane * height + top) * width * samples * self.dtype.itemsize)
            dtype = self.dtype.newbyteorder(page.parent.byteorder)
            return file.read_array(dtype, rows * width * samples).reshape(rows, width, samples)
        down, across = (math.ceil(side / step) for side, step in zip(self.shape, self.block, strict=False))
        index = (plane * down + row) * across + column
        if not page.databytecounts[index]:
            return None
        file.seek(page.dataoffsets[index])
        data = file.read(page.databytecounts[index])
        return first.decode(data, index, jpegtables=page.jpegtables)[0][0]


@contextmanager
def open_slide(path: Path, options: ImageOptions) -> Iterator[list[Level]]:
    """Its levels, from the full resolution down. A label or a photo of the glass is not one."""
    with _opened(path) as file:
        kept = [series for series in file.series if series.name.lower() not in _NOT_LEVELS] or file.series
        found = [list(level.pages) for series in kept for level in series.levels]
        if _is_split(file):
            found = [[page for series in kept for page in series.pages]]
        full, *others = sorted(found, key=lambda pages: -pages[0].keyframe.imagewidth)
        levels = [Level(full, options)]
        height, width, channels = levels[0].shape
        for pages in others:
            first = pages[0].keyframe
            stretch = abs(first.imagewidth * height / width - first.imagelength)
            is_alike = len(pages) * first.samplesperpixel == channels and first.dtype == levels[0].dtype
            if is_alike and stretch <= max(_SAME_PROPORTIONS * first.imagelength, 1 + height / width):
                levels.append(Level(pages, options))
        yield levels


def downscaled_slide(level: Level, options: ImageOptions) -> tuple[np.ndarray, int]:
    """All of it, and how many of its values were not finite. One band at a time is at the full size."""
    times, (height, width, _), stored = options.downscale or 1, level.shape, options.stored
    step, filled = times * -(-max(level.block[0], _BAND_ROWS) // times), []

    def shrunk(top: int) -> np.ndarray:
        band = conform(Values(level.region(top, 0, step, width), ("y", "x", "channel")), step, options)
        filled.append(band.filled)
        return downscaled(band.pixels[0], times)

    shape = stored.shape(-(-height // times), -(-width // times))
    return mapped.stacked(map(shrunk, range(0, height, step)), shape, stored.dtype), sum(filled)


def _opened(file: Path | io.BytesIO) -> Any:
    return import_extra("tifffile", "tiff", "A TIFF file of many bands or tiles").TiffFile(file)

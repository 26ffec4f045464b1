"""A row's pixels from its files: slices into series, files into channels, and series into items."""

import posixpath
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from foldwise.config.images import HookedImages, ImageOptions
from foldwise.core import plugins
from foldwise.core.errors import FoldwiseError, brief
from foldwise.data.readers import pixels
from foldwise.data.readers.dicom import DicomReader, from_headers, place_of
from foldwise.data.readers.reader import reader_for
from foldwise.data.readers.slices import in_order, sampled
from foldwise.data.readers.source import Series, Source
from foldwise.data.readers.tiff import Level, downscaled_slide, is_tiff, open_slide
from foldwise.data.readers.tiles import InMemory, best_tiles
from foldwise.data.readers.values import AXES, KeyNeeded, Stack, UnreadableImage, Values, conform
from foldwise.data.readers.workers import DecodePool

_HEADERS_A_JOB = 64
FULL_SIZE = 2**31
_importing = threading.Lock()


class Decoded(NamedTuple):
    image: np.ndarray
    """In the shape and type of `ImageOptions.stored`."""
    filled: int
    data: bytes = b""
    """The file, where the image is one whole file's picture."""


@dataclass(frozen=True)
class RowReader:
    """Only the slices and tiles that are taken are decoded, and each is shrunk at once."""

    source: Source
    size: int
    workers: DecodePool | None = None

    def read(self, row: int) -> Decoded:
        """Raises UnreadableImage."""
        options = self.source.options
        if not options.downscale:
            return self._read(row)
        if name := self._slide_name(row):
            with self._slide(name, options) as levels:
                image, filled = downscaled_slide(levels[0], options)
        else:
            whole, filled, _ = replace(self, size=FULL_SIZE)._read(row)
            image = pixels.downscaled(whole, options.downscale)
        return Decoded(pixels.shrink(image, self.size), filled)

    def own_size(self, row: int) -> tuple[int, int]:
        """The height and the width before any shrinking. Raises UnreadableImage."""
        if self.source.options.downscale and (name := self._slide_name(row)):
            with self._slide(name, self.source.options) as levels:
                return levels[0].shape[:2]
        return pixels.plane_of(replace(self, size=FULL_SIZE)._read(row).image)

    def _slide_name(self, row: int) -> str | None:
        names, is_hooked = self.source.names(row), isinstance(self.source.options, HookedImages)
        return (
            names[0] if len(names) == 1 and not is_hooked and is_tiff(self.source.read(names[0], 4)) else None
        )

    def _read(self, row: int) -> Decoded:
        options = self.source.options
        if isinstance(options, HookedImages):
            return self._through_hook(row, options)
        if options.neighbours:
            self._check_neighbours(list(dict.fromkeys(self.source.names(row))))
        if options.files or options.items:
            return _decoded(
                self._joined([self._series(each, options) for each in self.source.series(row)], options)
            )
        (name,) = self.source.names(row)
        data = self.source.read(name)
        return _decoded(self._decode(name, data, options), data if options.stored.channels == 3 else b"")

    def _check_neighbours(self, names: list[str]) -> None:
        """They were found by their names, which in DICOM need not follow the slices' positions."""
        folder = posixpath.commonpath(names)
        order = self._order(names, folder)[0].tolist()
        if order not in (sorted(order), sorted(order, reverse=True)):
            with self.source.blaming(folder):
                raise KeyNeeded(
                    "its slices are not named in the order of their positions",
                    "task.images.neighbours needs a folder for each series, with files numbered in order.",
                )

    def _joined(self, series: list[Stack | None], options: ImageOptions) -> Stack:
        some = next(filter(None, series)).pixels
        lowest = options.scale[0] if isinstance(options.scale, tuple) else 0
        return _concatenated([each or Stack(np.full_like(some, lowest)) for each in series], axis=0)

    def _series(self, series: Series, options: ImageOptions) -> Stack | None:
        each = options.model_copy(update={"channels": 1}) if len(series) > 1 else options
        return _concatenated([self._slices(names, each) for names in series], axis=3) if series else None

    def _slices(self, names: list[str], options: ImageOptions) -> Stack:
        """Exactly `options.items` of them."""
        folder = posixpath.commonpath(names)
        if len(names) > 1 and not options.items:
            with self.source.blaming(folder):
                raise KeyNeeded(f"it has {len(names):,} images for one row", "Set task.images.items.")
        order, thickness = self._order(names, folder)
        parts = []
        for index, repeats in groupby(order[sampled(thickness, options.items or 1, options.middle)].tolist()):
            count, name = len(list(repeats)), names[index]
            share = options.model_copy(update={"items": options.items and count})
            part = (
                self._tiles(name, share)
                if options.tile
                else self._decode(name, self.source.read(name), share)
            )
            parts.append(_with_items(part, count))
        return _concatenated(parts, axis=0)

    def _order(self, names: list[str], folder: str) -> tuple[np.ndarray, np.ndarray]:
        """DICOM by position. Other files keep the order of the numbers in their names."""
        ends = {names[0], names[-1]} if len(names) > 1 else ()
        if not any(DicomReader().recognises(self.source.read(name, 132)) for name in ends):
            return np.arange(len(names)), np.ones(len(names))
        places = []
        for start in range(0, len(names), _HEADERS_A_JOB):
            some = names[start : start + _HEADERS_A_JOB]
            files = [partial(self.source.read, name) for name in some]
            found = from_headers(place_of, files, partial(self._blamed, folder))
            for name, place in zip(some, found, strict=True):
                if place is None:
                    raise UnreadableImage(
                        f"{self.source.show_file(name)}: it is damaged, or not a DICOM slice"
                    )
                places.append(place)
        try:
            return in_order(places, [posixpath.dirname(name) for name in names])
        except ValueError as error:
            raise UnreadableImage(f"{self.source.show_file(folder)}: {error}") from error

    def _decode(self, name: str, data: bytes, options: ImageOptions, size: int = 0) -> Stack:
        reader, arguments = reader_for(data), (data, size or self.size, options)
        with self.source.blaming(name):
            return self._isolated(reader.stack, *arguments) if reader.isolated else reader.stack(*arguments)

    def _tiles(self, name: str, options: ImageOptions) -> Stack:
        assert options.tile and options.items
        cut = partial(best_tiles, tile=options.tile, count=options.items, size=self.size)
        if not is_tiff(self.source.read(name, 4)):
            alone = options.model_copy(update={"items": None})
            whole = self._decode(name, self.source.read(name), alone, FULL_SIZE)
            return Stack(pixels.shrink(cut([InMemory(whole.pixels[0])]), self.size), whole.filled)
        with self._slide(name, options) as levels:
            return conform(Values(cut(levels), AXES, are_chosen=True), self.size, options)

    @contextmanager
    def _slide(self, name: str, options: ImageOptions) -> Iterator[list[Level]]:
        with self.source.on_disk(name) as path, self.source.blaming(name):
            try:
                with open_slide(path, options) as levels:
                    yield levels
            except (FoldwiseError, MemoryError):
                raise
            except Exception as error:
                raise UnreadableImage(f"the slide is truncated or corrupt ({brief(error)})") from error

    def _through_hook(self, row: int, options: HookedImages) -> Decoded:
        function, names = _hook(options.hook, options.source), self.source.names(row)
        with ExitStack() as copies:
            paths = [copies.enter_context(self.source.on_disk(name)) for name in names]
            with self.source.blaming(names[0] if len(names) == 1 else self.source.folder.ids[row]):
                try:
                    array = np.asarray(function(self.source.folder.row(row), paths))
                except Exception as error:
                    raise UnreadableImage(f"task.hooks.pixels failed ({brief(error)})") from error
                return whole_row(Values(array), self.size, options)

    def _blamed(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        with self.source.blaming(name):
            return self._isolated(function, *arguments)

    def _isolated(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.workers.isolate(function, *arguments) if self.workers else function(*arguments)


def whole_row(values: Values, size: int, options: ImageOptions) -> Decoded:
    """From one array for all of a row's series."""
    count = options.stored.items
    whole = options.model_copy(update={"files": None, "items": count if count > 1 else None})
    return _decoded(_with_items(conform(values, size, whole), count))


def _decoded(stack: Stack, data: bytes = b"") -> Decoded:
    return Decoded(stack.pixels if len(stack.pixels) > 1 else stack.pixels[0], stack.filled, data)


def _with_items(stack: Stack, count: int) -> Stack:
    """A lone image is repeated."""
    return stack if len(stack.pixels) == count else stack._replace(pixels=stack.pixels.repeat(count, axis=0))


def _concatenated(stacks: Sequence[Stack], axis: int) -> Stack:
    """At the size that most of the slices have, or that of the finest channel."""
    if len(stacks) == 1:
        return stacks[0]
    counts = Counter(pixels.plane_of(stack.pixels) for stack in stacks)
    shape = max(counts, key=lambda shape: (axis == 0 and counts[shape], shape))
    joined = np.concatenate([pixels.resize(stack.pixels, shape) for stack in stacks], axis)
    return Stack(joined, sum(stack.filled for stack in stacks))


@cache
def _hook(name: str, source: str | None) -> plugins.Factory:
    if source is None:
        return plugins.resolve(name, {}, "task.hooks.pixels")
    with _importing, tempfile.TemporaryDirectory() as folder:
        Path(folder, "hook.py").write_text(source, encoding="utf-8")
        return plugins.resolve(f"{Path(folder, 'hook.py')}:{name}", {}, "task.hooks.pixels")

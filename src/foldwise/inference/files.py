"""Images straight from their files, for models that have no shards to read."""

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from foldwise.config.images import AugmentConfig, HookedImages, ImageOptions, LoaderConfig
from foldwise.config.input import InputSpec
from foldwise.core.errors import FoldwiseError
from foldwise.core.host import usable_cpus
from foldwise.data.augment import Pipeline
from foldwise.data.loader import Loader
from foldwise.data.readers import ImageFiles, ImageFolder, UnreadableImage, shrink
from foldwise.data.readers.assembly import FULL_SIZE, RowReader, whole_row
from foldwise.data.readers.pixels import downscaled, plane_of
from foldwise.data.readers.values import AXES, Values


@dataclass(frozen=True)
class _Images:
    usable: np.ndarray
    image: Callable[[int], np.ndarray]
    own_size: Callable[[int], tuple[int, int]]


class DecodedFiles(ExitStack):
    """Decodes in threads, each image once, at the largest size that any of the models was trained from."""

    def __init__(
        self,
        folders: Sequence[ImageFolder],
        specs: Collection[InputSpec],
        arrays: Mapping[int, np.ndarray] | None = None,
    ) -> None:
        """`arrays` stand in for the files of their rows."""
        super().__init__()
        self._arrays = arrays or {}
        self._specs = set(specs)
        if len(self._arrays) == sum(len(folder.ids) for folder in folders):
            folders = ()  # Arrays need none of the columns that name files.
        self._files = {options: ImageFiles(folders, options) for options in {spec.options for spec in specs}}
        self._threads = ThreadPoolExecutor(min(usable_cpus(), 16))
        self.callback(self._threads.shutdown, cancel_futures=True)
        self._jobs: dict[int, Future[dict[InputSpec, np.ndarray]]] = {}
        self.unreadable: dict[int, str] = {}
        """Why, by row."""

    def loader(self, spec: InputSpec, batch_size: int) -> Loader:
        """It reads the rows that have been started, as shards of `spec` would hold them."""
        files = self._files[spec.options]
        usable = files.sizes >= 0 if files else np.zeros(len(self._arrays), bool)
        usable[list(self._arrays)] = True
        images = _Images(
            usable, lambda row: self._jobs[row].result()[spec], cache(partial(self._own_size, spec.options))
        )
        pipeline, options = Pipeline(AugmentConfig(transforms=()), spec), LoaderConfig(workers=0)
        return self.enter_context(Loader(images, pipeline, batch_size, options, effects_on_device=False))

    def start(self, rows: range) -> None:
        self._jobs |= {row: self._threads.submit(self._stored, row) for row in rows}

    def wait(self, rows: range) -> None:
        """Return when `rows` are decoded. Those before them are forgotten."""
        self._jobs = {row: job for row, job in self._jobs.items() if row >= rows.start}
        wait([self._jobs[row] for row in rows])

    def _own_size(self, options: ImageOptions, row: int) -> tuple[int, int]:
        if row in self.unreadable:
            return 0, 0
        if row in self._arrays:
            return plane_of(_as_stored(self._arrays[row], FULL_SIZE, options))
        source, position = self._files[options].locate(row)
        return RowReader(source, 0).own_size(position)

    def _stored(self, row: int) -> dict[InputSpec, np.ndarray]:
        decoded = {options: self._decode(row, options) for options in self._files}
        return {spec: shrink(decoded[spec.options], spec.stored_size) for spec in self._specs}

    def _decode(self, row: int, options: ImageOptions) -> np.ndarray:
        largest = max((spec for spec in self._specs if spec.options == options), key=lambda s: s.stored_size)
        try:
            if row in self._arrays and options.downscale:
                return downscaled(_as_stored(self._arrays[row], FULL_SIZE, options), options.downscale)
            if row in self._arrays:
                return _as_stored(self._arrays[row], largest.stored_size, options)
            return self._files[options].read(row, largest.stored_size)
        except Exception as error:  # No one file may cost the whole submission, whatever is wrong with it.
            self.unreadable[row] = error.problem if isinstance(error, FoldwiseError) else repr(error)
            return options.stored.grey(largest.stored_size)


def _as_stored(array: np.ndarray, size: int, options: ImageOptions) -> np.ndarray:
    """As if it had been read from a .npy file."""
    if isinstance(options, HookedImages):
        raise UnreadableImage("this model reads files through task.hooks.pixels, so it needs their paths")
    if options.stored.items > 1 and not options.axes and array.ndim == 4:
        return whole_row(Values(array, AXES), size, options).image
    if options.stored.items > 1 and "item" not in options.axes:
        raise UnreadableImage(f"it has the shape {array.shape}, and not (items, height, width, channels)")
    return whole_row(Values(array), size, options).image

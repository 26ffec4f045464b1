"""Files that hold many rows' images: HDF5 and .npz by key, and tables with a row's pixels in its columns."""

import io
import re
import tempfile
import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from foldwise.config.images import ImageOptions
from foldwise.core.errors import FoldwiseError, InputError, brief, some
from foldwise.core.files import explained_disk_errors
from foldwise.core.plugins import import_extra
from foldwise.data.readers.arrays import chosen_array
from foldwise.data.readers.slices import by_numbers
from foldwise.data.readers.values import UnreadableImage, exactly
from foldwise.data.storage import Root

_NUMBER = re.compile(r"\d+")
_LIKE_AN_ID = re.compile(r".*(id|name)|.*index.*|unnamed: 0", re.IGNORECASE)
_FEWEST_PIXELS = 16
_VALUES_AT_ONCE = 4_000_000
_ENCODED = (b"\xff\xd8\xff", b"\x89PNG")


class Container(ABC):
    """Each entry is handed over as the bytes of a file, so that a Reader decodes it like any other."""

    def __init__(self, root: Root, path: str, id_column: str, options: ImageOptions) -> None:
        self.root, self.path, self._id_column, self._options = root, path, id_column, options
        self._lock = threading.Lock()

    def names(self) -> list[str]:
        with self._explained():
            return self._names

    def check_ids(self, wanted: np.ndarray) -> None:  # noqa: B027
        """Raises InputError if these ids may mean other entries than those of their names."""

    def read(self, index: int) -> bytes:
        with self._lock:
            return self._read(index)

    @property
    @abstractmethod
    def _names(self) -> list[str]: ...

    @abstractmethod
    def _read(self, index: int) -> bytes: ...

    @abstractmethod
    def write_like(self, target: Path, ids: Sequence[str], indices: Sequence[int]) -> None:
        """A container of this kind, which holds those of these entries under new ids."""

    @cached_property
    def _file(self) -> Path:
        """These formats are read out of order, which a zip or a bucket cannot do at any speed."""
        if path := self.root.on_disk(self.path):
            return path
        self._copy = temporary_copy(self.root.chunks(self.path), self.path)
        return Path(self._copy.name)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (FoldwiseError, MemoryError):
            raise
        except Exception as error:
            raise InputError(
                f"{self.root.show(self.path)} cannot be read ({brief(error)}).", "Fetch it again."
            ) from error


class Keyed(Container):
    """HDF5 or .npz, with an array or an encoded picture under each id."""

    @cached_property
    def _entries(self) -> Any:
        if self.path.lower().endswith(".npz"):
            return np.load(self._file)
        return import_extra("h5py", "hdf5", self.root.show(self.path)).File(self._file, locking=False)

    @cached_property
    def _names(self) -> list[str]:
        return list(self._entries)

    def _read(self, index: int) -> bytes:
        try:
            value = np.asarray(self._entries[self._names[index]][()])
        except Exception as error:
            raise UnreadableImage(f"it is corrupt, or not an array ({brief(error)})") from error
        is_encoded = value.ndim == 1 and value.dtype == np.uint8 and value[:4].tobytes().startswith(_ENCODED)
        return value.tobytes() if is_encoded or value.dtype.kind in "SV" else _as_npy(value)

    def write_like(self, target: Path, ids: Sequence[str], indices: Sequence[int]) -> None:
        if self.path.lower().endswith(".npz"):
            np.savez(
                target, **{id_: self._entries[self._names[at]] for id_, at in zip(ids, indices, strict=True)}
            )
            return
        with type(self._entries)(target, "w") as file:
            for id_, index in zip(ids, indices, strict=True):
                file.copy(self._entries[self._names[index]], id_)


class PixelTable(Container):
    """CSV or Parquet, with numbered columns of pixels or one of encoded pictures.

    A table with no id column has its rows numbered from 1.
    """

    @cached_property
    def _parquet(self) -> Any:
        if not self.path.lower().endswith((".parquet", ".pq")):
            return None
        return import_extra("pyarrow.parquet", "parquet", self.root.show(self.path)).ParquetFile(self._file)

    @cached_property
    def _columns(self) -> list[str]:
        return self._parquet.schema_arrow.names if self._parquet else list(pd.read_csv(self._file, nrows=0))

    @cached_property
    def _names(self) -> list[str]:
        if self._id_column in self._columns:
            return self._texts(self._id_column)
        return [str(number + 1) for number in range(len(self._texts(self._columns[0])))]

    def _texts(self, column: str) -> list[str]:
        if self._parquet:
            return list(map(str, self._parquet.read([column])[0].to_pylist()))
        return pd.read_csv(self._file, usecols=[column], dtype=str, na_filter=False)[column].tolist()

    def check_ids(self, wanted: np.ndarray) -> None:
        if self._id_column in self._columns:
            return
        with self._explained():
            others = {name: self._texts(name) for name in self._columns if _LIKE_AN_ID.fullmatch(name)}
        rivals = [name for name, ids in others.items() if ids != self._names and set(wanted) <= set(ids)]
        if rivals or "0" in wanted:
            raise InputError(
                f'{self.root.show(self.path)} has no column "{self._id_column}", and the ids that are asked '
                "for are not its rows' numbers from 1.",
                f'Rename "{rivals[0]}" to that.' if rivals else "Add that column.",
            )

    def _read(self, index: int) -> bytes:
        with self._explained():
            rows = self._rows
        return _as_npy(rows[index]) if isinstance(rows, np.ndarray) else rows.read(index)

    @cached_property
    def _rows(self) -> "np.ndarray | _Spool":
        """A table is read column by column, or from its start, so it is laid out by row on the disk, once."""
        kinds = {field.name: str(field.type) for field in self._parquet.schema_arrow} if self._parquet else {}
        encoded = [name for name, kind in kinds.items() if "binary" in kind and name != self._id_column]
        if not encoded and (columns := pixel_columns(self._columns)):
            shape, dtype = (len(self._names), len(columns)), self._options.stored.dtype
            with explained_disk_errors(Path(tempfile.gettempdir())), tempfile.TemporaryFile() as file:
                # Written out, since a full disk would kill the process at a write through the map.
                file.writelines(bytes(shape[1] * np.dtype(dtype).itemsize) for _ in range(shape[0]))
                file.flush()
                rows = np.memmap(file, dtype, "r+", shape=shape)
            for place, values in self._blocks(columns):
                rows[place] = self._in_type(values)
            return rows
        if not encoded:
            raise InputError(
                f"{self.root.show(self.path)} has no pixels among its columns {some(self._columns)}.",
                "It needs numbered columns, as pixel0 and pixel1, or in Parquet a column of pictures.",
            )
        batches = self._parquet.iter_batches(64, columns=[chosen_array(encoded, self._options)])
        cells = (value for batch in batches for value in batch[0].to_pylist())
        return _Spool((value["bytes"] if isinstance(value, dict) else value) or b"" for value in cells)

    def _blocks(self, columns: list[str]) -> Iterator[tuple[Any, np.ndarray]]:
        if self._parquet:
            step = max(_VALUES_AT_ONCE // len(self._names), 256)
            for start in range(0, len(columns), step):
                table = self._parquet.read(columns[start : start + step])
                yield (
                    np.s_[:, start : start + step],
                    np.column_stack([each.to_numpy() for each in table.columns]),
                )
            return
        with pd.read_csv(
            self._file, usecols=columns, chunksize=_VALUES_AT_ONCE // len(columns) + 1
        ) as chunks:
            for chunk in chunks:
                yield np.s_[chunk.index[0] : chunk.index[-1] + 1], chunk[columns].to_numpy(np.float64)

    def _in_type(self, values: np.ndarray) -> np.ndarray:
        if (cast := exactly(values, dtype := self._options.stored.dtype)) is None:
            raise InputError(
                f"{self.root.show(self.path)} has gaps or values that {dtype} cannot hold.",
                "Set task.images.dtype=float32.",
            )
        return cast

    def write_like(self, target: Path, ids: Sequence[str], indices: Sequence[int]) -> None:
        table = pd.read_parquet(self._file) if self._parquet else pd.read_csv(self._file)
        table = table.iloc[list(indices)]
        table = table.assign(**{self._id_column: ids}) if self._id_column in table else table
        (table.to_parquet if self._parquet else table.to_csv)(target, index=False)


class _Spool:
    """Encoded pictures end to end, in a file that goes with the process."""

    def __init__(self, pictures: Iterator[bytes]) -> None:
        with explained_disk_errors(Path(tempfile.gettempdir())):
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            self._starts = np.cumsum([0, *map(self._file.write, pictures)]).tolist()

    def read(self, index: int) -> bytes:
        self._file.seek(self._starts[index])
        return self._file.read(self._starts[index + 1] - self._starts[index])


def container_for(path: str) -> type[Container] | None:
    if path.lower().endswith((".h5", ".hdf5", ".npz")):
        return Keyed
    return PixelTable if path.lower().endswith((".csv", ".parquet", ".pq")) else None


def pixel_columns(columns: Sequence[str]) -> list[str]:
    """The largest family of numbered columns, such as pixel0 to pixel783 or 1x1 to 28x28, or one a colour."""
    families = defaultdict(list)
    for column in columns:
        families[_NUMBER.sub("0", column)].append(column)
    most = max(map(len, families.values()), default=0)
    largest = [family for family in families.values() if len(family) == most >= _FEWEST_PIXELS]
    if len(largest) == 1:
        return sorted(largest[0], key=by_numbers)  # pandas may have sorted them as text.
    colours = {column for family in largest for column in family}
    return [column for column in columns if column in colours]


def temporary_copy(chunks: Iterator[bytes], name: str) -> IO[bytes]:
    """A file whose name ends as `name` does. It is deleted when it is closed or forgotten."""
    with explained_disk_errors(Path(tempfile.gettempdir())):
        copy = tempfile.NamedTemporaryFile(suffix=f"-{Path(name).name}")  # noqa: SIM115
        copy.writelines(chunks)
        copy.flush()
    return copy


def _as_npy(array: np.ndarray) -> bytes:
    np.save(file := io.BytesIO(), array)
    return file.getvalue()

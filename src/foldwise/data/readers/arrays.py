"""Files of one array each: NumPy, HDF5, Parquet and NIfTI. Their libraries are imported on use."""

import gzip
import io
import zlib
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np

from foldwise.config.images import ImageOptions
from foldwise.core.errors import some
from foldwise.core.plugins import import_extra
from foldwise.data.readers.reader import Reader, check_bytes
from foldwise.data.readers.values import KeyNeeded, UnreadableImage, Values

_NIFTI_HEADER = 348
_NOT_PIXELS = ("time", "index", "__index_level_0__")


class NumPyReader(Reader):
    suffixes = (".npy", ".npz")
    holds_pictures = False

    def recognises(self, data: bytes) -> bool:
        return data.startswith(b"\x93NUMPY") or (data.startswith(b"PK") and b".npy" in data[:300])

    def decode(self, data: bytes, size: int, options: ImageOptions) -> Values:
        file: Any = io.BytesIO(data)
        if data.startswith(b"PK"):
            archive = np.load(file)
            file = archive.zip.open(chosen_array(archive.files, options) + ".npy")
        tools = np.lib.format
        header = (
            tools.read_array_header_1_0 if tools.read_magic(file) == (1, 0) else tools.read_array_header_2_0
        )
        shape, _, dtype = header(file)
        check_bytes(shape, dtype, options)
        file.seek(0)
        return Values(tools.read_array(file, allow_pickle=False))

    def explain(self, error: Exception, data: bytes) -> str:
        if "allow_pickle" in str(error):
            return "it holds pickled Python objects, and not an array of numbers"
        return "the file is truncated" if "EOF" in str(error) else super().explain(error, data)


class Hdf5Reader(Reader):
    suffixes = (".h5", ".hdf5")
    holds_pictures = False

    def libraries(self, name: str | None) -> tuple[str, ...]:
        return ("h5py",)

    def recognises(self, data: bytes) -> bool:
        return data.startswith(b"\x89HDF\r\n")

    def decode(self, data: bytes, size: int, options: ImageOptions) -> Values:
        h5py, names = import_extra("h5py", "hdf5", "An HDF5 file"), list[str]()
        with h5py.File(io.BytesIO(data)) as file:
            file.visit(names.append)
            dataset = file[
                chosen_array([name for name in names if isinstance(file[name], h5py.Dataset)], options)
            ]
            check_bytes(dataset.shape, dataset.dtype, options)
            return Values(np.asarray(dataset[()]))


class ParquetReader(Reader):
    """A table as one image, such as a spectrogram: its rows are y, and its columns of numbers are x."""

    suffixes = (".parquet", ".pq")
    holds_pictures = False

    def recognises(self, data: bytes) -> bool:
        return data.startswith(b"PAR1")

    def decode(self, data: bytes, size: int, options: ImageOptions) -> Values:
        file = import_extra("pyarrow.parquet", "parquet", "A Parquet file").ParquetFile(io.BytesIO(data))
        check_bytes((file.metadata.num_rows, file.metadata.num_columns), np.dtype("f4"), options)
        numbers = file.read(use_threads=False).to_pandas(use_threads=False).select_dtypes("number")
        return Values(numbers.drop(columns=list(_NOT_PIXELS), errors="ignore").to_numpy())


class NiftiReader(Reader):
    """Turned to the nearest standard orientation, as axial slices from the feet up. Time is the channels."""

    suffixes = (".nii", ".nii.gz")
    holds_pictures = False

    def libraries(self, name: str | None) -> tuple[str, ...]:
        return ("nibabel",)

    def recognises(self, data: bytes) -> bool:
        return _nifti_version(data) is not None

    def decode(self, data: bytes, size: int, options: ImageOptions) -> Values:
        nibabel = import_extra("nibabel", "nifti", "A NIfTI file")
        kind = nibabel.Nifti1Image if _nifti_version(data) == 1 else nibabel.Nifti2Image
        stream = gzip.GzipFile(fileobj=io.BytesIO(data)) if data.startswith(b"\x1f\x8b") else io.BytesIO(data)
        image = kind.from_stream(stream)
        check_bytes(image.shape, image.get_data_dtype(), options)
        if len(image.shape) > 2:
            image = nibabel.as_closest_canonical(nibabel.squeeze_image(image))
        array = np.asanyarray(image.dataobj)
        return Values(array, () if options.axes else ("x", "y", "item", "channel")[: array.ndim])


def _nifti_version(data: bytes) -> int | None:
    if data.startswith(b"\x1f\x8b"):
        with suppress(zlib.error):
            data = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(data[:4096], _NIFTI_HEADER)
    return 1 if data[344:348] == b"n+1\0" else 2 if data[4:8] == b"n+2\0" else None


def chosen_array(names: Collection[str], options: ImageOptions) -> str:
    """The name of the array that holds the pixels."""
    if options.array in names:
        return str(options.array)
    if options.array or not names:
        raise UnreadableImage(
            f'it has no array "{options.array or ""}" (task.images.array), only: {some(names)}'
        )
    if len(names) > 1:
        raise KeyNeeded(f"it holds the arrays {some(names)}", "Set task.images.array to one of them.")
    return next(iter(names))

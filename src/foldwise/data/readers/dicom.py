"""DICOM: its pixels, frame by frame, and where each slice lies."""

import io
from collections.abc import Callable, Sequence
from functools import partial
from operator import call
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from foldwise.config.images import ImageOptions
from foldwise.core.errors import FoldwiseError
from foldwise.data.readers import pixels
from foldwise.data.readers.photo import PhotoReader
from foldwise.data.readers.reader import Reader, UnreadableImage, check_pixels
from foldwise.data.readers.slices import Place, in_order, sampled
from foldwise.data.readers.values import AXES, Values

if TYPE_CHECKING:
    from pydicom import Dataset

T = TypeVar("T")
Fetch = Callable[[int], bytes]
"""Gives a file's first bytes, or for -1 all of them."""

_PIXEL_DATA_TAGS = (b"\xe0\x7f\x10\x00", b"\x7f\xe0\x00\x10")
_HEADER_BYTES = 16_384
_NARROW_WINDOW = 64


class DicomReader(Reader):
    suffixes = (".dcm", ".dicom")
    isolated = True  # pydicom holds the GIL, and its codecs can abort on a damaged file.

    def libraries(self, name: str | None) -> tuple[str, ...]:
        return "pydicom", "pylibjpeg", "pylibjpeg-openjpeg", "python-gdcm"

    def recognises(self, data: bytes) -> bool:
        """By its marker or, in old files that have none, by a first tag from the groups that come first."""
        return data[128:132] == b"DICM" or (data[:2] in (b"\x02\x00", b"\x08\x00") and data[3:4] == b"\x00")

    def decode(self, data: bytes, size: int, options: ImageOptions) -> np.ndarray | Values:
        dataset = read_dataset(data)
        if not any(name in dataset for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
            raise UnreadableImage("the DICOM file holds no pixels, or is truncated")
        check_pixels(dataset.Columns, dataset.Rows, options.max_pixels)
        frames = _frames(dataset, options)
        if options.keeps_values or len(frames) > 1:
            read = _own_values if options.keeps_values else partial(_eight_bit, options=options)
            planes = {frame: np.atleast_3d(read(dataset, frame)) for frame in set(frames)}
            return Values(np.stack([planes[frame] for frame in frames]), AXES, are_chosen=True)
        jpeg = _colour_jpeg(dataset)
        return (
            PhotoReader().read(jpeg, size, ImageOptions(max_pixels=options.max_pixels))
            if jpeg
            else _eight_bit(dataset, frames[0], options)
        )

    def explain(self, error: Exception, data: bytes) -> str:
        text = " ".join(str(error).split())
        if "missing dependencies" in text:
            return "its DICOM compression needs a decoder: run `pip install '.[dicom]'` in the checkout"
        if "less than expected" in text:
            return "the file is truncated"
        return f"the DICOM file is corrupt or unsupported ({text[:160]})"


def from_headers(
    find: Callable[["Dataset"], T], files: Sequence[Fetch], isolate: Callable[..., Any] = call
) -> list[T | None]:
    """What `find` gives for each file's header, or None for a file that is damaged or not DICOM."""
    found = isolate(_in_headers, find, list(map(_header_of, files)))
    # The first pixels may be a thumbnail's, in the middle of the header.
    return [
        isolate(_in_headers, find, [fetch(-1)])[0] if each is None else each
        for fetch, each in zip(files, found, strict=True)
    ]


def _header_of(fetch: Fetch) -> bytes:
    """The start of a file if that reaches pixels, or else all of it."""
    start = fetch(_HEADER_BYTES)
    is_enough = len(start) < _HEADER_BYTES or any(tag in start for tag in _PIXEL_DATA_TAGS)
    return start if is_enough else fetch(-1)


def _in_headers(find: Callable[["Dataset"], T], headers: list[bytes]) -> list[T | None]:
    found: list[T | None] = []
    for header in headers:
        try:
            found.append(find(read_dataset(header, stop_before_pixels=True)))
        except FoldwiseError:
            raise
        except Exception:
            found.append(None)
    return found


def has_frames(fetch: Fetch) -> bool:
    """Whether a file is DICOM of several frames."""
    try:
        return (from_headers(_frame_count, [fetch])[0] or 1) > 1
    except FoldwiseError:  # Reading its pixels says what is wrong with it.
        return False


def place_of(dataset: "Dataset") -> Place | None:
    """None for a file that holds no image."""
    return _place(dataset, 0) if "Rows" in dataset else None


def import_pydicom() -> Any:
    try:
        import pydicom
    except ImportError as error:
        raise FoldwiseError("DICOM images need pydicom.", "Run `pip install pydicom`.") from error
    return pydicom


def read_dataset(data: bytes, **options: Any) -> "Dataset":
    pydicom = import_pydicom()
    dataset = pydicom.dcmread(io.BytesIO(data), force=True, **options)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit, _ = dataset.original_encoding
        syntax = pydicom.uid.ImplicitVRLittleEndian if implicit else pydicom.uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def _frame_count(dataset: "Dataset") -> int:
    return int(dataset.get("NumberOfFrames") or 1)


def _frames(dataset: "Dataset", options: ImageOptions) -> list[int]:
    """Which to take: `options.items` of them by their position, or else the middle one."""
    count = _frame_count(dataset)
    if not options.items or count == 1:
        return [count // 2]
    places = [_place(dataset, frame)._replace(number=frame) for frame in range(count)]
    order, thickness = in_order(places, [""] * count)
    return order[sampled(thickness, options.items, options.middle)].tolist()


def _place(dataset: "Dataset", frame: int) -> Place:
    position = _values(dataset, frame, "ImagePositionPatient", "PlanePositionSequence")
    sides = _values(dataset, frame, "ImageOrientationPatient", "PlaneOrientationSequence")
    number = dataset.get("InstanceNumber")
    return Place(
        series=str(dataset.get("SeriesInstanceUID", "")),
        number=None if number in (None, "") else int(number),
        position=tuple(map(float, position)) if len(position) == 3 else None,
        normal=tuple(np.cross(*np.array(sides, float).reshape(2, 3))) if len(sides) == 6 else None,
    )


def _colour_jpeg(dataset: "Dataset") -> bytes | None:
    """An ordinary photo in a DICOM wrapper, which scaled decoding reads several times as fast."""
    pydicom = import_pydicom()
    baseline = dataset.file_meta.TransferSyntaxUID == pydicom.uid.JPEGBaseline8Bit
    if baseline and dataset.PhotometricInterpretation.startswith("YBR_FULL") and _frame_count(dataset) == 1:
        return pydicom.encaps.get_frame(dataset.PixelData, 0, number_of_frames=1)
    return None


def _own_values(dataset: "Dataset", frame: int) -> np.ndarray:
    stored = import_pydicom().pixels.pixel_array(dataset, index=frame)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return _from_palette(dataset, stored)
    if stored.ndim == 3:
        return stored
    if dataset.PhotometricInterpretation == "MONOCHROME1":  # Or one scanner's images would be negatives.
        top = 0 if dataset.PixelRepresentation else 2**dataset.BitsStored
        stored = (top - 1 - stored.astype(np.int64)).astype(stored.dtype)
    return _rescaled(dataset, frame, stored)


def _eight_bit(dataset: "Dataset", frame: int, options: ImageOptions) -> np.ndarray:
    stored = import_pydicom().pixels.pixel_array(dataset, index=frame)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return _from_palette(dataset, stored)
    if stored.ndim == 3:
        if options.windows and dataset.BitsStored > 8:
            return pixels.windowed(stored, options.windows)
        return _as_bytes(stored, dataset.BitsStored)
    grey = _grey(dataset, frame, stored, options)
    return 255 - grey if dataset.PhotometricInterpretation == "MONOCHROME1" else grey


def _from_palette(dataset: "Dataset", stored: np.ndarray) -> np.ndarray:
    if not dataset.file_meta.TransferSyntaxUID.is_little_endian:
        # pydicom takes every table as little-endian.
        for colour in ("Red", "Green", "Blue"):
            if (name := f"{colour}PaletteColorLookupTableData") in dataset:
                dataset[name].value = np.frombuffer(dataset[name].value, ">u2").astype("<u2").tobytes()
    look_up = import_pydicom().pixels.apply_color_lut
    # Files disagree with their own descriptors, both ways, about 8-bit colours in 16-bit entries.
    is_deep = look_up(np.arange(1 << 16), dataset)[..., :3].max() > 255
    return _as_bytes(look_up(stored, dataset)[..., :3], 16 if is_deep else 8)


def _as_bytes(values: np.ndarray, bits: int) -> np.ndarray:
    """The whole range of `bits` becomes 0 to 255."""
    if bits < 8:
        return pixels.windowed(values, [pixels.between(0, 2**bits - 1)])
    return (values >> bits - 8).astype(np.uint8)


def _grey(dataset: "Dataset", frame: int, stored: np.ndarray, options: ImageOptions) -> np.ndarray:
    values = _rescaled(dataset, frame, stored)
    if options.windows:
        return pixels.windowed(values, options.windows)
    if (shown := _in_own_window(dataset, frame, values)) is not None:
        return shown
    if dataset.get("VOILUTSequence"):
        bits = dataset.VOILUTSequence[0].LUTDescriptor[2]
        return _as_bytes(import_pydicom().pixels.apply_voi(values.astype(np.int32), dataset), bits)
    if stored.dtype == np.uint8:
        return _as_bytes(stored, dataset.BitsStored)
    padding = dataset.get("PixelPaddingValue", -2000 if dataset.get("Modality") == "CT" else None)
    return pixels.windowed(values, [pixels.extent(values[stored != padding])])


def _rescaled(dataset: "Dataset", frame: int, stored: np.ndarray) -> np.ndarray:
    """In the modality's own units: Hounsfield units for CT."""
    if dataset.get("ModalityLUTSequence"):
        return import_pydicom().pixels.apply_modality_lut(stored, dataset)
    slope = _number(dataset, frame, "RescaleSlope", "PixelValueTransformationSequence") or 1.0
    intercept = _number(dataset, frame, "RescaleIntercept", "PixelValueTransformationSequence") or 0.0
    if intercept > -100 and _has_wrapped_air(dataset, stored):
        return (stored.astype(np.float32) + 1000) % 4096 - 1000
    return stored.astype(np.float32) * slope + intercept


def _has_wrapped_air(dataset: "Dataset", stored: np.ndarray) -> bool:
    """Some of RSNA's slices hold signed values in 12 bits marked unsigned, so that air reads as metal."""
    if dataset.get("Modality") != "CT" or dataset.get("BitsStored") != 12 or stored.dtype.kind != "u":
        return False
    return all(np.median(edge) > 3000 for edge in (stored[0], stored[:, 0], stored[:, -1]))


def _in_own_window(dataset: "Dataset", frame: int, values: np.ndarray) -> np.ndarray | None:
    """Through the header's first window, by the functions of DICOM PS3.3 C.11.2.1."""
    group = "FrameVOILUTSequence"
    centre, width = (
        _number(dataset, frame, "WindowCenter", group),
        _number(dataset, frame, "WindowWidth", group),
    )
    if centre is None or not width or width < 0:
        return None
    function = str(_value(dataset, frame, "VOILUTFunction", group) or "LINEAR").upper()
    if function == "SIGMOID":
        return pixels.windowed(np.tanh(2 * (values - centre) / width), [pixels.between(-1, 1)])
    if function == "LINEAR" and 1 <= width < _NARROW_WINDOW:
        # This function ends one value early, which shows only in a narrow window.
        centre, width = centre - 0.5, (width - 1) or 0.5
    return pixels.windowed(values, [(centre, width)])


def _number(dataset: "Dataset", frame: int, name: str, group: str) -> float | None:
    value = _value(dataset, frame, name, group)
    return None if value is None else float(value)


def _value(dataset: "Dataset", frame: int, name: str, group: str) -> Any:
    return next(iter(_values(dataset, frame, name, group)), None)


def _values(dataset: "Dataset", frame: int, name: str, group: str) -> list[Any]:
    """A tag's values. Enhanced DICOM keeps it in the sequence `group`, of each frame or of all."""
    own = (dataset.get("PerFrameFunctionalGroupsSequence") or [])[frame : frame + 1]
    for groups in (*(dataset.get("SharedFunctionalGroupsSequence") or ()), *own):
        if name not in dataset and groups.get(group):
            dataset = groups[group][0]
    if name not in dataset or dataset[name].is_empty:
        return []
    return list(dataset[name].value) if dataset[name].VM > 1 else [dataset[name].value]

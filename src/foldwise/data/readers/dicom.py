"""DICOM: its pixels, and one header tag for every image of a folder, such as the patient."""

import io
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from foldwise.config.images import ImageOptions
from foldwise.core import console
from foldwise.core.errors import FoldwiseError, InputError, suggest
from foldwise.core.records import Record, key_of
from foldwise.data.readers import pixels
from foldwise.data.readers.files import ImageFolder, Source
from foldwise.data.readers.photo import PhotoReader
from foldwise.data.readers.reader import Reader, UnreadableImage, check_pixels
from foldwise.data.readers.workers import DecodePool

if TYPE_CHECKING:
    from pydicom import Dataset

_PIXEL_DATA_TAGS = (b"\xe0\x7f\x10\x00", b"\x7f\xe0\x00\x10")
_HEADER_BYTES = 16_384
_ROWS_A_JOB = 16
_NARROW_WINDOW = 64


class DicomReader(Reader):
    suffixes = (".dcm", ".dicom")
    isolated = True  # pydicom holds the GIL, and its codecs can abort on a damaged file.

    def recognises(self, data: bytes) -> bool:
        """By its marker or, in old files that have none, by a first tag from the groups that come first."""
        return data[128:132] == b"DICM" or (data[:2] in (b"\x02\x00", b"\x08\x00") and data[3:4] == b"\x00")

    def decode(self, data: bytes, size: int, options: ImageOptions) -> np.ndarray:
        dataset = _read(data)
        if not any(name in dataset for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
            raise UnreadableImage("the DICOM file holds no pixels, or is truncated")
        check_pixels(dataset.Columns, dataset.Rows, options.max_pixels)
        jpeg = _colour_jpeg(dataset)
        return PhotoReader().read(jpeg, size, options) if jpeg else _eight_bit(dataset, options)

    def explain(self, error: Exception, data: bytes) -> str:
        text = " ".join(str(error).split())
        if "missing dependencies" in text:
            return "its DICOM compression needs a decoder: run `pip install '.[dicom]'` in the checkout"
        if "less than expected" in text:
            return "the file is truncated"
        return f"the DICOM file is corrupt or unsupported ({text[:160]})"


class TagValues(Record):
    values: list[str]


def dicom_tag(folder: ImageFolder, tag: str, cache: Path) -> np.ndarray:
    """Text for each of the folder's ids, which is empty where the file or its tag is missing."""
    number = _tag_number(tag)
    source = Source(folder, cache)
    if len(folder.ids) and (source.sizes < 0).all():
        raise source.nothing_found(f"The DICOM tag {tag} needs the images")
    path = cache / f"tag-{key_of(number, source.stamps)}.json"
    record = TagValues.find(path) or TagValues(values=_read_all(source, number, tag))
    if record.values and not any(record.values):
        raise InputError(
            f"No image in {source.place}/ has a value for the DICOM tag {tag}.",
            "Check that they are DICOM files, and name a tag that they hold.",
        )
    if not path.exists():
        record.save(path)
    return np.array(record.values, dtype=object)


def _read_all(source: Source, number: int, tag: str) -> list[str]:
    rows = range(len(source.sizes))
    values = []
    with (
        DecodePool(remote=source.is_remote) as workers,
        console.progress(f"Reading {tag}", len(rows)) as advance,
    ):

        def read_some(start: int) -> list[str]:
            headers = [_header(source, row) for row in rows[start : start + _ROWS_A_JOB]]
            return workers.isolate(_read_tags, headers, number)

        for value in chain.from_iterable(workers.map(read_some, rows[::_ROWS_A_JOB])):
            values.append(value)
            advance(1)
    return values


def _header(source: Source, row: int) -> bytes:
    """The start of the file if that reaches its pixels, or else all of it."""
    try:
        start = source.fetch(row, _HEADER_BYTES)
        is_enough = len(start) < _HEADER_BYTES or any(tag in start for tag in _PIXEL_DATA_TAGS)
        return start if is_enough else source.fetch(row)
    except UnreadableImage:
        return b""


def _tag_number(tag: str) -> int:
    """Of a keyword such as PatientID, or of a number written as (0010,0020)."""
    pydicom = _pydicom()
    keywords = {name.lower(): number for name, number in pydicom.datadict.keyword_dict.items() if name}
    try:
        return keywords.get(tag.lower()) or int(tag.strip("()").replace(",", "").replace(" ", ""), 16)
    except ValueError:
        remedy = suggest(tag, pydicom.datadict.keyword_dict)
        raise InputError(f'There is no DICOM tag called "{tag}".', remedy) from None


def _read_tags(headers: list[bytes], number: int) -> list[str]:
    """The tag's value in each as text, which is empty if the file lacks the tag or cannot be read."""
    texts = []
    for header in headers:
        try:
            value = _read(header, stop_before_pixels=True, specific_tags=[number])[number].value
        except Exception:  # Packing is what reports a damaged file, with all the others.
            value = None
        text = value.decode("latin-1") if isinstance(value, bytes) else "" if value is None else str(value)
        texts.append(text.strip())
    return texts


def _pydicom() -> Any:
    try:
        import pydicom
    except ImportError as error:
        raise FoldwiseError("DICOM images need pydicom.", "Run `pip install pydicom`.") from error
    return pydicom


def _read(data: bytes, **options: Any) -> "Dataset":
    pydicom = _pydicom()
    dataset = pydicom.dcmread(io.BytesIO(data), force=True, **options)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit, _ = dataset.original_encoding
        syntax = pydicom.uid.ImplicitVRLittleEndian if implicit else pydicom.uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def _frame_count(dataset: "Dataset") -> int:
    return int(dataset.get("NumberOfFrames") or 1)


def _colour_jpeg(dataset: "Dataset") -> bytes | None:
    """An ordinary photo in a DICOM wrapper, which scaled decoding reads several times as fast."""
    pydicom = _pydicom()
    baseline = dataset.file_meta.TransferSyntaxUID == pydicom.uid.JPEGBaseline8Bit
    if baseline and dataset.PhotometricInterpretation.startswith("YBR_FULL") and _frame_count(dataset) == 1:
        return pydicom.encaps.get_frame(dataset.PixelData, 0, number_of_frames=1)
    return None


def _eight_bit(dataset: "Dataset", options: ImageOptions) -> np.ndarray:
    stored = _pydicom().pixels.pixel_array(dataset, index=_frame_count(dataset) // 2)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return _from_palette(dataset, stored)
    if stored.ndim == 3:
        if options.windows and dataset.BitsStored > 8:
            return pixels.windowed(stored, options.windows)
        return _as_bytes(stored, dataset.BitsStored)
    grey = _grey(dataset, stored, options)
    return 255 - grey if dataset.PhotometricInterpretation == "MONOCHROME1" else grey


def _from_palette(dataset: "Dataset", stored: np.ndarray) -> np.ndarray:
    if not dataset.file_meta.TransferSyntaxUID.is_little_endian:
        # pydicom takes every table as little-endian.
        for colour in ("Red", "Green", "Blue"):
            if (name := f"{colour}PaletteColorLookupTableData") in dataset:
                dataset[name].value = np.frombuffer(dataset[name].value, ">u2").astype("<u2").tobytes()
    look_up = _pydicom().pixels.apply_color_lut
    # Files disagree with their own descriptors, both ways, about 8-bit colours in 16-bit entries.
    is_deep = look_up(np.arange(1 << 16), dataset)[..., :3].max() > 255
    return _as_bytes(look_up(stored, dataset)[..., :3], 16 if is_deep else 8)


def _as_bytes(values: np.ndarray, bits: int) -> np.ndarray:
    """The whole range of `bits` becomes 0 to 255."""
    if bits < 8:
        return pixels.windowed(values, [pixels.between(0, 2**bits - 1)])
    return (values >> bits - 8).astype(np.uint8)


def _grey(dataset: "Dataset", stored: np.ndarray, options: ImageOptions) -> np.ndarray:
    values = _rescaled(dataset, stored)
    if options.windows:
        return pixels.windowed(values, options.windows)
    if (shown := _in_own_window(dataset, values)) is not None:
        return shown
    if dataset.get("VOILUTSequence"):
        bits = dataset.VOILUTSequence[0].LUTDescriptor[2]
        return _as_bytes(_pydicom().pixels.apply_voi(values.astype(np.int32), dataset), bits)
    if stored.dtype == np.uint8:
        return _as_bytes(stored, dataset.BitsStored)
    padding = dataset.get("PixelPaddingValue", -2000 if dataset.get("Modality") == "CT" else None)
    return pixels.windowed(values, [pixels.extent(values[stored != padding])])


def _rescaled(dataset: "Dataset", stored: np.ndarray) -> np.ndarray:
    """In the modality's own units: Hounsfield units for CT."""
    if dataset.get("ModalityLUTSequence"):
        return _pydicom().pixels.apply_modality_lut(stored, dataset)
    slope = _number(dataset, "RescaleSlope", "PixelValueTransformationSequence") or 1.0
    intercept = _number(dataset, "RescaleIntercept", "PixelValueTransformationSequence") or 0.0
    if intercept > -100 and _has_wrapped_air(dataset, stored):
        return (stored.astype(np.float32) + 1000) % 4096 - 1000
    return stored.astype(np.float32) * slope + intercept


def _has_wrapped_air(dataset: "Dataset", stored: np.ndarray) -> bool:
    """Some of RSNA's slices hold signed values in 12 bits marked unsigned, so that air reads as metal."""
    if dataset.get("Modality") != "CT" or dataset.get("BitsStored") != 12 or stored.dtype.kind != "u":
        return False
    return all(np.median(edge) > 3000 for edge in (stored[0], stored[:, 0], stored[:, -1]))


def _in_own_window(dataset: "Dataset", values: np.ndarray) -> np.ndarray | None:
    """Through the header's first window, by the functions of DICOM PS3.3 C.11.2.1."""
    group = "FrameVOILUTSequence"
    centre, width = _number(dataset, "WindowCenter", group), _number(dataset, "WindowWidth", group)
    if centre is None or not width or width < 0:
        return None
    function = str(_value(dataset, "VOILUTFunction", group) or "LINEAR").upper()
    if function == "SIGMOID":
        return pixels.windowed(np.tanh(2 * (values - centre) / width), [pixels.between(-1, 1)])
    if function == "LINEAR" and 1 <= width < _NARROW_WINDOW:
        # This function ends one value early, which shows only in a narrow window.
        centre, width = centre - 0.5, (width - 1) or 0.5
    return pixels.windowed(values, [(centre, width)])


def _number(dataset: "Dataset", name: str, group: str) -> float | None:
    value = _value(dataset, name, group)
    return None if value is None else float(value)


def _value(dataset: "Dataset", name: str, group: str) -> Any:
    """A tag's first value. Enhanced DICOM keeps it in the sequence `group`, of each frame or of all."""
    middle = _frame_count(dataset) // 2
    own = (dataset.get("PerFrameFunctionalGroupsSequence") or [])[middle : middle + 1]
    for groups in (*(dataset.get("SharedFunctionalGroupsSequence") or ()), *own):
        if name not in dataset and groups.get(group):
            dataset = groups[group][0]
    if name not in dataset or dataset[name].is_empty:
        return None
    return dataset[name][0] if dataset[name].VM > 1 else dataset[name].value

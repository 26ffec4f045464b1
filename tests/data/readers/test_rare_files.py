"""Sound files of rare kinds, and files that would drop out or exhaust the memory unseen."""

import gzip
import io
import os
import unicodedata
import warnings
import zipfile
import zlib
from pathlib import Path

import cv2
import numpy as np
import pydicom
import pytest
from pictures import decode, dicom, encoded, error, image_files, picture, tfrecord, write_files
from pydicom import pixels as tools
from tabletop import load

from foldwise import InputError
from foldwise.config.images import ImageOptions
from foldwise.data.readers import UnreadableImage
from foldwise.data.readers.matching import match

PNG = encoded(picture())
RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)
DEEP = picture().astype(np.uint16) * 16
A, B = (tfrecord([{"id": name, "image": PNG}]) for name in (b"a", b"b"))
SAMPLES = Path(pydicom.__file__).parent / "data/test_files"


def read(data, **options):
    return decode(data, 9999, ImageOptions(**options))


def rewritten(data, syntax=pydicom.uid.ExplicitVRLittleEndian, **tags):
    dataset = pydicom.Dataset(pydicom.dcmread(io.BytesIO(data)))
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    list(dataset)  # Elements are converted when they are first read.
    dataset.update(tags)
    pydicom.dcmwrite(buffer := io.BytesIO(), dataset, enforce_file_format=True)
    return buffer.getvalue()


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(("said", "shift"), [(16, 8), (16, 0), (8, 8), (8, 0)])
def test_a_palette_in_either_byte_order(order, said, shift):
    table = (np.arange(256) << shift).astype(f"{order}u2").tobytes()
    parts = {"Descriptor": [256, 0, said], "Data": table}
    tags = {f"{c}PaletteColorLookupTable{k}": v for c in ("Red", "Green", "Blue") for k, v in parts.items()}
    syntax = pydicom.uid.ExplicitVRBigEndian if order == ">" else pydicom.uid.ExplicitVRLittleEndian
    assert error(read(rewritten(dicom(RAMP, "PALETTE COLOR"), syntax, **tags))[..., 1], RAMP) == 0


def test_fewer_than_eight_bits_reach_white():
    data = rewritten(dicom(RAMP), BitsAllocated=1, BitsStored=1, HighBit=0, PixelData=b"\x0f" * 32)
    assert read(data)[0, :8, 0].tolist() == [255] * 4 + [0] * 4
    assert error(read(dicom(RAMP % 16, bits=4))[..., 0], RAMP % 16 * 17) == 0
    assert error(read(dicom(np.dstack([RAMP % 16] * 3), "RGB", bits=4))[..., 0], RAMP % 16 * 17) == 0


@pytest.mark.parametrize("function", ["SIGMOID", "LINEAR", "LINEAR_EXACT"])
@pytest.mark.parametrize("width", [1, 2, 20, 1000])
def test_a_window_follows_the_header_s_function(function, width):
    values = np.arange(4096, dtype=np.uint16).reshape(64, 64)
    data = dicom(values, bits=12, WindowCenter=2048, WindowWidth=width, VOILUTFunction=function)
    wanted = tools.apply_voi_lut(values, pydicom.dcmread(io.BytesIO(data))) / 4095 * 255
    assert np.abs(read(data)[..., 0] - wanted).max() < 1


def shown_by_pydicom(path):
    dataset = pydicom.dcmread(path, force=True)
    frames = int(dataset.get("NumberOfFrames") or 1)
    values = dataset.pixel_array[frames // 2] if frames > 1 else dataset.pixel_array
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return tools.apply_color_lut(values, dataset) / 257
    if values.ndim == 3:
        return values / (2**dataset.BitsStored - 1) * 255
    shown = tools.apply_voi_lut(tools.apply_modality_lut(values, dataset), dataset).astype(float)
    if "WindowCenter" in dataset:
        low, high = tools.apply_voi_lut(np.array([-1e9, 1e9]), dataset)
    elif dataset.BitsAllocated <= 8:
        low, high = 0, 2**dataset.BitsStored - 1
    else:
        padding = dataset.get("PixelPaddingValue", -2000 if dataset.get("Modality") == "CT" else None)
        low, high = shown[values != padding].min(), shown.max()
    grey = np.clip((shown - low) / ((high - low) or 1), 0, 1) * 255
    return np.dstack([255 - grey if dataset.PhotometricInterpretation == "MONOCHROME1" else grey] * 3)


def test_every_sample_that_pydicom_shows_looks_the_same():
    gaps = {}
    with warnings.catch_warnings(action="ignore"):
        for path in filter(Path.is_file, sorted(SAMPLES.rglob("*"))):
            try:
                wanted = shown_by_pydicom(path)
            except Exception:
                continue
            gaps[path.name] = np.abs(read(path.read_bytes()) - wanted).max()
    assert len(gaps) > 60
    assert {name: gap for name, gap in gaps.items() if gap > 3} == {}


@pytest.mark.parametrize("kind", [".png", ".tif", ".ppm", "dicom"])
def test_deep_colour_takes_windows(kind):
    data = dicom(DEEP, "RGB") if kind == "dicom" else cv2.imencode(kind, DEEP[..., ::-1])[1].tobytes()
    assert error(read(data, windows=[2040, 4080]), picture()) == 0
    three = read(data, windows=[[2040, 4080], [-9, 1], [9999, 1]])
    assert error(three, picture() * [1, 0, 0] + [0, 255, 0]) == 0


def test_deep_colour_keeps_its_transparency_and_plain_colour_ignores_windows():
    clear = cv2.imencode(".png", np.dstack([DEEP, np.zeros_like(DEEP[..., 0])]))[1].tobytes()
    assert read(clear, windows=[2040, 4080]).min() == 255
    assert error(read(PNG, windows=[2040, 4080]), picture()) == 0


def test_a_png_with_a_large_profile():
    assert error(read(encoded(picture(), icc_profile=bytes(1_500_000))), picture()) == 0


def of_length(length):
    overhead = len(tfrecord([{"id": b"a", "image": bytes(length)}])) - 16 - length
    record = tfrecord([{"id": b"a", "image": PNG.ljust(length - overhead, b"\0")}])
    assert len(record) == length + 16
    return record


@pytest.mark.parametrize(
    "data",
    [
        zlib.compress(A + B),
        gzip.compress(A) + gzip.compress(B) + bytes(9),
        gzip.compress(of_length(9_000_000) + B),
        of_length(0x088B1F) + B,
        of_length(0x9C78) + B,
        A + tfrecord([{"id": b"b", "image": PNG}], checksums=False),
    ],
    ids=["zlib", "joined", "long", "like gzip", "like zlib", "no checksums"],
)
def test_kinds_of_tfrecord(tmp_path, capsys, data):
    files = image_files(write_files(tmp_path, {"a.tfrec": data}), ["a", "b"])
    assert [error(files.read(row, 64), picture()) for row in (0, 1)] == [0, 0]
    assert capsys.readouterr().out == ""


def test_a_record_with_a_wrong_checksum_is_refused_alone(tmp_path):
    data = bytearray(A + B)
    data[300] ^= 4
    files = image_files(write_files(tmp_path, {"a.tfrec": data}), ["a", "b"])
    with pytest.raises(UnreadableImage, match=r'"a" in .*a\.tfrec: its record has a wrong checksum'):
        files.read(0, 64)
    assert error(files.read(1, 64), picture()) == 0


def test_a_gzip_stream_that_is_cut_between_records_is_named(tmp_path, capsys):
    image_files(write_files(tmp_path, {"a.tfrec": gzip.compress(A)[:-8]}), ["a"])
    assert "cut short" in capsys.readouterr().out


def test_files_of_8_gb_are_refused_unread(tmp_path):
    os.truncate(write_files(tmp_path, {"a.png": PNG, "train.csv": b""}) / "a.png", 8 << 30)
    with pytest.raises(UnreadableImage, match=r"a\.png: it has 8\.6 GB, and a file of over 1\.0 GB"):
        image_files(tmp_path, ["a"]).read(0, 64)
    os.truncate(tmp_path / "train.csv", 8 << 30)
    with pytest.raises(InputError, match=r"train\.csv has 8\.6 GB"):
        load(tmp_path, {})


CLASSES = {f"train/{name}/{name}{number}.png": PNG for name in "ab" for number in range(2)}


def test_broken_links_stay_rows_and_are_named(tmp_path):
    for name in ("train/c/0.png", "test/x.png"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).symlink_to("/unmounted/0.png")
    competition = load(tmp_path, CLASSES)
    assert (competition.task.outputs, len(competition.ids)) == (("a", "b", "c"), 6)
    with pytest.raises(UnreadableImage, match=r"x\.png is a link to /unmounted/0\.png, which does not exist"):
        image_files(tmp_path, ["x"], "test").read(0, 64)


def test_a_broken_link_to_a_folder_is_named(tmp_path, capsys):
    (tmp_path / "test").symlink_to("/unmounted/test")
    load(tmp_path, CLASSES)
    assert "test is a link to /unmounted/test" in capsys.readouterr().out
    with pytest.raises(InputError, match="test is a link to /unmounted/test"):
        load(tmp_path, {}, test_images="test")
    (tmp_path / "train/c").symlink_to("/unmounted/c")
    with pytest.raises(InputError, match="train/c is a link to /unmounted/c"):
        load(tmp_path, {})


def test_files_that_class_folders_leave_out_are_named(tmp_path, capsys):
    load(tmp_path, CLASSES | {"train/a/9.heic": b"", "train/stray.png": PNG, "train/a/Thumbs.db": b""})
    said = capsys.readouterr().out
    assert ("a/9.heic" in said, "stray.png" in said, "Thumbs" in said) == (True, True, False)


@pytest.mark.parametrize("name", ["he\u0302tre", os.fsdecode(b"h\xeatre")], ids=["macOS", "Windows"])
def test_a_name_in_another_form_is_found(tmp_path, name):
    files = {"train.csv": "id,label / hêtre1,a / hêtre2,b"} | {f"pics/{name}{n}.png": PNG for n in (1, 2)}
    folder = load(tmp_path / "table", files).folders[0]
    assert error(image_files(folder.root, folder.ids, folder.path).read(1, 64), picture()) == 0
    competition = load(tmp_path / "folders", CLASSES | {f"train/{name}/{name}.png": PNG})
    assert competition.task.outputs == ("a", "b", "hêtre")
    assert (image_files(tmp_path / "folders", competition.ids, "train").sizes > 0).all()


def test_the_exact_form_of_an_accent_wins():
    forms = [unicodedata.normalize(form, "é") for form in ("NFC", "NFD")]
    assert match(forms, [f"{form}.png" for form in forms], "")[0] == [f"{form}.png" for form in forms]


def test_a_name_in_an_unknown_encoding_is_pointed_at(tmp_path):
    files = image_files(write_files(tmp_path, {os.fsdecode("猫.png".encode("cp932")): PNG}), ["猫"])
    with pytest.raises(UnreadableImage, match="is not UTF-8"):
        files.read(0, 64)


def test_a_zip_with_unmarked_utf8_names(tmp_path):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("hXXtre.png", PNG)
    write_files(tmp_path, {"a.zip": buffer.getvalue().replace(b"hXXtre", "hêtre".encode())})
    assert error(image_files(tmp_path, ["hêtre"], "a.zip").read(0, 64), picture()) == 0

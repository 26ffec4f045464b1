import io
import os

import numpy as np
import psutil
import pydicom
import pytest
from pictures import decode, dicom, error, image_files, image_folder, picture, write_files
from PIL import Image
from pydicom.data import get_testdata_file

from foldwise import InputError
from foldwise.config.images import ImageOptions
from foldwise.data.readers import UnreadableImage, shrink
from foldwise.data.readers.dicom_tags import dicom_tag
from foldwise.data.readers.workers import DecodePool

HOUNSFIELD = np.array([[-1000, 0, 20, 80, 180, 1000]] * 4)
BRAIN = [0, 0, 64, 255, 255, 255]
RSNA_WINDOWS = [[40, 80], [80, 200], [40, 380]]


def read(data, size=512, **options):
    return decode(data, size, ImageOptions(**options))


def sample(name):
    """One of the files that come inside pydicom."""
    with open(get_testdata_file(name, download=False), "rb") as file:  # noqa: PTH123
        return file.read()


@pytest.mark.parametrize(
    "data",
    [
        dicom(HOUNSFIELD.astype(np.int16)),
        dicom(HOUNSFIELD.astype(np.int16), bits=12, compression="RLELossless"),
        dicom((HOUNSFIELD + 1024).astype(np.uint16), RescaleIntercept=-1024, RescaleSlope=1),
        dicom((HOUNSFIELD * 2 + 2000).astype(np.uint16), RescaleIntercept=-1000, RescaleSlope=0.5),
    ],
    ids=["signed", "compressed", "intercept", "slope"],
)
def test_windows_become_channels_after_the_rescale(data):
    channels = read(data, windows=RSNA_WINDOWS)[0].T.tolist()
    assert channels == [BRAIN, [0, 26, 51, 128, 255, 255], [0, 101, 114, 154, 221, 255]]


def test_the_first_window_of_the_header_is_the_default_and_monochrome1_is_inverted():
    tags = {"WindowCenter": [40, 600], "WindowWidth": [80, 2800]}
    assert read(dicom(HOUNSFIELD.astype(np.int16), **tags))[0, :, 1].tolist() == BRAIN
    assert (255 - read(dicom(HOUNSFIELD.astype(np.int16), "MONOCHROME1", **tags))[0, :, 1]).tolist() == BRAIN


def test_with_no_window_the_padding_does_not_take_the_range():
    assert read(dicom(np.array([[-2000, 0, 20, 100]], np.int16), Modality="CT"))[0, :, 0].tolist() == [
        0,
        0,
        51,
        255,
    ]
    assert read(dicom(np.full((2, 2), -2000, np.int16), Modality="CT")).max() == 0


def test_slices_with_the_wrong_intercept_are_put_right():
    head = np.pad(HOUNSFIELD, 1, constant_values=-1000)
    data = dicom((head % 4096).astype(np.uint16), bits=12, Modality="CT", RescaleIntercept=0, RescaleSlope=1)
    assert read(data, windows=[40, 80])[1, 1:-1, 0].tolist() == BRAIN


@pytest.mark.parametrize("syntax", ["implicit", "bigendian", "RLE", "jp2klossless", "jpeg_ls_lossless"])
def test_lossless_transfer_syntaxes_agree(syntax):
    if "jpeg_ls" in syntax:
        pytest.importorskip("gdcm")
    assert error(read(sample(f"MR_small_{syntax}.dcm")), read(sample("MR_small.dcm"))) == 0


@pytest.mark.parametrize("name", ["rle_16bit", "rle_32bit", "jpeg_dcmtk", "dcmtk_+eb+cr", "jpeg_gdcm"])
def test_colour_transfer_syntaxes_agree(name):
    if "gdcm" in name:
        pytest.importorskip("gdcm")
    assert error(read(sample(f"SC_rgb_{name}.dcm")), read(sample("SC_rgb_rle.dcm"))) < 3


def test_colour_palette_and_several_frames():
    assert error(read(dicom(picture(), "RGB")), picture()) == 0
    assert error(read(dicom(np.stack([picture(seed) for seed in range(3)]), "RGB")), picture(1)) == 0
    dataset = pydicom.dcmread(io.BytesIO(data := sample("examples_palette.dcm")))
    assert error(read(data, 1000), pydicom.pixels.apply_color_lut(dataset.pixel_array, dataset) >> 8) == 0


def test_a_file_with_no_preamble():
    data = dicom(HOUNSFIELD.astype(np.int16))
    assert error(read(data[132:]), read(data)) == 0


def test_bad_files_are_refused():
    data = dicom(np.zeros((40, 40), np.int16))
    for end in (140, 300, len(data) - 100):
        with pytest.raises(UnreadableImage, match=r"truncated|corrupt"):
            read(data[:end])
    with pytest.raises(UnreadableImage, match="max_pixels"):
        read(data, max_pixels=1599)


def test_tags_come_from_headers_and_follow_the_files(tmp_path):
    pixels = np.zeros((128, 128), np.int16)
    files = {f"{n}.dcm": dicom(pixels, PatientID=f"00{n // 2}") for n in range(20)}
    files["1.dcm"] = files["1.dcm"][:-20_000]
    files["2.dcm"] = dicom(pixels, PatientID="001", LongCodeValue="x" * 20_000)
    files["3.dcm"] = b"rubbish"
    folder = image_folder(write_files(tmp_path / "ct", files), map(str, range(21)))
    expected = ["000", "000", "001", "", *(f"00{n // 2}" for n in range(4, 20)), ""]
    assert dicom_tag(folder, "PatientID", tmp_path).tolist() == expected
    assert dicom_tag(folder, "(0010,0020)", tmp_path).tolist() == expected
    write_files(tmp_path / "ct", {"0.dcm": dicom(pixels, PatientID="other")})
    assert dicom_tag(folder, "patientid", tmp_path)[0] == "other"
    with pytest.raises(InputError, match='Did you mean "PatientID"'):
        dicom_tag(folder, "Patient_ID", tmp_path)
    with pytest.raises(InputError, match=r"No image .* has a value"):
        dicom_tag(folder, "StudyID", tmp_path)


def test_a_decoder_that_crashes_costs_one_image_and_leaves_no_process():
    before = psutil.Process().children()
    with DecodePool() as workers:
        with pytest.raises(UnreadableImage, match="crashed"):
            workers.isolate(os._exit, 134)
        assert workers.isolate(os.getpid) != os.getpid()
    assert set(psutil.Process().children()) <= set(before)


def test_real_ct_slices(shared):
    paths = sorted((shared / "rsna/dicom").iterdir())
    files = image_files(shared / "rsna", [path.stem for path in paths], "dicom", windows=RSNA_WINDOWS)
    for path, image in zip(paths, files.map(lambda _, image: image, range(len(paths)), 512), strict=True):
        dataset = pydicom.dcmread(path)
        units = pydicom.pixels.apply_modality_lut(dataset.pixel_array, dataset)
        expected = np.dstack([np.clip((units - c) / w + 0.5, 0, 1) * 255 for c, w in RSNA_WINDOWS])
        assert np.abs(image - expected).max() < 0.51


def test_a_real_colour_dicom_matches_its_jpeg(shared):
    jpeg = np.asarray(Image.open(shared / "melanoma/jpeg/train/ISIC_0052212.jpg"))
    assert error(read((shared / "melanoma/dicom/ISIC_0052212.dcm").read_bytes(), 256), shrink(jpeg, 256)) < 3

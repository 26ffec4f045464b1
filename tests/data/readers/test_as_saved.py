"""Files as scanners and libraries really save them, which could pass for something else."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from pictures import dicom, encoded, image_files, image_folder, picture, tfrecord, write_files
from PIL import Image
from pydicom import DataElement, Dataset
from scans import write_png, write_series

from foldwise.core.errors import InputError
from foldwise.data.readers.dicom_tags import dicom_tag

CT = {"channels": 1, "dtype": "int16"}
AROUND = {"neighbours": 1, "channels": 3, "dtype": "int16"}
GREY = np.arange(256, dtype=np.uint8).reshape(16, 16)


def read(root, name="a", path="", **options):
    return image_files(root, [name], path, **options).read(0, 999)


def flat(*values):
    return [np.full((8, 8), value, np.int16) for value in values]


def test_a_thumbnail_in_the_header_hides_neither_the_position_nor_the_patient(tmp_path):
    icon = Dataset()
    icon.add_new("PixelData", "OB", bytes(20_000))
    icons = DataElement("IconImageSequence", "SQ", [icon], is_undefined_length=True)
    tags = {"PatientID": "p", "InstanceNumber": 1}
    for name, depth in zip("xyz", (2, 0, 1), strict=True):
        own = Dataset()
        own.update(tags | {"ImagePositionPatient": [0, 0, depth]})
        own.add(icons)
        own.SOPClassUID = "1.2.3"
        own.set_pixel_data(*flat(depth), "MONOCHROME2", 16)
        (tmp_path / "a").mkdir(exist_ok=True)
        own.save_as(tmp_path / f"a/{name}.dcm", enforce_file_format=True)
    assert dicom_tag(image_folder(tmp_path, "x"), "PatientID", tmp_path / "cache").tolist() == ["p"]
    assert read(tmp_path, items=3, **CT)[:, 0, 0, 0].tolist() == [0, 1, 2]


def test_neither_a_scout_nor_a_preview_is_a_slice(tmp_path):
    write_series(tmp_path / "a", flat(1, 2, 3, 4), names=[f"1.2.{number}" for number in range(4)])
    across = {"ImageOrientationPatient": [1, 0, 0, 0, 0, -1], "ImagePositionPatient": [0, 0, 200]}
    (tmp_path / "a/scout").write_bytes(dicom(*flat(99), SeriesInstanceUID="1.2.3", **across))
    write_png(tmp_path / "a/preview.png", GREY)
    assert read(tmp_path, items=4, **CT)[:, 0, 0, 0].tolist() == [1, 2, 3, 4]


def test_a_slices_mask_is_not_its_neighbour(tmp_path):
    for number in (1, 2, 3):
        write_png(tmp_path / f"s_{number}.png", GREY + number)
        write_png(tmp_path / f"s_{number}_mask.png", GREY * 0)
    assert read(tmp_path, "s_2", files="{id}.png", **AROUND)[0, 0].tolist() == [1, 2, 3]


def test_neighbours_in_dicom_must_be_named_in_order(tmp_path):
    write_series(tmp_path / "a", flat(1, 2, 3), names=["1.dcm", "2.dcm", "3.dcm"])
    write_series(tmp_path / "b", flat(1, 2, 3), names=["2.dcm", "1.dcm", "3.dcm"])
    assert read(tmp_path, files="{id}/2.dcm", **AROUND)[0, 0].tolist() == [1, 2, 3]
    with pytest.raises(InputError, match="/b: its slices are not named in the order"):
        read(tmp_path, "b", files="{id}/2.dcm", **AROUND)


def test_bands_of_several_resolutions_keep_the_finest(tmp_path):
    for band, pixels in enumerate((GREY[:8, :8], GREY[:8, :8], GREY)):
        write_png(tmp_path / f"a{band}.png", pixels)
    assert np.array_equal(read(tmp_path, files="{id}{0..2}.png", channels=3)[..., 2], GREY)


def test_values_too_small_for_the_type_do_not_become_zeros(tmp_path):
    np.save(tmp_path / "a.npy", GREY * 1e-21)
    with pytest.raises(InputError, match=r"float16 cannot hold \(float32 can"):
        read(tmp_path, channels=1, dtype="float16")
    np.testing.assert_allclose(read(tmp_path, channels=1, dtype="float32")[..., 0], GREY * 1e-21, 1e-6)


@pytest.mark.parametrize("name", ["pixel{2}", "{0}x{1}"])
def test_pixel_columns_are_in_the_order_of_their_numbers(tmp_path, name):
    names = [name.format(y, x, 16 * y + x) for y, x in np.ndindex(16, 16)]
    pd.DataFrame([GREY.ravel()], columns=names).sort_index(axis=1).to_csv(tmp_path / "a.csv", index=False)
    assert np.array_equal(read(tmp_path, "1", "a.csv", channels=1)[..., 0], GREY)


def test_pixel_columns_of_three_colours_are_all_read(tmp_path):
    colour, names = picture()[:4, :4], [f"{c}{number}" for number in range(16) for c in "rgb"]
    pd.DataFrame([colour.ravel()], columns=names).to_csv(tmp_path / "a.csv", index=False)
    assert np.array_equal(read(tmp_path, "1", "a.csv", shape=[4, 4, 3]), colour)


@pytest.mark.parametrize(
    ("more", "ids", "remedy"), [({"ImageId": [2, 1]}, "12", "ImageId"), ({}, "01", "Add")]
)
def test_ids_are_not_taken_for_row_numbers_that_they_are_not(tmp_path, more, ids, remedy):
    pd.DataFrame(GREY[:2]).assign(**more).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match='no column "id"') as caught:
        image_files(tmp_path, ids, "a.csv")
    assert remedy in caught.value.remedy


def test_pictures_in_parquet_are_not_mixed_up_with_masks_or_numbered_labels(tmp_path):
    table = pd.DataFrame(GREY[:1]).add_prefix("class").assign(id="a", mask=encoded(GREY * 0))
    table.assign(image=encoded(GREY)).to_parquet(tmp_path / "all.parquet")
    with pytest.raises(InputError, match="mask, image"):
        read(tmp_path, path="all.parquet")
    assert np.array_equal(read(tmp_path, path="all.parquet", array="image")[..., 0], GREY)


def test_an_id_of_two_records_is_refused_and_a_pattern_tells_them_apart(tmp_path):
    for seed, part in enumerate(("test", "train")):
        write_files(tmp_path, {f"{part}0.tfrec": tfrecord([{"id": b"a", "image": encoded(picture(seed))}])})
    with pytest.raises(InputError, match=r"test0\.tfrec is also the id of another image, in .*train0"):
        read(tmp_path)
    assert np.array_equal(read(tmp_path, path="test*.tfrec"), picture(0))


def test_bands_last_as_tifffile_writes_them_by_default(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", bands := np.dstack([GREY] * 6) + np.arange(6, dtype=np.uint8))
    assert np.array_equal(read(tmp_path, channels=6), bands)
    tifffile.imwrite(tmp_path / "b.tif", photos := np.stack([picture(0), picture(1)]), photometric="rgb")
    assert np.array_equal(read(tmp_path, "b", channels=3, items=2), photos)


def test_a_tiff_among_items_looks_as_it_does_alone(tmp_path):
    Image.fromarray(picture()).convert("P").save(tmp_path / "a.tif")
    tifffile.imwrite(tmp_path / "b.tif", GREY, photometric="miniswhite")
    for name in "ab":
        assert np.array_equal(read(tmp_path, name, items=2)[0], read(tmp_path, name))


@pytest.mark.parametrize(
    ("ground", "tissue", "options"),
    [
        (np.uint8([250] * 3), [90] * 3, {}),
        (np.uint8([2] * 3), [90] * 3, {}),
        (np.uint8([250] * 4), [90, 90, 90, 250], {"channels": 4}),
        (np.uint16([64000] * 3), [9000] * 3, {"dtype": "uint16"}),
    ],
    ids=["glass", "fluorescence", "alpha", "deep"],
)
def test_the_tissue_is_found_on_any_ground_and_not_on_the_label(tmp_path, ground, tissue, options):
    image = np.tile(ground, (128, 128, 1))
    image[64:96, 32:64] = tissue
    with tifffile.TiffWriter(tmp_path / "a.svs") as file:
        file.write(image, photometric="rgb")
        file.write(image[::-2, ::2], photometric="rgb", metadata={"name": "Label"})
    assert (read(tmp_path, tile=32, items=1, **options) == tissue).all()


def test_a_slide_whose_bands_were_written_one_by_one_keeps_them_all(tmp_path):
    for band in range(3):
        tifffile.imwrite(tmp_path / "a.tif", picture()[..., band], append=True)
    assert np.array_equal(read(tmp_path, downscale=1), picture())

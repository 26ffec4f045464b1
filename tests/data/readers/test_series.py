"""Series of slices, and tiles of slides."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pydicom
import pytest
import tifffile
from pictures import dicom, image_files, image_folder
from pydicom import Dataset
from scans import AXIAL, write_png, write_series, write_slide

from foldwise.config.images import ImageOptions
from foldwise.core.errors import InputError
from foldwise.data.readers import ImageFiles, UnreadableImage
from foldwise.data.readers.tiff import Level, open_slide
from foldwise.data.shards.writer import pack

CT = {"channels": 1, "dtype": "int16"}


def flat(*values, side=8):
    return [np.full((side, side), value, np.int16) for value in values]


def levels(root, items, name="a", **options):
    """The value of each slice that is taken."""
    return image_files(root, [name], items=items, **CT | options).read(0, 99)[:, 0, 0, 0].tolist()


def test_the_real_head_ct_is_read_and_packed_as_pydicom_gives_it(shared, tmp_path):
    slices = [pydicom.dcmread(path) for path in (shared / "series/head-ct").iterdir()]
    slices.sort(key=lambda each: each.ImagePositionPatient[2])
    expected = [pydicom.pixels.apply_modality_lut(each.pixel_array, each) for each in slices]
    shards = pack(image_files(shared / "series", ["head-ct"], items=28, **CT), tmp_path, 512, "raw")
    assert np.array_equal(shards.image(0)[..., 0], expected)


@pytest.mark.parametrize("orientation", [AXIAL, [0, 0, 1, 1, 0, 0], [1, 0, 0, 0, 0.9483, -0.3173]])
def test_slices_are_in_the_order_of_their_position(tmp_path, orientation):
    write_series(tmp_path / "a", flat(*range(12)), orientation=orientation, RescaleIntercept=-1000)
    assert levels(tmp_path, 12) == list(range(-1000, -988))
    assert levels(tmp_path, 4) == [-999, -996, -993, -990]


def test_uneven_slices_are_sampled_by_their_depth_and_a_few_are_all_kept(tmp_path):
    write_series(tmp_path / "a", flat(*range(9)), depths=[0, 1, 2, 3, 4, 5, 10, 15, 20])
    assert levels(tmp_path, 4) == [2, 6, 7, 8]
    assert levels(tmp_path, 11) == [0, 1, 2, 3, 4, 5, 5, 6, 7, 7, 8]


def test_without_positions_the_numbers_order_files_that_have_no_extension(tmp_path):
    (tmp_path / "a").mkdir()
    for name, number in zip("xyz", (30, 4, 12), strict=True):
        (tmp_path / "a" / name).write_bytes(dicom(*flat(number), InstanceNumber=number))
    assert levels(tmp_path, 3) == [4, 12, 30]


def test_slices_of_mixed_sizes_take_the_commonest(tmp_path):
    write_series(tmp_path / "a", [*flat(1, side=20), *flat(2, 3, side=12)])
    volume = image_files(tmp_path, ["a"], items=3, **CT).read(0, 99)
    assert np.array_equal(volume[..., 0], flat(1, 2, 3, side=12))


def test_two_series_in_one_folder_are_not_shuffled_together(tmp_path):
    write_series(tmp_path / "a", flat(1, 2, 3), names=["p.dcm", "r.dcm", "t.dcm"])
    write_series(tmp_path / "a", flat(7, 8, 9), names=["q.dcm", "s.dcm", "u.dcm"], series="1.2.4")
    assert levels(tmp_path, 6) == [1, 2, 3, 7, 8, 9]


def test_columns_name_a_rows_series_and_an_empty_one_is_blank(tmp_path):
    write_series(tmp_path / "a/71", flat(1, 2))
    write_series(tmp_path / "a/72", flat(5, 6, 7, 8, side=12))
    columns = pd.DataFrame({"t1": ["72"], "t2": "", "axial": "71"})
    options = ImageOptions(files="{id}/{{t1},{t2},{axial}}", items=2, **CT)
    volume = ImageFiles([replace(image_folder(tmp_path, "a"), columns=columns)], options).read(0, 99)
    assert volume[:, 0, 0, 0].tolist() == [6, 8, 0, 0, 1, 2]


def test_several_pictures_of_a_row_are_in_the_order_of_their_numbers(tmp_path):
    for name in ("a_2", "a_10", "a_1", "ab_3"):
        write_png(tmp_path / f"{name}.png", np.full((8, 8), int(name.partition("_")[2]), np.uint8))
    assert levels(tmp_path, 3, files="{id}_*.png") == [1, 2, 10]
    with pytest.raises(InputError, match="3 images for one row"):
        image_files(tmp_path, "a", files="{id}_*.png").read(0, 8)


def test_the_frames_of_one_file_have_their_own_position_and_rescale(tmp_path):
    def frame(depth):
        groups, plane, rescale = Dataset(), Dataset(), Dataset()
        plane.ImagePositionPatient, rescale.RescaleSlope = [0, 0, depth], depth
        groups.PlanePositionSequence, groups.PixelValueTransformationSequence = [plane], [rescale]
        return groups

    frames = list(map(frame, (3, 1, 2)))
    (tmp_path / "a.dcm").write_bytes(
        dicom(np.stack(flat(10, 10, 10)), PerFrameFunctionalGroupsSequence=frames)
    )
    assert levels(tmp_path, 3) == [10, 20, 30]
    windowed = image_files(tmp_path, "a", items=3, windows=[20, 20]).read(0, 8)
    assert windowed[:, 0, 0].tolist() == [[0] * 3, [128] * 3, [255] * 3]


@pytest.mark.parametrize(("kept", "said"), [(0, "damaged"), (200, "damaged"), (-40, "truncated")])
def test_a_broken_slice_is_named(tmp_path, kept, said):
    write_series(tmp_path / "a", flat(1, 2, 3))
    path = tmp_path / "a/Image-2.dcm"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(UnreadableImage, match=f"a/Image-2.dcm: .*{said}"):
        levels(tmp_path, 3)


def test_a_series_with_no_order_is_named(tmp_path):
    write_series(tmp_path / "a", flat(1, 2), ImagePositionPatient=None, InstanceNumber=None)
    with pytest.raises(UnreadableImage, match="/a: neither ImagePositionPatient nor InstanceNumber"):
        levels(tmp_path, 2)


def test_packing_holds_only_a_few_volumes_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr("foldwise.data.readers.workers.usable_cpus", lambda: 1)
    volume = np.ones((16, 64, 64), np.int16)
    for row in range(100):
        np.save(tmp_path / f"{row}.npy", volume)
    files = image_files(tmp_path, map(str, range(100)), items=16, axes=["item", "y", "x"], **CT)

    def peak(folder):
        tracemalloc.start()
        try:
            pack(files, tmp_path / folder, 64, "raw")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Now and then Python rebuilds its table of interned strings, which alone is larger. Never twice running.
    assert min(peak("first"), peak("second")) < 20 * volume.nbytes


NOISE = np.random.default_rng(0).integers(0, 256, (150, 110, 3), np.uint8)
PLANES = np.moveaxis(NOISE, 2, 0)


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (NOISE, {"tile": (32, 48), "compression": "zlib"}),
        (NOISE, {"rowsperstrip": 7, "compression": "lzw"}),
        (NOISE, {"tile": (32, 32), "compression": "jpeg"}),
        (NOISE.astype(np.uint16) * 9, {"byteorder": ">"}),
        (PLANES, {"planarconfig": "separate", "photometric": "rgb"}),
        (PLANES, {"planarconfig": "separate", "photometric": "rgb", "tile": (16, 16)}),
        (PLANES, {"photometric": "minisblack", "tile": (16, 16), "compression": "zlib"}),
    ],
)
def test_any_region_is_that_part_of_the_whole(tmp_path, stored, options):
    tifffile.imwrite(path := tmp_path / "a.tiff", stored, **options)
    whole = np.moveaxis(tifffile.imread(path), 0, 2) if stored is PLANES else tifffile.imread(path)
    with open_slide(path, ImageOptions()) as (level,):
        for top, left, height, width in [
            (0, 0, 150, 110),
            (33, 47, 40, 3),
            (140, 100, 64, 64),
            (64, 32, 32, 32),
        ]:
            assert np.array_equal(level.region(top, left, height, width), whole[top:, left:][:height, :width])


def slide():
    image = np.full((1024, 1500, 3), 255, np.uint8)
    image[256:512, 768:1024], image[768:, :256], image[:256, 1280:] = 60, 120, 180
    image[512:768, 256:512] = 0
    return image


def test_the_most_stained_tiles_come_first_and_the_full_resolution_is_never_read(tmp_path, monkeypatch):
    write_slide(tmp_path / "a.tiff", slide())
    widths, region = set(), Level.region
    monkeypatch.setattr(Level, "region", lambda self, *box: widths.add(self.shape[1]) or region(self, *box))
    tiles = image_files(tmp_path, "a", tile=256, items=4, max_pixels=10**4).read(0, 64)
    assert tiles.shape == (4, 64, 64, 3) and tiles[:, 9, 9, 0].tolist() == [60, 120, 180, 255]
    assert (tiles[0] == 60).all() and (tiles[2, :, 56:] == 255).all()
    assert max(widths) == 375


@pytest.mark.parametrize("name", ["a.png", "a.tiff"])
def test_a_slide_with_one_level_or_few_tiles_still_fills_its_bag(tmp_path, name):
    write_png(tmp_path / name, slide()[256:512, 512:1024])
    tiles = image_files(tmp_path, "a", tile=256, items=5).read(0, 32)
    assert tiles.shape == (5, 32, 32, 3) and tiles[:, 9, 9, 0].tolist() == [60, 255, 60, 255, 60]


def test_a_slide_that_is_cut_short_is_named(tmp_path):
    write_slide(path := tmp_path / "a.tiff", NOISE, factors=[1])
    path.write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(UnreadableImage, match=r"a\.tiff: the slide is truncated"):
        image_files(tmp_path, "a", tile=32, items=2).read(0, 32)

"""Channels, depths and containers."""

import io
import shutil
from dataclasses import replace

import h5py
import nibabel
import numpy as np
import pandas as pd
import pytest
import tifffile
from pictures import image_files, image_folder
from PIL import Image
from scans import write_png

from foldwise.config.images import HookedImages, ImageOptions
from foldwise.core.errors import InputError
from foldwise.data.readers import ImageFiles, UnreadableImage, as_picture
from foldwise.data.shards.writer import pack

RANDOM = np.random.default_rng(0)
BANDS = RANDOM.integers(0, 60000, (10, 14, 6)).astype(np.uint16)
FIRST = np.moveaxis(BANDS, 2, 0)
SIX = {"channels": 6, "dtype": "uint16"}


def read(root, name="a", size=1000, path="", **options):
    return image_files(root, [name], path, **options).read(0, size)


def write_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: np.save(folder / "a.npy", BANDS),
        lambda folder: np.save(folder / "a.npy", np.asfortranarray(FIRST[None].astype(">i4"))),
        lambda folder: np.savez_compressed(folder / "a.npz", anything=FIRST),
        lambda folder: write_hdf5(folder / "a.h5", **{"deep/inside": BANDS}),
        lambda folder: tifffile.imwrite(folder / "a.tif", BANDS, planarconfig="contig"),
        lambda folder: tifffile.imwrite(folder / "a.tif", FIRST, planarconfig="separate", compression="lzw"),
        lambda folder: tifffile.imwrite(folder / "a.tif", FIRST),
        lambda folder: [tifffile.imwrite(folder / "a.tif", band, append=True) for band in FIRST],
    ],
)
def test_every_format_gives_the_files_own_values(tmp_path, write):
    write(tmp_path)
    result = read(tmp_path, **SIX)
    assert result.dtype == np.uint16 and np.array_equal(result, BANDS)


def test_the_real_bands_are_read_and_packed_as_numpy_gives_them(shared, tmp_path):
    names = [f"test_{number}" for number in range(6)]
    shards = pack(
        image_files(shared / "layouts/eurosat", names, channels=12, dtype="uint16"), tmp_path, 64, "raw"
    )
    for row, name in enumerate(names):
        assert np.array_equal(shards.image(row), np.load(shared / f"layouts/eurosat/{name}.npy"))


def test_deep_pngs_keep_their_values_and_the_order_of_their_colours(tmp_path):
    write_png(tmp_path / "a.png", BANDS[..., 2::-1])
    write_png(tmp_path / "b.png", BANDS[..., 0])
    assert np.array_equal(read(tmp_path, dtype="uint16"), BANDS[..., :3])
    assert np.array_equal(read(tmp_path, "b", channels=1, dtype="uint16"), BANDS[..., :1])


def test_a_parquet_file_is_a_spectrogram_without_its_time(tmp_path):
    pd.DataFrame(BANDS[..., 0] / 4).add_prefix("LL_").assign(time=range(10)).to_parquet(
        tmp_path / "a.parquet"
    )
    assert np.array_equal(read(tmp_path, channels=1, dtype="float32"), BANDS[..., :1] / 4)


def test_nifti_is_turned_to_one_orientation(tmp_path):
    nibabel.save(nibabel.Nifti1Image(BANDS, np.eye(4)), tmp_path / "a.nii.gz")
    nibabel.save(nibabel.Nifti1Image(BANDS[:, :, ::-1], np.diag([1, 1, -1, 1.0])), tmp_path / "b.nii")
    for name in "ab":
        assert np.array_equal(read(tmp_path, name, channels=1, dtype="uint16", items=6)[..., 0], BANDS.T)


def test_a_real_nifti_is_read_as_nibabel_gives_it(shared):
    expected = nibabel.load(shared / "series/nifti/hippocampus_001.nii.gz").get_fdata().T
    result = read(
        shared / "series/nifti", "hippocampus_001", channels=1, dtype="float32", items=len(expected)
    )
    assert np.array_equal(result[..., 0], expected)


@pytest.mark.parametrize(
    ("array", "options", "said", "key"),
    [
        (
            FIRST,
            {},
            r"shape \(6, 10, 14\), and it is not clear which axis holds the channels",
            "[channel, y, x]",
        ),
        (FIRST[:, :, :6], SIX, "not clear", "task.images.axes"),
        (FIRST, {"items": 4, "channels": 1}, "holds the slices", "[item, y, x]"),
        (FIRST, {"axes": ["channel", "y", "x"]}, "uint16 values", "{dtype: uint16, channels: 6}"),
        (FIRST, {"axes": ["channel", "y", "x"], "dtype": "uint16"}, "6 channels", "task.images.channels=6"),
        (FIRST, {"axes": ["item", "y", "x"]}, "6 slices", "task.images.items"),
        (FIRST.ravel(), SIX, "flat row of 840", "task.images.shape"),
    ],
)
def test_what_is_unclear_is_named_with_the_key_that_settles_it(tmp_path, array, options, said, key):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=f"a.npy: .*{said}") as caught:
        list(image_files(tmp_path, ["a"], **options).map(print, [0], 99))
    assert key in caught.value.remedy


@pytest.mark.parametrize(
    ("array", "options", "said"),
    [
        (BANDS, SIX | {"dtype": "int16"}, "int16 cannot hold"),
        (BANDS * 10.0, SIX | {"dtype": "float16"}, "float16 cannot hold"),
        (BANDS + 0.5, SIX, "uint16 cannot hold"),
        (BANDS[..., :5], SIX | {"axes": ["y", "x", "channel"]}, "5 channels"),
        (np.array([{}]), SIX, "pickled"),
    ],
)
def test_values_that_would_be_lost_are_refused(tmp_path, array, options, said):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(UnreadableImage, match=f"a.npy: .*{said}"):
        read(tmp_path, **options)


def test_one_of_several_arrays_is_chosen_by_name(tmp_path):
    np.savez(tmp_path / "a.npz", mask=BANDS * 0, scan=BANDS)
    with pytest.raises(InputError, match="mask, scan"):
        read(tmp_path, **SIX)
    assert np.array_equal(read(tmp_path, array="scan", **SIX), BANDS)


def test_nan_and_infinities_are_filled_from_their_channel_and_counted(tmp_path):
    values = np.array([[[np.nan, 1, np.inf, -np.inf, 5]], [[np.nan] * 5]], np.float16)
    np.save(tmp_path / "a.npy", values)
    files = image_files(tmp_path, ["a"], channels=2, dtype="float16", axes=["channel", "y", "x"])
    for _ in range(2):  # The count outlives the packing.
        shards = pack(files, tmp_path / "shards", 8, "raw")
        assert shards.image(0)[0].T.tolist() == [[1, 1, 5, 1, 5], [0] * 5] and shards.index.filled == (8, 1)
        files.filled.clear()


def test_shrinking_and_the_middle_treat_every_channel_alike(tmp_path):
    np.save(tmp_path / "a.npy", BANDS.repeat(2, 0).repeat(2, 1).astype(np.float16))
    assert np.array_equal(read(tmp_path, size=10, channels=6, dtype="float16"), BANDS.astype(np.float16))
    np.save(tmp_path / "b.npy", BANDS)
    options = {"channels": 1, "dtype": "uint16", "axes": ["y", "x", "item"], "items": 4, "middle": 0.55}
    assert np.array_equal(read(tmp_path, "b", **options)[..., 0], FIRST[1:5, 2:8, 3:11])


def test_an_array_never_stands_in_for_a_picture_of_its_name(tmp_path):
    write_png(tmp_path / "a.png", np.full((8, 8), 7, np.uint8))
    np.save(tmp_path / "a.npy", np.zeros(512))
    assert (read(tmp_path) == 7).all()


def wells(root):
    planes = RANDOM.integers(0, 256, (2, 4, 8, 8), np.uint8)
    for site, colour in np.ndindex(2, 4):
        write_png(root / f"Plate03/B2_s{site + 1}_w{colour + 1}.png", planes[site, colour])
    folder = replace(
        image_folder(root, ["x", "y"]), columns=pd.DataFrame({"plate": ["3", "4"], "well": "B2"})
    )
    return folder, np.moveaxis(planes, 1, -1)


def test_a_template_joins_files_into_channels_and_items(tmp_path):
    folder, expected = wells(tmp_path)
    options = ImageOptions(files="Plate{plate:02}/{well}_s{1,2}_w{1..4}.png", channels=4)
    files = ImageFiles([folder], options)
    assert np.array_equal(files.read(0, 8), expected)
    assert as_picture(expected).shape == (8, 16, 3)
    with pytest.raises(UnreadableImage, match=r'Plate04/B2_s1_w1\.png, for id "y"'):
        files.read(1, 8)
    with pytest.raises(InputError, match='no column "wel"'):
        ImageFiles([folder], ImageOptions(files="{wel}.png"))
    before = files.digests[0]
    write_png(tmp_path / "Plate03/B2_s2_w4.png", expected[0, ..., 0])
    assert ImageFiles([folder], options).digests[0] != before


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_jpeg_shards_hold_items_and_channels(tmp_path, channels):
    flat = (np.arange(2 * channels, dtype=np.uint8) * 30).reshape(2, 1, 1, -1).repeat(16, 1).repeat(24, 2)
    np.save(tmp_path / "a.npy", flat)
    files = image_files(tmp_path, ["a"], channels=channels, items=2, axes=["item", "y", "x", "channel"])
    np.testing.assert_allclose(pack(files, tmp_path / "shards", 99, "jpeg").image(0), flat, atol=2)


FACES = RANDOM.integers(0, 256, (3, 4, 6), np.uint8)
TABLE = pd.DataFrame(FACES.reshape(3, -1)).add_prefix("pixel").assign(label1=9, id=["c", "a", "b"])


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def two_parquets(folder):
    TABLE[:1].to_parquet(folder / "all_0.parquet")
    TABLE[1:].to_parquet(folder / "all_1.parquet")


@pytest.mark.parametrize(
    ("path", "write"),
    [
        ("all.csv", lambda folder: TABLE.to_csv(folder / "all.csv", index=False)),
        ("all_*.parquet", two_parquets),
        ("all.npz", lambda folder: np.savez(folder / "all.npz", **dict(zip("cab", FACES, strict=True)))),
        (
            "all.h5",
            lambda folder: write_hdf5(
                folder / "all.h5", c=FACES[0], a=np.void(png(FACES[1])), b=np.frombuffer(png(FACES[2]), "u1")
            ),
        ),
        (
            "all.parquet",
            lambda folder: (
                TABLE[["id"]]
                .assign(image=[{"bytes": png(face)} for face in FACES])
                .to_parquet(folder / "all.parquet")
            ),
        ),
    ],
)
def test_containers_give_each_id_its_image_from_a_folder_or_a_zip(tmp_path, path, write):
    (tmp_path / "data").mkdir()
    write(tmp_path / "data")
    digests = []
    for root in (tmp_path / "data", shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "data")):
        files = image_files(root, "abcd", path, channels=1, shape=[4, 6])
        assert np.array_equal([files.read(row, 8)[..., 0] for row in range(3)], FACES[[1, 2, 0]])
        assert files.sizes[3] == -1
        digests.append(files.digests)
    assert np.array_equal(*digests) and len(set(digests[0])) == 4


def test_the_real_hdf5_holds_jpegs(shared):
    path = shared / "layouts/isic2024/test-image.hdf5"
    with h5py.File(path) as file:
        expected = {id_: np.asarray(Image.open(io.BytesIO(file[id_][()]))) for id_ in file}
    for id_, pixels in expected.items():
        assert np.array_equal(read(path.parent, id_, path=path.name), pixels)


def test_a_damaged_container_is_named(tmp_path):
    (tmp_path / "all.h5").write_bytes(b"\x89HDF\r\n")
    with pytest.raises(InputError, match=r"all\.h5 cannot be read"):
        read(tmp_path, path="all.h5")


HOOK = """
import numpy as np

def window(row, paths):
    return np.load(paths[0])[int(row["start"]) :][:4]
"""


def test_the_hook_gets_the_rows_columns_and_files(tmp_path):
    np.save(tmp_path / "long.npy", BANDS)
    columns = pd.DataFrame({"file": "long", "start": ["0", "5", "x"]})
    folder = replace(image_folder(tmp_path, "abc"), columns=columns)
    files = ImageFiles([folder], HookedImages(files="{file}.npy", hook="window", source=HOOK, **SIX))
    assert np.array_equal(files.read(1, 99), BANDS[5:9])
    assert len(set(files.digests)) == 3
    with pytest.raises(UnreadableImage, match=r"long\.npy: task\.hooks\.pixels failed \(ValueError"):
        files.read(2, 99)

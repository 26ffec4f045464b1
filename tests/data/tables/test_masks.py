"""Reading masks: conventions that are stated or proved, files, scans, and rows that cannot be right."""

import cv2
import numpy as np
import pandas as pd
import pytest
from miniatures_masks import drawn, miniature

from foldwise import InputError
from foldwise.config.task import TaskConfig
from foldwise.data.tables import load_competition
from foldwise.session import Session

FILES = "task.masks.files=train/masks/{id}.png"


def masks_of(config):
    competition = Session(config).competition
    return competition.task, [
        [mask.pixels() for mask in row] for row in competition.labels[competition.train]
    ]


def edit(folder, change):
    path = folder / "competition/train.csv"
    change(pd.read_csv(path, dtype=str, keep_default_na=False)).to_csv(path, index=False)


@pytest.mark.parametrize("keys", [[], [FILES, "task.masks.order=null"], [FILES, "task.target=[]"]])
def test_runs_and_files_give_the_same_masks(keys, tmp_path):
    task, masks = masks_of(miniature("salt", tmp_path, *keys))
    assert task.masks.order == "columns"
    np.testing.assert_array_equal(masks, [drawn(number, (21, 21))[1] for number in range(12)])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["task.masks.order=null"], "Nothing proves whether runs go down"),
        (["task.masks.order=rows", FILES], "Set task.masks.order=columns"),
        (["task.masks.starts=relative"], r"train.csv, row 3: .* runs to pixel"),
        (["train.resize=crop"], "train.resize=crop does not go with masks"),
        (["predict.crops=five"], "predict.crops does not go with masks"),
        (["task.kind=binary"], "task.masks is for masks"),
    ],
)
def test_a_convention_is_never_guessed_and_no_key_is_ignored(keys, message, tmp_path):
    with pytest.raises(InputError, match=message):
        masks_of(miniature("salt", tmp_path, *keys))


def test_runs_are_not_taken_for_lists_of_labels(tmp_path):
    task = miniature("salt", tmp_path).task
    with pytest.raises(InputError, match=r"seems to hold masks"):
        load_competition(TaskConfig(), task.root, tmp_path / "cache")


def test_the_wrong_order_shows_in_images_that_are_not_square(tmp_path):
    warnings = Session(miniature("severstal", tmp_path, "task.masks.order=rows")).competition.warnings
    assert "Check task.masks.order" in warnings[0]
    assert not Session(miniature("severstal", tmp_path)).competition.warnings


def test_runs_that_overflow_are_named_by_their_own_row(tmp_path):
    config = miniature("hippocampus", tmp_path)
    edit(
        tmp_path, lambda table: table.assign(segmentation=table.segmentation.mask(table.index == 3, "339 3"))
    )
    with pytest.raises(
        InputError, match=r'row 5: segmentation "339 3" runs to pixel 341, .* 20 x 17 has 340'
    ):
        masks_of(config)


def test_absent_rows_and_classes_are_empty_and_the_tables_spelling_is_kept(tmp_path):
    config = miniature("severstal", tmp_path)
    edit(tmp_path, lambda table: pd.concat([table, table[:1].assign(ClassId="2", EncodedPixels="-1")]))
    task, masks = masks_of(config)
    assert (task.outputs, task.masks.empty) == (("1", "2", "3", "4"), "-1")
    assert np.any(masks, axis=(2, 3)).sum(axis=1).tolist() == [int(number % 3 > 0) for number in range(10)]


def test_a_changed_mask_changes_only_its_rows_label(tmp_path):
    before = Session(miniature("salt", tmp_path)).rows.labels
    edit(
        tmp_path,
        lambda table: table.assign(rle_mask=table.rle_mask.mask(table.index == 1, table.rle_mask[2])),
    )
    assert np.flatnonzero(Session(miniature("salt", tmp_path)).rows.labels != before).tolist() == [1]


def test_a_slice_sees_its_neighbours_and_its_scan_stays_in_one_fold(tmp_path):
    session = Session(miniature("hippocampus", tmp_path, "task.group=null"))
    files = sorted((tmp_path / "competition/train/case2").iterdir())
    slices = np.dstack([cv2.imread(str(file), cv2.IMREAD_UNCHANGED) for file in files])
    np.testing.assert_array_equal(session.shards.image(3), slices[..., [0, 0, 0, 0, 0, 1, 2, 2, 2]])
    assert np.ptp(session.folds.folds.reshape(4, 3), axis=1).max() == 0


def test_folds_share_out_emptiness_and_area(tmp_path):
    config = miniature("salt", tmp_path, count=24)
    edit(
        tmp_path, lambda table: table.assign(rle_mask=[f"1 {n * n}" if n > 0 else "" for n in range(-7, 17)])
    )
    bins = Session(config).folds.folds.reshape(6, 4)
    assert bins[:2].sum() == 4 and (bins[2:].sum(axis=1) == 2).all()


def repainted(folder, paint, *keys):
    config = miniature("salt", folder, FILES, "task.target=[]", *keys)
    for path in (folder / "competition/train/masks").iterdir():
        cv2.imwrite(str(path), paint(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) > 0).astype(np.uint8))
    return config


@pytest.mark.parametrize(
    ("paint", "keys"),
    [
        (lambda mask: mask, []),
        (lambda mask: np.dstack([0 * mask, 0 * mask, 128 * mask]), []),
        (lambda mask: np.dstack([0 * mask] * 3 + [255 * mask]), []),
        (lambda mask: np.dstack([0 * mask + 255] * 3 + [255 * mask]), []),
        (lambda mask: mask * (1 + np.eye(21)), ["task.classes=[salt]"]),
    ],
    ids=["ones", "dark red", "black on clear", "white on clear", "numbers united"],
)
def test_mask_files_as_people_paint_them(paint, keys, tmp_path):
    _, masks = masks_of(repainted(tmp_path, paint, *keys))
    np.testing.assert_array_equal(masks, [drawn(number, (21, 21))[1] for number in range(12)])


@pytest.mark.parametrize(
    ("paint", "message"),
    [
        (lambda mask: 2 * mask, "seems to number several classes"),
        (lambda mask: 0 * mask, "every mask is empty"),
    ],
)
def test_mask_files_that_would_teach_the_wrong_thing_are_refused(paint, message, tmp_path):
    with pytest.raises(InputError, match=message):
        masks_of(repainted(tmp_path, paint))

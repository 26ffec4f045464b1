"""A config that has only the root."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from simulated import CPU, StillClock

from foldwise.config import load_config
from foldwise.core.errors import InputError
from foldwise.core.masks import Mask
from foldwise.planner.auto.survey import Survey
from foldwise.session import Session

ROWS = 30
IDS = [f"r{number:02}" for number in range(ROWS)]


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("root/train").mkdir(parents=True)


def noise(seed, shape, dtype=np.uint8):
    return np.random.default_rng(seed).integers(0, 100, shape).astype(dtype)


def surveyed(columns=None, **task):
    pd.DataFrame({"id": IDS} | (columns or {"label": np.arange(ROWS) % 2})).to_csv(
        "root/train.csv", index=False
    )
    config = load_config({"task": {"root": "root", **task}, "folds": {"count": 2}})
    (survey := Survey(config, Session(config))).read_tables()
    data = survey.look(CPU, 600, StillClock())
    return survey.settings, data


@pytest.mark.parametrize(
    ("shape", "dtype", "keys"),
    [
        ((6, 20, 30), "float16", {"axes": ["channel", "y", "x"], "channels": 6, "dtype": "float16"}),
        ((20, 30, 12), "uint16", {"axes": ["y", "x", "channel"], "channels": 12, "dtype": "uint16"}),
        ((20, 30), "float64", {"channels": 1, "dtype": "float32"}),
        ((40, 20, 30), "uint8", {"axes": ["item", "y", "x"], "channels": 1, "items": 24}),
        ((2, 10, 20, 30), "uint8", {"axes": ["channel", "item", "y", "x"], "channels": 2, "items": 10}),
    ],
)
def test_arrays_are_read_by_their_shape_and_type(shape, dtype, keys):
    for row, name in enumerate(IDS):
        np.save(f"root/train/{name}.npy", noise(row, shape, dtype))
    settings, data = surveyed()

    assert settings == {f"task.images.{key}": value for key, value in keys.items()}
    assert (data.height, data.width, data.is_volume, data.is_photo) == (20, 30, "items" in keys, False)


def test_the_air_around_a_volume_is_left_out():
    for row, name in enumerate(IDS):
        np.save(f"root/train/{name}.npy", np.pad(1 + noise(row, (20, 20, 20)), 10))
    settings, data = surveyed()
    assert (settings["task.images.middle"], data.items, data.height) == (0.5, 20, 20)


def test_a_folder_for_each_row_is_a_series():
    for row, name in enumerate(IDS):
        Path(f"root/train/{name}").mkdir()
        for number in range(3):
            cv2.imwrite(f"root/train/{name}/{number}.png", noise(3 * row + number, (16, 16)))
    assert surveyed()[0] == {"task.images.items": 3}


def test_groups_and_copies_stay_in_their_folds_unless_the_user_says_otherwise():
    for row, name in enumerate(IDS):
        cv2.imwrite(f"root/train/{name}.png", noise(row, (24, 24, 3)))
    shutil.copy("root/train/r00.png", "root/train/r17.png")
    columns = {"label": np.arange(ROWS) % 2, "patient_id": np.arange(ROWS) // 2}

    settings, data = surveyed(columns, target="label")
    assert settings == {"task.group": "patient_id", "folds.hash_distance": 8}
    assert data.is_photo
    assert "task.group" not in surveyed(columns, target="label", group=None)[0]


@pytest.mark.parametrize(("labels", "distance"), [(np.arange(ROWS) % 3, 8), (np.arange(ROWS) // 10, 0)])
def test_near_copies_whose_labels_differ_are_only_look_alikes(labels, distance):
    for row, name in enumerate(IDS):
        cv2.imwrite(f"root/train/{name}.png", noise(row % 15, (24, 24, 3)))
    assert surveyed({"label": labels})[0] == {"folds.hash_distance": distance}


def write_masks(order, contrast):
    runs = []
    for folder in ("images", "masks"):
        Path("root/train", folder).mkdir()
    for row, name in enumerate(IDS):
        (pixels := np.zeros((32, 32), bool))[2 + row % 9 : 14 + row % 5, 15 + row % 7 : 30] = True
        cv2.imwrite(f"root/train/images/{name}.png", noise(row, (32, 32)) + np.uint8(contrast) * pixels)
        cv2.imwrite(f"root/train/masks/{name}.png", np.uint8(255) * pixels)
        runs.append(Mask.of(pixels, order).text())
    return {"rle": runs}


@pytest.mark.parametrize("order", ["columns", "rows"])
def test_the_images_show_which_way_the_runs_go(order):
    settings, data = surveyed(write_masks(order, 100))
    assert settings == {"task.kind": "segmentation", "task.masks.order": order}
    assert data.has_masks


def test_an_order_that_the_images_do_not_show_is_asked_for():
    with pytest.raises(InputError, match=r"set task\.masks\.order"):
        surveyed(write_masks("rows", 0))

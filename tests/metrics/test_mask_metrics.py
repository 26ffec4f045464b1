"""Scores of masks against scikit-learn and SciPy, and the thresholds that are tuned for them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import directed_hausdorff
from sklearn.metrics import f1_score, fbeta_score, jaccard_score

from foldwise import InputError
from foldwise.artifacts.task import MaskFormat, Task
from foldwise.blending.assessment import nest
from foldwise.blending.combine import combiner_for
from foldwise.core.masks import Mask
from foldwise.core.probabilities import Probabilities
from foldwise.targets import target_for

RANDOM = np.random.default_rng(0)
TRUE = RANDOM.random((6, 2, 5, 7)) < 0.5
SAID = TRUE ^ (RANDOM.random(TRUE.shape) < 0.15)
TRUE[0, 0] = SAID[0, 0] = TRUE[1, 1] = SAID[4, 0] = False
CELLS = [(row, output) for row in range(6) for output in range(2)]
SCANS = [(rows, output) for rows in (slice(0, 3), slice(3, 6)) for output in range(2)]


def target(name, outputs="ab", **args):
    fields = {"id": "id", "kind": "segmentation", "outputs": tuple(outputs), "targets": ("rle",)}
    return target_for(Task(**fields, metric={"name": name, "args": args}, masks=MaskFormat(order="columns")))


def cells(true, values):
    labels = [
        [replace(Mask.of(one, "columns"), volume=str(row // 3), depth=row % 3) for one in masks]
        for row, masks in enumerate(true)
    ]
    return np.array(labels, object), np.array(
        [list(map(Probabilities.of, row * 1.0)) for row in values], object
    )


def mean(score, parts, **args):
    return np.mean([score(TRUE[at].ravel(), SAID[at].ravel(), zero_division=1, **args) for at in parts])


def hausdorff(at):
    true, said = (np.argwhere(each[at]) / (3, 5, 7) for each in (TRUE, SAID))
    return max(directed_hausdorff(true, said)[0], directed_hausdorff(said, true)[0]) / 3**0.5


def own(true, said):
    return (true == said).mean()


@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        ("dice", {}, lambda: mean(f1_score, CELLS)),
        ("dice", {"empty": None}, lambda: mean(f1_score, CELLS[1:])),
        ("dice", {"by": "volume"}, lambda: mean(f1_score, SCANS)),
        ("dice", {"by": "all"}, lambda: mean(f1_score, [...])),
        ("iou", {}, lambda: mean(jaccard_score, CELLS)),
        ("fbeta", {"beta": 0.5}, lambda: mean(fbeta_score, [...], beta=0.5)),
        (
            "mean_precision",
            {},
            lambda: np.mean([mean(jaccard_score, [at]) > np.arange(10, 20) / 20 for at in CELLS]),
        ),
        (
            "dice_hausdorff",
            {},
            lambda: 0.4 * mean(f1_score, CELLS[1:]) + 0.6 * (1 - np.mean(list(map(hausdorff, SCANS)))),
        ),
        (f"{__file__}:own", {}, lambda: (TRUE == SAID).mean()),
    ],
    ids=lambda value: value[-16:] if isinstance(value, str) else "",
)
def test_a_score_is_the_references_and_a_resample_is_that_of_its_rows(name, args, expected):
    metric, (labels, values) = target(name, **args).metric, cells(TRUE, SAID)
    assert metric(labels, values) == pytest.approx(expected())
    drawn = metric.formula(labels, metric.answers(values))(np.array([0, 0, 0, 2, 2, 2.0]))
    assert drawn == pytest.approx(metric(labels[3:], values[3:]))


@pytest.mark.parametrize(("name", "args"), [("auc", {}), ("dice", {"by": "scan"}), ("iou", {"beta": 2})])
def test_a_metric_that_cannot_score_masks_is_refused(name, args):
    with pytest.raises(InputError, match=r"task\.metric"):
        _ = target(name, **args).metric


def test_tuning_finds_a_faint_mask_and_drops_a_speck():
    true, values = np.zeros((2, 4, 1, 10, 10))
    true[:2, :, :6], values[:2, :, :6], values[2:, :, 0, :3] = 1, 0.33, 0.9
    dice, (labels, values) = target("dice", "a"), cells(true, values)
    cut, area, part = thresholds = dice.tune(labels, values)
    assert (dice.metric(labels, values), dice.metric(labels, values, thresholds)) == (0, 1)
    assert cut == 0.3 and 3 < max(area, part) <= 60


def test_tuning_drops_the_specks_beside_a_true_mask_and_an_older_blends_thresholds_keep_them():
    true = np.zeros((2, 1, 10, 10))
    true[:, :, :6] = 1
    values = true.copy()
    values[:, :, 8, :3] = values[:, :, 9, 7:] = 1
    dice, (labels, values) = target("dice", "a"), cells(true, values)
    thresholds = dice.tune(labels, values)
    assert dice.metric(labels, values, thresholds) == 1 and 3 < thresholds[2] <= 60
    assert dice.written(pd.DataFrame(values), lambda: thresholds).iat[0, 0] == labels[0, 0].text()
    assert dice.metric(labels, values, [0.5, 10]) == pytest.approx(120 / 126)


def test_no_fold_is_scored_by_thresholds_that_it_chose():
    true, values = np.zeros((2, 2, 1, 10, 10))
    true[:, :, :6], values[0, :, :6], values[1], values[1, :, :6] = 1, 0.33, 0.4, 0.9
    dice, (labels, values) = target("dice", "a"), cells(true, values)
    nested = nest(combiner_for(dice.task, "mean", [1.0]), labels, [values], np.arange(2))
    assert dice.metric.formula(labels, nested.answers)(None) == pytest.approx((0 + 0.75) / 2)
    assert dice.metric(labels, values, nested.choice.thresholds) == pytest.approx((1 + 0.75) / 2)

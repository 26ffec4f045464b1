import numpy as np
import pytest
from made_up import task_of
from scipy import sparse
from sklearn.linear_model import Ridge

from foldwise.artifacts.task import Head, MaskFormat
from foldwise.audit import labels as audit_labels
from foldwise.audit import ridge
from foldwise.audit.labels import HeldOut, find_suspects
from foldwise.audit.shift import measure_shift
from foldwise.core import top_k
from foldwise.core.masks import Mask
from foldwise.core.probabilities import Probabilities
from foldwise.targets import target_for
from foldwise.targets.matrix import Labels

ROWS, WRONG = 240, 10
ANIMALS = ("cat", "dog", "eel", "fox")
ALONE = np.arange(ROWS)
CLASSES = ALONE % 4
ONE_HOT = np.eye(4, dtype=np.float32)[CLASSES]
AMOUNTS = CLASSES[:, None].astype(np.float32)
BITS = np.column_stack([CLASSES // 2, CLASSES % 2]).astype(np.float32)
MULTICLASS = task_of("multiclass", "accuracy")


def features_of(signal, noise=0.15, seed=0):
    random = np.random.default_rng(seed)
    embeddings = signal @ random.normal(size=(signal.shape[1], 24)) + random.normal(
        0, noise, (len(signal), 24)
    )
    return ridge.kernel_features(ridge.standardised(embeddings.astype(np.float32)))


def spoiled(labels):
    """The first few rows get the label of the class two further on."""
    return np.vstack([labels[2 : WRONG + 2], labels[WRONG:]])


def suspects(task, labels, features=None, groups=ALONE, runs=None):
    features = features_of(ONE_HOT) if features is None else features
    return find_suspects(target_for(task), Labels.of(labels), features, groups, runs or {})


def changed(task, **fields):
    return task.model_copy(update=fields)


KINDS = {
    "multiclass": (MULTICLASS, ONE_HOT, "eel", "cat"),
    "top_k": (changed(MULTICLASS, top_k=2), ONE_HOT, "eel", "cat"),
    "identification": (changed(MULTICLASS, kind="identification", top_k=2), ONE_HOT, "eel", "cat"),
    "binary": (changed(task_of("binary", "auc"), classes=("no", "yes")), BITS[:, :1], "yes", "no"),
    "multilabel": (task_of("multilabel", "auc", outputs=("rust", "scab")), BITS, "rust", "none"),
    "soft": (task_of("soft", "kl_divergence", outputs=ANIMALS), 0.98 * ONE_HOT + 0.005, "eel (9", "cat"),
    "regression": (task_of("regression", "rmse"), 100 + 10 * AMOUNTS, "120", "10"),
    "ordinal": (changed(task_of("ordinal", "kappa", outputs=("g",)), classes=ANIMALS), AMOUNTS, "eel", "cat"),
    "uncertain": (
        changed(task_of("uncertain", "laplace", outputs=("fvc", "sigma")), targets=("fvc",)),
        (100 + 10 * AMOUNTS) * np.float32([1, 0]),
        "120",
        "10",
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_wrong_labels_come_first_with_the_likelier_one(kind):
    task, labels, given, likelier = KINDS[kind]
    table = suspects(task, spoiled(labels)).table
    assert set(table.index[table["doubt"] > 0.5]) == set(table.index[:WRONG]) == set(range(WRONG))
    assert table.loc[0, "given"].startswith(given)
    assert table.loc[0, "likelier"].startswith(likelier) or abs(float(table.loc[0, "likelier"]) - 100) < 1


def test_each_head_is_judged_on_the_rows_that_have_its_label():
    heads = Head(name="animal", task=MULTICLASS), Head(name="age", task=task_of("regression", "rmse"))
    task = changed(task_of("multihead", "mean", outputs=(*ANIMALS, "age")), heads=heads)
    labels = np.hstack([ONE_HOT, spoiled(AMOUNTS)])
    labels[20, :4], labels[100:130, :4], labels[120:150, 4] = ONE_HOT[21], np.nan, np.nan
    table = suspects(task, sparse.csr_array(labels)).table
    assert table["about"][: WRONG + 1].to_dict() == dict.fromkeys(range(WRONG), "age") | {20: "animal"}
    assert sorted(table.index) == [*range(120), *range(130, ROWS)]


def test_of_several_amounts_the_doubted_one_is_named():
    amounts = np.hstack([AMOUNTS] * 5 + [spoiled(100 + AMOUNTS)])
    table = suspects(task_of("regression", "rmse", outputs=tuple("abcdef")), amounts).table
    assert table.loc[0, ["given", "about"]].tolist() == ["102", "f"]


def test_a_slipped_decimal_point_comes_first():
    amounts = 100 + 10 * AMOUNTS
    amounts[17] *= 1000
    table = suspects(task_of("regression", "rmse"), amounts).table
    assert table.index[table["doubt"] > 0.5].tolist() == [17]


@pytest.mark.parametrize("kind", ["multiclass", "binary"])
def test_useless_features_accuse_nobody_not_even_a_rare_class(kind):
    labels = np.eye(4, dtype=np.float32)[np.where(ALONE < 24, CLASSES, 0)]
    labels = labels[:, 1:2] if kind == "binary" else labels
    assert suspects(KINDS[kind][0], labels, features_of(ONE_HOT * 0)).table["doubt"].max() < 0.5


def test_a_group_cannot_vouch_for_its_own_wrong_label():
    groups = ALONE // 32 * 4 + CLASSES
    features = features_of(np.hstack([ONE_HOT, np.eye(groups.max() + 1)[groups]]))
    labels = np.where((groups == 0)[:, None], ONE_HOT[1], ONE_HOT)
    by_groups, by_rows = (suspects(MULTICLASS, labels, features, each).table for each in (groups, ALONE))
    assert (by_groups.loc[ALONE[groups == 0], "doubt"] > 0.5).all()
    assert (by_rows.loc[ALONE[groups == 0], "doubt"] < 0.5).all()


def test_the_only_photo_of_an_individual_and_a_new_one_are_not_accused():
    task = changed(KINDS["identification"][0], outputs=("new", *ANIMALS, "gnu"), new_label="new")
    classes = np.concatenate([[5, 0, 0], CLASSES[3:] + 1])
    table = suspects(task, sparse.csr_array(np.eye(6, dtype=np.float32)[classes])).table
    assert table.loc[0, "doubt"] == 0
    assert not {1, 2} & set(table.index)


@pytest.mark.parametrize("kind", ["multiclass", "top_k", "identification"])
def test_a_run_has_a_say_only_if_it_helps(kind):
    task, rows = KINDS[kind][0], ALONE[:200]
    good, blind = 0.97 * ONE_HOT[rows] + 0.0075, np.random.default_rng(0).dirichlet([1] * 4, len(rows))
    good, blind = (HeldOut(rows, top_k.keep(one, 2) if task.top_k else one) for one in (good, blind))
    weak = features_of(ONE_HOT, noise=4)
    alone = suspects(task, spoiled(ONE_HOT), weak, runs={"blind": blind})
    helped = suspects(task, spoiled(ONE_HOT), weak, runs={"blind": blind, "good": good})
    assert (alone.runs, list(helped.runs)) == ({}, ["good"])
    first = [set(each.table.index[each.table.index < len(rows)][:WRONG]) for each in (alone, helped)]
    assert first[0] != first[1] == set(range(WRONG))
    assert helped.table.loc[0, "likelier"] == "cat"


def test_a_missed_organ_comes_before_a_missed_speck_and_the_best_run_decides():
    drawn, said = np.zeros((2, 6, 20, 20))
    drawn[2:, :10, :10] = said[1:, :10, :10] = drawn[0, 0, 0] = 1
    task = changed(task_of("segmentation", "dice", outputs=("liver",)), masks=MaskFormat(order="rows"))
    masks = np.array([[Mask.of(one, "rows")] for one in drawn], object)
    good, poor = (np.array([[Probabilities.of(one)] for one in maps], object) for maps in (said, 1 - said))
    found = suspects(task, masks, runs={"poor": HeldOut(ALONE[:6], poor), "good": HeldOut(ALONE[:6], good)})
    assert list(found.runs) == ["good"]
    assert found.table.index[found.table["doubt"] > 0].tolist() == [1, 0]
    assert found.table.loc[1].tolist() == ["0.0% of it", "25.0%", pytest.approx(0.8), "liver"]


def test_many_classes_go_in_batches(monkeypatch):
    for module in (ridge, audit_labels):
        monkeypatch.setattr(module, "_MOST_CELLS", 400)
    table = suspects(KINDS["top_k"][0], sparse.csr_array(spoiled(ONE_HOT))).table
    assert set(table.index[:WRONG]) == set(range(WRONG))


def test_held_out_scores_equal_a_fit_without_each_group():
    random = np.random.default_rng(0)
    features, targets = random.normal(size=(60, 6)).astype(np.float32), random.normal(size=(60, 2))
    groups, weights = np.repeat([9, 2, 5, 7, 3, 1], [1, 1, 3, 5, 20, 30]), random.uniform(0, 1, 60)
    ((rows, scores),) = ridge.held_out_scores(features, targets, groups, weights)
    mean = np.average(targets, axis=0, weights=weights)
    for held in (groups == group for group in np.unique(groups)):
        model = Ridge(ridge._PENALTY, fit_intercept=False)
        others = np.average(targets[~held], axis=0, weights=weights[~held])
        model.fit(features[~held], targets[~held] - others, weights[~held])
        assert np.allclose(scores[np.argsort(rows)][held], model.predict(features[held]) + mean, atol=1e-4)


def test_a_shift_is_measured_and_the_likest_rows_are_named():
    is_test = ALONE >= 180
    looks_like_test = is_test | (ALONE < 5)
    shift = measure_shift(features_of(np.column_stack([ONE_HOT, looks_like_test])), is_test, ALONE)
    assert shift.is_real and shift.auc > 0.95 and 0.05 < shift.noise < 0.2
    assert set(np.argsort(-shift.likeness[:180])[:5]) == set(range(5))


def test_groups_that_look_alike_inside_are_no_shift():
    groups, is_test = ALONE // 4, ALONE >= 160
    features = [features_of(np.eye(60)[groups], seed=seed) for seed in range(12)]
    shifts = [measure_shift(each, is_test, groups) for each in features]
    assert sum(shift.is_real for shift in shifts) <= 1
    assert np.mean([shift.auc for shift in shifts]) == pytest.approx(0.5, abs=0.05)
    assert measure_shift(features[0], is_test, ALONE).auc > 0.9


def test_a_few_test_images_are_not_judged():
    assert measure_shift(features_of(ONE_HOT), ALONE < 9, ALONE) is None

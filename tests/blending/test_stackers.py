import numpy as np
import pandas as pd
import pytest
from made_up import task_of
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score

from foldwise.artifacts.stackers import OutputModel
from foldwise.blending.combine import stackers
from foldwise.blending.combiners import linear, trees
from foldwise.blending.stacking.features import against_group, features_of, inputs_for
from foldwise.blending.stacking.stacker import OutputData, stored_combiner
from foldwise.targets import target_for

TASK = task_of("binary", "auc")


def data_of(is_probability, rows=600, seed=0):
    random = np.random.default_rng(seed)
    design = np.column_stack([random.normal(size=(rows, 3)), random.integers(2, size=rows)]).astype("f4")
    raw = design[:, 0] + 3 * np.sign(design[:, 1]) * (design[:, 3] - 0.5) + random.logistic(size=rows)
    return OutputData(
        design, 1.0 * (raw > 0) if is_probability else raw, np.arange(rows) % 4 == 0, is_probability, 1
    )


def stored(model):
    return OutputModel.model_validate_json(model.model_dump_json())


@pytest.mark.parametrize("is_probability", [True, False])
def test_exported_trees_predict_what_lightgbm_does(is_probability):
    data, start = data_of(is_probability), OutputModel(intercept=0.1, coefficients=[0.8])
    booster = trees.boost(data, start, 40)
    model = stored(start.model_copy(update={"trees": trees.exported(booster)}))
    on_a_threshold = np.tile([[tree.thresholds[0]] for tree in model.trees], 4)
    for design in (
        data.design,
        3 * data_of(True, seed=1).design,
        on_a_threshold,
        on_a_threshold.astype("f4"),
    ):
        theirs = booster.predict(design, raw_score=True)
        assert theirs.std() > 0.1
        np.testing.assert_allclose(model.predict(design), start.predict(design) + theirs, atol=1e-12)


@pytest.mark.parametrize("is_probability", [True, False])
def test_the_exported_linear_model_predicts_what_scikit_learn_does(is_probability):
    data, new, scales = data_of(is_probability), data_of(True, seed=1).design, [30, 1, 1, 1]
    ours = stored(linear.fit_linear(data, 3.0)).predict(new)
    if is_probability:
        peer = LogisticRegression(C=1 / 3, tol=1e-9, max_iter=1000).fit(data.design * scales, data.labels)
        np.testing.assert_allclose(expit(ours), peer.predict_proba(new * scales)[:, 1], atol=1e-3)
    else:
        np.testing.assert_allclose(
            ours, Ridge(3.0).fit(data.design * scales, data.labels).predict(new * scales)
        )


def unfitted(name, members, table, group=None):
    inputs = inputs_for(target_for(TASK), members, table.drop(columns=group or []), table.get(group))
    rows, equal = len(table), np.full(len(members), 1 / len(members))
    return stackers()[name](TASK, equal, inputs, list(members), table, np.arange(rows) % 4 == 0)


def fitted(name, members, table, labels):
    stacker = unfitted(name, members, table)
    return stacker.fit(labels[:, None], stacker.features(list(members.values())), None)


def test_trees_find_what_a_linear_model_cannot():
    def parts(data):
        table = pd.DataFrame(
            {"size": data.design[:, 1].astype(str), "sex": np.where(data.design[:, 3], "f", "m")}
        )
        return {"m": expit(data.design[:, :1])}, table.astype(object)

    known, new = data_of(True), data_of(True, seed=1)
    members, table = parts(new)
    scores = {
        name: roc_auc_score(
            new.labels, fitted(name, *parts(known), known.labels).on(table).predict([members["m"]])
        )
        for name in stackers()
    }
    assert scores["trees"] > scores["linear"] + 0.08


@pytest.mark.parametrize("name", ["linear", "trees"])
@pytest.mark.parametrize("positives", [0, 2, 50])
def test_constants_and_rare_labels_give_a_probability(name, positives):
    members, table = (
        {"m": np.full((100, 1), 0.3)},
        pd.DataFrame({"gap": "", "same": "7"}, range(100), dtype=object),
    )
    labels = 1.0 * (np.arange(100) < positives)
    values = fitted(name, members, table, labels).predict([members["m"]])
    np.testing.assert_allclose(values, 0.5 if positives == 50 else 0.3, atol=0.02)


def test_a_dropped_member_is_taken_to_agree_with_the_rest():
    data = data_of(True)
    members = {"bold": expit(2 * data.design[:, :1].astype("f8") + 1), "shy": expit(data.design[:, :1] / 3)}
    table = pd.DataFrame({"size": data.design[:, 0].round().astype(str)}, dtype=object)
    stacker = fitted("linear", members, table, data.labels)
    alone = stored_combiner(TASK, "mean", {"shy": 1}, stacker.record).on(table).predict([members["shy"]])
    np.testing.assert_allclose(alone, stacker.predict(list(members.values())), atol=1e-4)


def test_a_value_is_compared_with_its_groups_others():
    values = np.array([[1.0], [5], [2], [np.nan], [6], [0.1], [0.1], [0.1]])
    gaps, scores = against_group(values, np.array([0, 1, 0, 0, 0, 2, 2, 2]))[:, 0].T
    assert gaps.tolist() == [1 - 4, 0, 2 - 3.5, 0, 6 - 1.5, 0, 0, 0]
    np.testing.assert_allclose(scores[[0, 2, 4]], np.array([-2, -1, 3]) / (np.std([1, 2, 6]) + 0.05))
    assert not scores[[1, 3, 5, 6, 7]].any()


def test_a_test_table_has_its_own_groups_and_may_have_new_values():
    def table(*rows):
        return pd.DataFrame(
            [row.split(",") for row in rows], columns=["patient", "age", "site"], dtype=object
        )

    train = table("a,10,arm", "a,30,leg", "b,10,arm", "b,30,")
    inputs = unfitted("linear", {"m": np.array([[0.1], [0.9], [0.1], [0.9]])}, train, "patient").inputs
    test = table("a,20,arm", "c,,nose", ",30,leg", ",10,leg", "c,40,arm", "c,20,arm")
    whole = features_of(target_for(TASK), inputs, {"m": np.full((6, 1), 0.5)}, test).table
    age, missing, gap, _, arm, leg, other, size = whole.T
    assert (age.tolist(), missing.tolist()) == ([0, 0, 1, -1, 2, 0], [0, 1, 0, 0, 0, 0])
    assert gap.tolist() == [0, 0, 0, 0, 2, -2]
    assert [each.nonzero()[0].tolist() for each in (arm, leg, other)] == [[0, 4, 5], [2, 3], [1]]
    np.testing.assert_allclose(np.exp(size), [1, 2, 1, 1, 2, 2], rtol=1e-6)  # No more than training saw.
    reached = features_of(target_for(TASK), inputs, {"m": np.full((5, 1), 0.5)}, test).table
    np.testing.assert_array_equal(reached, whole[:5])

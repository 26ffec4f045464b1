"""Labels, names and ids are taken as the user meant them."""

import warnings

import numpy as np
import pandas as pd
import pytest
from made_up import task_of
from tabletop import load, submitted

from foldwise import InputError
from foldwise.artifacts.predictions import Predictions
from foldwise.blending.member_columns import prediction_columns
from foldwise.blending.plausibility import oddities
from foldwise.core.names import match
from foldwise.targets import metric_for, target_for


def tables(labels, sample, column="y"):
    rows = " / ".join(f'i{at},"{label}"' for at, label in enumerate(labels))
    return {"train.csv": f"id,{column} / {rows}", "sample_submission.csv": sample}


@pytest.mark.parametrize(
    ("columns", "names", "expected"),
    [
        ("A- B A+", "A+ A- B", [1, 2, 0]),
        ("a- b a+", "A+ A- B", [1, 2, 0]),
        ("p_1 p_-1 p_0", "-1 0 1", [2, 0, 1]),
        ("a A", "A a", [1, 0]),
        ("normal_mild severe", "Normal/Mild Severe", [0, 1]),
        ("a b", "A+ A- B", None),
    ],
)
def test_exact_names_win_and_loose_ones_must_be_unique(columns, names, expected):
    assert match(columns.split(), names.split()) == expected


@pytest.mark.parametrize("classes", [("-1", "0", "1"), ("B", "A+", "A-"), ("a", "b", "A", "B")])
@pytest.mark.parametrize("form", ["{}", "pred_{}", "P({})"])
def test_a_members_columns_are_not_swapped(classes, form):
    wanted = [form.format(name) for name in classes]
    frame = pd.DataFrame("0.25", range(3), wanted[::-1])
    task = task_of("multiclass", "accuracy", outputs=classes)
    assert prediction_columns(frame, "m.csv", task, None, ()) == wanted


@pytest.mark.parametrize("columns", [["a_plus", "a_minus", "b"], ["B", "x", "y"]])
def test_columns_that_half_name_the_classes_are_refused(columns):
    task = task_of("multiclass", "accuracy", outputs=("A+", "A-", "B"))
    with pytest.raises(InputError, match="cannot tell which"):
        prediction_columns(pd.DataFrame("0.25", range(3), columns), "m.csv", task, None, ())


def test_ids_written_as_floats_are_submitted_as_the_sample_writes_them(tmp_path):
    files = {"train.csv": "id,y / 1.0,0 / 2.0,1", "sample_submission.csv": "id,y / 4.0,0 / 3.0,0"}
    assert submitted(tmp_path, files, [[0.25], [0.5]]) == "id,y / 4.0,0.5 / 3.0,0.25"


def test_a_sample_with_only_a_header_gets_the_test_rows(tmp_path):
    files = tables("01", "Id,y") | {"test.csv": "id / t"}
    assert submitted(tmp_path, files, [[0.25]]) == "Id,y / t,0.25"


@pytest.mark.parametrize("kind", [None, "multiclass"])
@pytest.mark.parametrize(
    ("labels", "column", "positive", "is_guess"),
    [
        (["damaged", "intact"], "is_damaged", "damaged", False),
        (["damaged", "intact"], "isDamaged", "damaged", False),
        (["damaged", "intact"], "not_intact", "damaged", False),
        (["damaged", "not damaged"], "p", "damaged", False),
        (["damaged", "not damaged"], "is_not_damaged", "not damaged", False),
        (["diseased", "healthy"], "p", "diseased", False),
        (["cat", "dog"], "p", "dog", True),
    ],
)
def test_the_positive_class_comes_from_the_evidence(tmp_path, labels, column, positive, is_guess, kind):
    competition = load(tmp_path, tables(labels, f"id,{column} / t,0.5"), kind=kind, metric="auc")
    assert target_for(competition.task).positive == positive
    assert any("task.classes" in warning for warning in competition.warnings) == is_guess


def test_one_hot_columns_give_the_probability_that_the_sample_asks_for(tmp_path):
    files = {
        "train.csv": "id,damaged,intact / a,1,0 / b,0,1",
        "sample_submission.csv": "id,is_damaged / t,0.5",
    }
    competition = load(tmp_path, files, metric="auc")
    assert submitted(tmp_path, files, competition.labels[:1], metric="auc") == "id,is_damaged / t,1"


def test_listed_classes_win_over_the_sample_with_a_warning(tmp_path):
    files = tables(["damaged", "intact"], "id,is_damaged / t,0.5")
    competition = load(tmp_path, files, classes=["damaged", "intact"])
    assert competition.task.classes[1] == "intact" and "[intact, damaged]" in competition.warnings[0]


@pytest.mark.parametrize(
    "metric", ["kappa", {"name": "sklearn.metrics:cohen_kappa_score", "args": {"weights": "linear"}}]
)
def test_a_metric_of_grades_asks_for_their_order(tmp_path, metric):
    files = tables(["low", "mid", "high"], "id,y / t,low")
    with pytest.raises(InputError, match=r"order of the grades(.|\n)*task.classes"):
        load(tmp_path, files, metric=metric)
    assert load(tmp_path, files, metric=metric, classes=["low", "mid", "high"]).task.outputs[2] == "high"
    assert load(tmp_path, files, metric={"name": "kappa", "args": {"weights": "none"}}).warnings == ()


@pytest.mark.parametrize("told", [{}, {"kind": "multilabel"}, {"classes": ["leaf spot", "rust", "scab"]}])
@pytest.mark.parametrize("mark", ["|", ";", ",", ", "])
def test_labels_are_split_and_joined_as_the_data_does(tmp_path, mark, told):
    labels = ["rust", "scab", "leaf spot", f"scab{mark}leaf spot"]
    files = tables(labels, f'id,y / t,"rust{mark}scab"')
    written = submitted(tmp_path, files, [[0.9, 0.9, 0.1]], metric="f1", **told)
    assert written.replace('"', "") == f"id,y / t,leaf spot{mark}rust"


@pytest.mark.parametrize(
    ("labels", "sample", "task", "expected"),
    [
        (["0", "1", "2", "1,0", "2,1"], "0", {}, '"0,1"'),
        (["a", "b", "c", "a|b"], "a b", {}, "a b"),
        (["a", "b", "c", "a,b", "b;c"], "a", {}, "a b"),
        (["a x", "b", "c", "b+c"], "b", {"separator": "+"}, "a x+b"),
    ],
)
def test_other_lists(tmp_path, labels, sample, task, expected):
    files = tables(labels, f"id,y / t,{sample}")
    assert submitted(tmp_path, files, [[0.9, 0.9, 0.1]], metric="f1", **task) == f"id,y / t,{expected}"


def test_a_class_may_be_called_like_a_missing_value(tmp_path):
    files = tables(["left", "right", "N/A"], "id,y / t,left")
    with pytest.raises(InputError, match=r"task\.classes"):
        load(tmp_path / "a", files)
    assert submitted(tmp_path / "a", files, [[0, 0, 1]], classes=["left", "right", "N/A"]) == "id,y / t,N/A"
    folders = dict.fromkeys(["train/nan/1.jpg", "train/pita/1.jpg", "test/t.jpg"], b"")
    assert submitted(tmp_path / "b", folders, [[1, 0]]) == "image,label / t.jpg,nan"


def test_class_folders_give_numbers_to_a_sample_that_wants_them(tmp_path):
    files = {f"train/{name}/1.jpg": b"" for name in "abc"} | {"sample_submission.csv": "id,y / t,0"}
    with pytest.raises(InputError, match="wants numbers"):
        load(tmp_path, files)
    assert submitted(tmp_path, files, [[0, 1, 0]], classes=list("cab")) == "id,y / t,1"
    assert submitted(tmp_path, files, [[0, 1, 0]], remap={"y": {"a": 7, "b": 8, "c": 9}}) == "id,y / t,8"


def test_placeholders_that_are_no_class_still_count_as_guesses(tmp_path):
    files = tables("abcd", "id,y / t,unknown a b")
    assert submitted(tmp_path, files, [[0.1, 0.2, 0.3, 0.4]]) == "id,y / t,d c b"


def test_lists_that_could_not_be_read_back_are_refused_with_the_tables(tmp_path):
    with pytest.raises(InputError, match='"sea lion" holds that too'):
        load(tmp_path, tables(["sea lion", "cat", "dog"], "id,y / t,cat dog"), kind="multiclass")


@pytest.mark.parametrize(
    ("stray", "warns"), [("healthy.", True), ("<b>healthy</b>", True), ("helthy", True), ("mildew", False)]
)
def test_a_stray_label_is_pointed_out(tmp_path, stray, warns):
    found = load(tmp_path, tables([*["healthy", "rust"] * 6, stray], "id,y / t,rust")).warnings
    assert [f'row 14: "{stray}"' in warning for warning in found] == [True] * warns


def test_a_row_of_totals_is_pointed_out(tmp_path):
    (warning,) = load(tmp_path, tables([1.5, 2, 3, 4, 10.5], "id,y / t,0")).warnings
    assert "row 6" in warning and "totals" in warning


@pytest.mark.parametrize("amount", ["1,463.25", "1.463,25", "1 463,25", "1,463,000"])
def test_thousands_are_not_taken_for_a_list_of_labels(tmp_path, amount):
    with pytest.raises(InputError, match=r"row 4: .* is not a number"):
        load(tmp_path, tables(["1", "731", amount], "id,y / t,0"))


def picky(labels, values):
    warnings.warn("picky", stacklevel=1)
    assert np.abs(values.sum(axis=1) - 1).max() < 1e-12
    return values[np.arange(len(labels)), labels].mean()


def test_a_users_metric_gets_probabilities_and_warns_once(capsys):
    metric = metric_for(task_of("multiclass", f"{__name__}:picky"))
    assert capsys.readouterr().out == ""
    scores = [metric(np.eye(4), np.eye(4, dtype=np.float32) * 0.6 + 0.1) for _ in range(3)]
    assert scores == pytest.approx([0.7] * 3) and capsys.readouterr().out.count("warns: picky") == 1


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda values: values * 0.7, None),
        (lambda values: values * 0 + 2, "for every row"),
        (lambda values: np.vstack([values[1:], [-1.9e14]]), "-1.9e+14 for 49"),
        (lambda values: values / 20, "a spread of"),
        (lambda values: values + 3, "a mean of"),
    ],
)
def test_odd_test_predictions_are_named(change, said):
    oof, test = np.split(np.random.default_rng(0).normal(size=(550, 1)), [500])
    target = target_for(task_of("regression", "rmse"))
    found = list(oddities(target, oof, Predictions(np.arange(50), change(test))))
    assert [said in text for text in found] == [True] * bool(said)

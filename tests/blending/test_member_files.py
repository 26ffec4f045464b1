import numpy as np
import pandas as pd
import pytest
from made_up import guesses, ids_of, labels_of, task_of

from foldwise import InputError
from foldwise.blending.member_files import MemberReader
from foldwise.config.ensemble import MemberFiles

IDS, FOLDS = ids_of("img", 40), np.arange(40) % 4
Y = {kind: labels_of(kind, 40) for kind in ("binary", "multiclass", "multilabel", "regression")}
P = {kind: guesses(kind, labels).round(6) for kind, labels in Y.items()}
y, p = Y["binary"][:, 0].astype(int), P["binary"][:, 0]
CLASS_NAMES = np.array(["cat", "dog", "eel", "fox"])


@pytest.fixture
def read(tmp_path):
    def read(columns, task=None, ids=IDS, named=(), **saving):
        task = task or task_of("binary", "log_loss")
        path = tmp_path / "theirs.csv"
        pd.DataFrame(columns).sample(frac=1, random_state=0).to_csv(path, **{"index": False} | saving)
        reader = MemberReader(task, ids, Y[task.kind], ids[:0], metadata={"age"})
        return reader.read(MemberFiles(oof=path, test=path, columns=named), "theirs").oof

    return read


def spread(names, values):
    return dict(zip(names, values.T, strict=True))


@pytest.mark.parametrize(
    "columns",
    [
        {"image_id": IDS, "target": p},
        {"image_id": IDS, "target": y, "pred": p, "fold": FOLDS},
        {"effnet": p, "k": FOLDS, "y": y, "file": "train/" + IDS + ".JPG"},
        {"Image_ID": IDS, "age": p[::-1], "site": "arm", "mine": p, "row": np.arange(40)},
        {"id": IDS, "pred": (p > 0.5).astype(int), "confidence": p},
        {"id": IDS, "logit": np.log(p / (1 - p)), "prob": p},
        {"id": IDS, "prob_1": p, "prob_0": 1 - p, "label": y},
        {"id": IDS, "loss": p[::-1], "oof": p},
    ],
)
@pytest.mark.parametrize("saving", [{}, {"index": True}, {"sep": ";", "decimal": ",", "encoding": "utf-16"}])
def test_the_predictions_are_found_whatever_stands_beside_them(read, columns, saving):
    assert read(columns, **saving).take(IDS).values == pytest.approx(P["binary"])


@pytest.mark.parametrize(
    ("kind", "columns"),
    [
        ("multiclass", spread(CLASS_NAMES[::-1], P["multiclass"][:, ::-1])),
        ("multiclass", spread(["P(Fox)", "P(Eel)", "P(Dog)", "P(Cat)"], P["multiclass"][:, ::-1])),
        (
            "multiclass",
            spread(["c4", "c3", "c2", "c1"], P["multiclass"][:, ::-1]) | {"sure": P["multiclass"].max(1)},
        ),
        ("multiclass", spread("wxyz", P["multiclass"]) | {"pred": P["multiclass"].argmax(1), "kfold": FOLDS}),
        ("multiclass", spread(CLASS_NAMES, Y["multiclass"]) | spread("0123", P["multiclass"])),
        ("multilabel", spread(["rust", "scab", "mildew"], Y["multilabel"]) | spread("abc", P["multilabel"])),
        ("multilabel", spread(["mildew_x", "scab_x", "rust_x"], P["multilabel"][:, ::-1])),
        ("regression", {"target": Y["regression"][:, 0], "xgb": P["regression"][:, 0], "k": FOLDS}),
        ("regression", {"y": Y["regression"][:, 0], "target": P["regression"][:, 0]}),
    ],
)
def test_several_columns_are_put_in_the_outputs_order(read, kind, columns):
    task = task_of(kind, "rmse" if kind == "regression" else "accuracy")
    assert read({"id": IDS} | columns, task).take(IDS).values == pytest.approx(P[kind])


def test_a_label_whose_name_holds_anothers_is_not_taken_for_it(read):
    task = task_of("multilabel", "auc", outputs=("ETT", "ETT - Normal", "true rust"))
    columns = spread(["true rust_pred", "ett_normal_pred", "ett_pred"], P["multilabel"][:, ::-1])
    assert read({"id": IDS} | columns, task).take(IDS).values == pytest.approx(P["multilabel"])


def test_a_target_called_score_is_not_taken_for_a_prediction(read):
    columns = {"id": IDS, "score": Y["regression"][:, 0], "xgb": P["regression"][:, 0]}
    found = read(columns, task_of("regression", "rmse", outputs=("score",)))
    assert found.take(IDS).values == pytest.approx(P["regression"])


def test_a_column_of_class_names_votes(read, capsys):
    said = P["multiclass"].argmax(1)
    columns = {"id": IDS, "target": CLASS_NAMES[Y["multiclass"].argmax(1)], "guess": CLASS_NAMES[said]}
    assert np.array_equal(read(columns, task_of("multiclass", "accuracy")).take(IDS).values, np.eye(4)[said])
    assert "can only vote" in capsys.readouterr().out


def test_the_long_form_is_folded_into_rows(read):
    task = task_of("multilabel", "log_loss", "long")
    cells = [f"{image}_{output}" for image in IDS for output in task.outputs]
    found = read({"ID": cells, "target": Y["multilabel"].ravel(), "x": P["multilabel"].ravel()}, task)
    assert found.take(IDS).values == pytest.approx(P["multilabel"])


def test_ids_that_lost_their_zeros_or_extension_still_join(read):
    ids = np.array([f"{number * 7:05}.png" for number in range(40)], object)
    assert read({"n": np.arange(40) * 7, "pred": p}, ids=ids).take(ids).values == pytest.approx(P["binary"])


@pytest.mark.parametrize("counter", ["index", "Unnamed: 0", "n"])
def test_a_row_counter_does_not_pass_for_numeric_ids(tmp_path, counter):
    ids, path = np.arange(40).astype(str).astype(object), tmp_path / "theirs.csv"
    pd.DataFrame({counter: np.arange(40), "target": y, "pred": p}).to_csv(path, index=False)
    with pytest.raises(InputError, match="never by position"):
        MemberReader(task_of("binary", "auc"), ids, Y["binary"], ids).read(
            MemberFiles(oof=path, test=path), "m"
        )


@pytest.mark.parametrize("kind", ["binary", "multiclass"])
def test_logits_become_probabilities_with_a_warning(read, capsys, kind):
    logits = np.log(P[kind] / (1 - P[kind])) if kind == "binary" else np.log(P[kind]) + 1
    found = read({"id": IDS} | spread("abcd"[: logits.shape[1]], logits), task_of(kind, "log_loss"))
    assert found.take(IDS).values == pytest.approx(P[kind], abs=1e-5)
    assert "read as logits" in capsys.readouterr().out


def test_any_scale_keeps_its_order_for_auc(read):
    found = read({"id": IDS, "pred": p * 1000 - 300}, task_of("binary", "auc")).take(IDS).values[:, 0]
    assert np.array_equal(found.argsort(), p.argsort())


def test_named_columns_settle_an_ambiguous_file(read):
    columns = {"id": IDS, "first": 1 - p**2, "second": p}
    with pytest.raises(InputError, match=r"any of the columns first, second(.|\n)*columns: \[first\]"):
        read(columns)
    assert read(columns, named=["second"]).take(IDS).values == pytest.approx(P["binary"])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"target": y, "pred": p}, "has no column of training ids"),
        ({"image_id": IDS + "x", "pred": p}, "none of its ids"),
        ({"image_id": [*IDS[:-1], IDS[0]], "pred": p}, 'id "img0000" is repeated'),
        ({"image_id": [*IDS[:-1], IDS[0] + ".png"], "pred": p}, "is repeated"),
        ({"image_id": [*IDS[:-1], ""], "pred": p}, '"image_id" is empty'),
        ({"image_id": IDS, "target": y, "pred": [np.nan, *p[1:]]}, r"row \d+: pred is empty(.|\n)*NaN"),
        ({"image_id": IDS, "k": FOLDS % 2, "mine": "nan"}, 'mine "nan" is not a prediction'),
        ({"image_id": IDS, "pred": [np.inf, *p[1:]]}, '"inf" is not a number'),
        (
            {"image_id": IDS, "target": y, "fold": FOLDS},
            "besides ids, folds and true labels it has nothing",
        ),
        ({"image_id": IDS, "pred": p * 100}, "not probabilities"),
        ({"image_id": IDS, "a": p, "b": 1 - p}, "any of the columns a, b"),
        ({"image_id": [], "pred": []}, "has no rows"),
    ],
)
def test_a_bad_file_is_refused_by_name(read, columns, message):
    with pytest.raises(InputError, match=rf"theirs\.csv(.|\n)*{message}"):
        read(columns)

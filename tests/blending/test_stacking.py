import html
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from made_up import task_of
from patients import edit_table, write_patients
from sklearn.metrics import roc_auc_score

import foldwise
from foldwise import InputError
from foldwise.artifacts.blends import BlendRecord, Trial
from foldwise.artifacts.task import MaskFormat
from foldwise.blending.combiners.linear import Linear
from foldwise.blending.stacking import choice
from foldwise.blending.stacking.columns import stack_columns, usable_columns
from foldwise.blending.stacking.stacker import stored_combiner
from foldwise.config import load_config
from foldwise.config.ensemble import EnsembleConfig
from foldwise.core.csv import read_table
from foldwise.core.table import Table
from foldwise.session import Session
from foldwise.targets import target_for
from foldwise.targets.matrix import dense

LINEAR = "ensemble.stack=linear"


def record_of(result):
    return BlendRecord.load(Path(result["submission"]).with_suffix(".json"))


def submitted(result):
    return pd.read_csv(result["submission"], index_col=0)


@pytest.mark.parametrize(
    ("kind", "metric", "stacker"),
    [
        ("binary", "f1", "trees"),
        ("multiclass", "log_loss", "linear"),
        pytest.param("soft", "kl_divergence", "linear", marks=pytest.mark.slow),
        ("multilabel", "log_loss", "linear"),
        ("regression", "rmse", "trees"),
        pytest.param("ordinal", "kappa", "linear", marks=pytest.mark.slow),
        pytest.param("uncertain", "laplace", "linear", marks=pytest.mark.slow),
        ("multihead", None, "linear"),
    ],
)
def test_a_stacker_keeps_its_promise_on_the_test_rows(tmp_path, kind, metric, stacker):
    config = write_patients(tmp_path, kind, metric, members=1)
    record = record_of(foldwise.ensemble(config, f"ensemble.stack={stacker}"))
    assert record.stacker.name == stacker and record.gain.value > 0

    target, solution = target_for(record.task), Table("", read_table(tmp_path / "root/solution.csv"))
    labels, member = dense(target.encode(solution, "")), pd.read_csv(tmp_path / "m0_test.csv", index_col=0)
    combiner = stored_combiner(record.task, record.method, {"m0": 1}, record.stacker).on(solution.frame)
    values = combiner.predict([member.to_numpy()])
    score, alone = target.metric(labels, values, record.thresholds), target.metric(labels, member.to_numpy())
    assert target.metric.merit(score) > target.metric.merit(alone)
    # The heads' score is a difference, near 0.
    assert score == pytest.approx(record.score, rel=0.2, abs=0.15 * target.has_heads)
    if target.one_hot:
        np.testing.assert_allclose(values.sum(axis=1), 1)
    if target.has_spread:
        assert (values[:, 1] == 300).all()


def test_the_command_and_the_report_say_what_was_chosen_and_why(tmp_path, capsys):
    config, name = write_patients(tmp_path), "<b>size"
    for table in ("train.csv", "test.csv"):
        edit_table(tmp_path / "root" / table, lambda rows: rows.rename(columns={"size": name}))
    edit_table(tmp_path / "root/test.csv", lambda rows: rows.replace("head", "nose"))
    config["ensemble"]["columns"] = [name, "site", "noise", "patient"]
    result, said = foldwise.ensemble(config), capsys.readouterr()
    assert f"Chose {result['stacker']}: it beats greedy beyond noise (paired bootstrap over" in said.out
    assert "that the stacker has not learned (nose)" in said.out + said.err
    assert [trial["name"] for trial in result["stacking"]["trials"]] == ["linear", "trees"]
    assert result["score"] > result["stacking"]["plain_score"] + 0.05
    assert sum(result["weights"].values()) == pytest.approx(1)

    solution = pd.read_csv(tmp_path / "root/solution.csv", index_col=0).target
    assert roc_auc_score(solution, submitted(result).target[solution.index]) == pytest.approx(
        result["score"], abs=0.05
    )
    shares = {each["name"]: each["share"] for each in result["stacking"]["trials"][0]["reliance"]}
    assert shares[f"{name} against the group"] > 2 * max(shares[name], shares["noise"])
    page = Path(foldwise.report(config)["path"]).read_text()
    assert f"What the {result['stacker']} stacker leans on<" in page
    assert html.escape(f"{name} against the group") in page and name not in page


def test_a_stacker_within_noise_changes_nothing(tmp_path, capsys):
    config = write_patients(tmp_path, effect=0)
    plain = foldwise.ensemble(config, "ensemble.stack=false")
    before, tried = submitted(plain), foldwise.ensemble(config)
    assert "Kept greedy: no stacker is better beyond noise" in capsys.readouterr().out
    assert plain["stacking"] is None and len(tried["stacking"]["trials"]) == 2
    assert tried | {"stacking": None} == plain
    pd.testing.assert_frame_equal(submitted(tried), before)


def test_forty_members_of_noise_score_a_half(tmp_path):
    result = foldwise.ensemble(write_patients(tmp_path, rows=1500, members=40, effect=0, sight=0))
    assert result["stacker"] is None
    for score in (result["score"], *(trial["score"] for trial in result["stacking"]["trials"])):
        assert score == pytest.approx(0.5, abs=0.04)


def test_no_folds_labels_reach_its_own_predictions_through_the_choice(tmp_path, monkeypatch):
    """A stacker is made to win on all rows, by luck that no smaller contest shares."""
    config = write_patients(tmp_path, metric="log_loss")
    plain, compare, contests = foldwise.ensemble(config, "ensemble.stack=false"), choice.compare, []

    def lucky_once(metric, truth, nested):
        contests.append(set(truth.folds.tolist()))
        lost = [Trial(name="linear", score=1, gain=0.1, interval=(-0.1, 0.3))]
        return compare(metric, truth, nested) if len(contests) == 1 else (1, lost)

    monkeypatch.setattr(choice, "compare", lucky_once)
    result = foldwise.ensemble(config, LINEAR)
    assert contests == [{0, 1, 2}, {1, 2}, {0, 2}, {0, 1}]
    assert (result["stacker"], result["stacking"]["by_fold"]) == ("linear", ["greedy"] * 3)
    assert result["score"] == plain["score"] > result["stacking"]["trials"][0]["score"]


@pytest.mark.parametrize("folds", [2, pytest.param(7, marks=pytest.mark.slow)])
def test_a_folds_labels_never_shape_its_nested_predictions(tmp_path, folds):
    config = write_patients(tmp_path, metric="log_loss")
    session = Session(load_config(config, [f"folds.count={folds}", LINEAR]))
    truth, found = session.truth, []
    for labels in (truth.labels, np.where(truth.folds[:, None] == 1, 1 - truth.labels, truth.labels)):
        session.truth = replace(truth, labels=labels)
        # With a fold's labels flipped, the plain blend might be kept.
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Trial, "is_better", True)
            session.blend(None)
        found.append(pd.read_csv(tmp_path / "data/blends/blend/oof.csv").target.to_numpy())
    assert ((found[0] == found[1]) == (truth.folds == 1)).all()


def test_folds_that_chose_otherwise_are_put_on_one_scale(tmp_path, monkeypatch):
    """A blend of ranks beside probabilities of a rare class would put whole folds first."""
    config = write_patients(tmp_path)
    edit_table(tmp_path / "root/train.csv", lambda t: t.assign(target=t.target.where(t.index % 3 == 0, "0")))
    monkeypatch.setattr(Trial, "is_better", True)
    monkeypatch.setattr(
        choice, "_picks", lambda *args: np.array(["linear", "greedy", "linear"], object)[args[-1]]
    )
    means = pd.read_csv(foldwise.ensemble(config, LINEAR)["oof"]).groupby("fold").target.mean()
    assert means.max() < 0.2


def test_a_few_groups_cannot_prove_a_gain(tmp_path, capsys):
    config = write_patients(tmp_path)
    edit_table(tmp_path / "root/train.csv", lambda rows: rows.assign(patient=rows.index % 6))
    assert foldwise.ensemble(config, LINEAR)["stacker"] is None
    said = capsys.readouterr()
    assert "6 groups are too few" in said.out and "may mislead a stacker" in said.out + said.err


def test_the_group_is_used_only_if_it_is_listed_and_the_test_table_has_it(tmp_path, capsys):
    config = write_patients(tmp_path)
    assert record_of(foldwise.ensemble(config, LINEAR, "ensemble.columns=site")).stacker.inputs.needed == [
        "site"
    ]
    assert "add patient to ensemble.columns" in capsys.readouterr().out
    edit_table(tmp_path / "root/test.csv", lambda rows: rows.drop(columns="patient"))
    with pytest.raises(InputError, match='no test row has a value for "patient"'):
        foldwise.ensemble(config)


@pytest.mark.parametrize(
    ("table", "column"),
    [
        pytest.param("train.csv", "size", marks=pytest.mark.slow),
        ("test.csv", "site"),
        ("test.csv", "patient"),
    ],
)
def test_a_changed_column_outdates_the_blend(tmp_path, monkeypatch, table, column):
    config, path = write_patients(tmp_path, rows=200), tmp_path / "root" / table
    before = submitted(foldwise.ensemble(config, LINEAR))
    edit_table(path, lambda rows: rows.assign(noise="1"))
    with monkeypatch.context() as patch:
        patch.setattr(Linear, "learn", None)
        foldwise.ensemble(config, LINEAR)
    edit_table(path, lambda rows: rows.assign(**{column: [rows[column][9], *rows[column][1:]]}))
    with pytest.raises(InputError, match=f'out of date: the column "{column}" changed'):
        Session(load_config(config, ["ensemble.columns=[]"])).stored_blend()
    assert not submitted(foldwise.ensemble(config, LINEAR)).equals(before)


def checked(config, *columns):
    session = Session(load_config(config))
    return stack_columns(EnsembleConfig(columns=columns), session.competition, session.truth, "patient")


def with_column(work, values, in_test="1"):
    train = pd.read_csv(work / "root/train.csv")
    train.assign(extra=values(train)).to_csv(work / "root/train.csv", index=False)
    if in_test is not None:
        edit_table(work / "root/test.csv", lambda rows: rows.assign(extra=in_test))


@pytest.mark.parametrize(
    ("kind", "metric", "disguise"),
    [
        ("binary", "auc", lambda t: t.target.map({0: "benign", 1: "malignant"})),
        ("binary", "auc", lambda t: np.where(t.target, "melanoma", t.site + " nevus")),
        ("binary", "auc", lambda t: t.target + t.noise / 100),
        ("binary", "auc", lambda t: t.noise.where(t.target == 1)),
        ("multiclass", "accuracy", lambda t: t.target + "/" + t.image_id),
        ("multilabel", "auc", lambda t: 1 - t.b),
        ("regression", "rmse", lambda t: -np.log(t.target)),
        ("multihead", None, lambda t: 2 * t.b),
    ],
)
def test_the_label_in_disguise_is_refused(tmp_path, kind, metric, disguise):
    config = write_patients(tmp_path, kind, metric)
    with_column(tmp_path, disguise)
    with pytest.raises(InputError, match='"extra" is the label in disguise'):
        checked(config, "size", "site", "extra")


def test_a_strong_column_and_a_patients_own_value_are_no_disguise(tmp_path):
    config = write_patients(tmp_path)
    edit_table(
        tmp_path / "root/train.csv", lambda t: t.assign(target=t.groupby("patient").target.transform("first"))
    )
    for values in (lambda t: t.groupby("patient").noise.transform("sum"), lambda t: t.target + t.noise / 3):
        with_column(tmp_path, values)
        assert checked(config, "patient", "extra").needed == ("extra", "patient")


@pytest.mark.parametrize(
    ("column", "in_test", "message"),
    [
        ("extra", None, 'no test row has a value for "extra"'),
        ("extra", "", 'no test row has a value for "extra"'),
        ("target", "1", '"target" is the label'),
        ("sizes", "1", 'train.csv has no column "sizes"'),
    ],
)
def test_an_unfit_column_is_refused_before_any_training(tmp_path, column, in_test, message):
    config = write_patients(tmp_path, rows=100)
    with_column(tmp_path, lambda rows: rows.noise, in_test)
    with pytest.raises(InputError, match=message):
        foldwise.ensemble(config, "ensemble.members=[]", f"ensemble.columns=[size, {column}]")


def test_usable_columns_leave_out_what_is_refused_or_says_nothing(tmp_path):
    config = write_patients(tmp_path)
    with_column(tmp_path, lambda rows: rows.target)
    for table in ("train.csv", "test.csv"):
        edit_table(tmp_path / "root" / table, lambda rows: rows.assign(same="1", file=rows.image_id + ".jpg"))
    edit_table(tmp_path / "root/test.csv", lambda rows: rows.drop(columns="noise"))
    assert usable(config) == ["patient", "size", "site"]


def usable(config):
    session = Session(load_config(config))
    return usable_columns(session.competition, session.truth, "patient")


@pytest.mark.parametrize(
    ("column", "change", "found"),
    [
        ("site", lambda rows: rows.site.str.upper(), "ARM"),
        ("size", lambda rows: rows["size"] + " mm", " mm"),
    ],
)
def test_a_column_that_the_test_table_spells_otherwise_is_refused(tmp_path, column, change, found):
    config = write_patients(tmp_path)
    edit_table(tmp_path / "root/test.csv", lambda rows: rows.assign(**{column: change(rows)}))
    with pytest.raises(InputError, match=f'"{column}" has .* no test row has such a value .*{found}'):
        checked(config, column)
    assert set(usable(config)) == {"patient", "size", "site", "noise"} - {column}


def test_a_group_that_is_listed_as_a_category_is_refused(tmp_path):
    with pytest.raises(InputError, match=r'"patient" has .* no test row has such a value') as caught:
        foldwise.ensemble(write_patients(tmp_path), "task.group=null")
    assert "set task.group" in caught.value.remedy


@pytest.mark.parametrize(
    ("column", "change", "warning"),
    [
        ("site", lambda rows: "arm", '"site" is arm in every test row'),
        ("site", lambda rows: rows.site.where(rows.index < 20, "hand"), "and 9[0-9]% of the test rows"),
        ("size", lambda rows: rows["size"].where(rows.index < 20, ""), "and 9[0-9]% of the test rows"),
        ("size", lambda rows: pd.to_numeric(rows["size"]) / 10, r"and [45]\.\d+ in the test rows"),
        ("patient", lambda rows: rows.image_id, "training rows and 1 test rows"),
    ],
)
def test_test_rows_unlike_the_training_rows_draw_a_warning(tmp_path, capsys, column, change, warning):
    config = write_patients(tmp_path)
    edit_table(tmp_path / "root/test.csv", lambda rows: rows.assign(**{column: change(rows)}))
    assert checked(config, "size", "site", "noise", "patient").doubtful == (column,)
    assert re.search(f"{warning}, so it may mislead", capsys.readouterr().out)
    assert set(usable(config)) == {"patient", "size", "site", "noise"} - {column}


def test_such_a_warning_stays_with_a_stackers_score(tmp_path):
    config = write_patients(tmp_path, members=1)
    edit_table(tmp_path / "root/test.csv", lambda rows: rows.assign(site="arm"))
    result = foldwise.ensemble(config, LINEAR)
    assert result["stacker"] and result["caveats"] == ["optimistic: the test rows are unlike these in site"]


def test_a_few_test_rows_need_not_be_like_the_training_rows(tmp_path):
    config = write_patients(tmp_path)
    edit_table(tmp_path / "root/test.csv", lambda rows: rows[:3].assign(site="hand", size="90", patient="p"))
    assert usable(config) == ["patient", "size", "site", "noise"]


def test_no_column_is_known_to_be_usable_without_test_rows(tmp_path, capsys):
    config = write_patients(tmp_path)
    (tmp_path / "root/test.csv").unlink()
    del config["task"]["test"]
    assert usable(config) == []
    assert checked(config, "size").needed == ("size",)
    assert "nothing shows that they will have size" in capsys.readouterr().out


def test_only_a_known_stacker_can_be_named():
    with pytest.raises(InputError, match=r"ensemble.stack.*True, False, 'linear' or 'trees'"):
        load_config({}, ["ensemble.stack=forest"])


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"top_k": 2}, "likeliest classes"),
        ({"kind": "identification", "top_k": 2}, "nearest neighbours"),
        ({"kind": "segmentation", "masks": MaskFormat(order="rows")}, "masks"),
        ({"outputs": tuple(map(str, range(300)))}, "300 outputs"),
    ],
)
def test_a_task_that_cannot_be_stacked_is_refused(tmp_path, fields, reason):
    session = Session(load_config(write_patients(tmp_path, rows=50)))
    session.competition = replace(
        session.competition, task=task_of("multiclass", "accuracy").model_copy(update=fields)
    )
    with pytest.raises(InputError, match=f"ensemble.stack: .*{reason}"):
        stack_columns(EnsembleConfig(stack=True), session.competition, None, None)

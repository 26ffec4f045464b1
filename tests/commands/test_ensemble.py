import errno
import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from made_up import write_run, write_tables
from sklearn.metrics import accuracy_score, cohen_kappa_score, f1_score, roc_auc_score

import foldwise
from foldwise import FoldwiseError, InputError
from foldwise.artifacts.blends import BlendRecord
from foldwise.blending import blend as stage
from foldwise.cli import main


@pytest.fixture
def config(tmp_path):
    return write_tables(tmp_path, "binary", "auc")


def edit(config, member, part, change):
    path = config["ensemble"]["members"][member][part]
    change(pd.read_csv(path, float_precision="round_trip")).to_csv(path, index=False)


@pytest.mark.parametrize(
    ("kind", "metric", "on_solution"),
    [
        ("binary", "auc", roc_auc_score),
        ("multiclass", "accuracy", accuracy_score),
        (
            "multilabel",
            {"name": "f1", "args": {"average": "macro"}},
            lambda *both: f1_score(*both, average="macro"),
        ),
        ("regression", "kappa", lambda *both: cohen_kappa_score(*both, weights="quadratic")),
    ],
)
def test_files_alone_give_a_submission_that_scores_as_promised(tmp_path, kind, metric, on_solution):
    result = foldwise.ensemble(write_tables(tmp_path, kind, metric))
    sent, sample = pd.read_csv(result["submission"]), pd.read_csv(tmp_path / "root/sample_submission.csv")
    assert list(sent) == list(sample) and sent.image_id.equals(sample.image_id)
    solution = pd.read_csv(tmp_path / "root/solution.csv", index_col=0).loc[sent.image_id]
    assert on_solution(solution, sent.iloc[:, 1:]) == pytest.approx(result["score"], abs=0.12)
    assert result["score"] > 0.75
    assert result["weights"]["m2"] < min(result["weights"]["m0"], result["weights"]["m1"])


def test_given_weights_make_exactly_that_mean(config, tmp_path, capsys):
    (tmp_path / "blend.yaml").write_text(json.dumps(config))
    options = ["ensemble.method=mean", "ensemble.weights=[3, 1, 0]", "--json"]
    assert main(["ensemble", str(tmp_path / "blend.yaml"), *options]) == 0
    result = json.loads(capsys.readouterr().out.splitlines()[-1])

    def mean(ending):
        first, second = (pd.read_csv(tmp_path / f"m{k}{ending}.csv", index_col=0).pred_target for k in (0, 1))
        return 0.75 * first + 0.25 * second

    sent = pd.read_csv(result["submission"], index_col=0).target
    assert sent.sort_index().to_numpy() == pytest.approx(mean("_test").sort_index().to_numpy())
    truth = pd.read_csv(tmp_path / "root/train.csv", index_col=0).target
    assert result["score"] == pytest.approx(roc_auc_score(truth, mean("")[truth.index]))
    assert result["weights"] == {"m0": 0.75, "m1": 0.25, "m2": 0}


def test_the_search_is_repeated_only_when_a_member_changes(config, monkeypatch):
    searches, assess = [], stage.assess
    monkeypatch.setattr(stage, "assess", lambda *args: searches.append(1) or assess(*args))
    first = foldwise.ensemble(config)
    edit(config, 0, "oof", lambda frame: frame.iloc[::-1])
    assert foldwise.ensemble(config) == first and len(searches) == 1
    edit(config, 0, "oof", lambda frame: frame.assign(pred_target=0.5))
    assert foldwise.ensemble(config)["score"] < first["score"] and len(searches) == 2


def test_short_members_and_other_folds_are_blended_with_warnings(config, capsys):
    ours = pd.read_csv(foldwise.folds(config)["path"], index_col="image_id").fold
    edit(config, 0, "oof", lambda frame: frame.assign(fold=frame.image_id.map(4 - ours)).iloc[20:])
    edit(config, 1, "oof", lambda frame: frame.assign(fold=np.arange(300) % 5))
    result, said = foldwise.ensemble(config), capsys.readouterr().out
    assert result["rows"] == 280
    assert "m0: 280 rows" in said and "other folds than this config's: m1." in said
    assert result["caveats"] == ["optimistic: the folds of m1 part rows of one group", "only 280 of 300 rows"]


def test_members_with_no_row_in_common_are_refused(config):
    edit(config, 0, "oof", lambda frame: frame.sort_values("image_id").iloc[:100])
    edit(config, 1, "oof", lambda frame: frame.sort_values("image_id").iloc[100:])
    with pytest.raises(InputError, match="m0: 100 rows; m1: 200 rows"):
        foldwise.ensemble(config)


def test_the_score_line_owns_up_to_a_picked_epoch_and_missing_folds(config, capsys):
    write_run(config, "picked", epoch_choice="best", folds=(0, 3))
    config["ensemble"]["members"][0] = "picked"
    foldwise.ensemble(config)
    (line,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("Cross-validation"))
    assert "the epoch of picked was picked on the rows that score it" in line
    assert "only folds 0, 3 of 5 folds" in line
    assert foldwise.ensemble(config, fold=3)["caveats"][-1].startswith("only fold 3 of 5 folds")


def test_a_clean_run_has_no_caveat_and_its_own_score(config):
    labels, values = write_run(config, "clean")
    result = foldwise.ensemble(config, "ensemble.members=clean")
    assert (result["caveats"], result["gain"], result["weights"]) == ([], None, {"clean": 1})
    assert result["score"] == pytest.approx(roc_auc_score(labels, values))


def test_a_failed_run_leaves_the_submission_and_its_record(config, tmp_path, monkeypatch):
    path = Path(foldwise.ensemble(config)["submission"])
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    assert BlendRecord.load(path.with_suffix(".json")).digest == hashlib.sha256(before[path]).hexdigest()

    def fill_the_disk(*args):
        args[-1].write_text("image_id,tar")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(FoldwiseError, match="disk is full"):
        patch.setattr(stage, "write_submission", fill_the_disk)
        foldwise.ensemble(config, "ensemble.method=mean")
    edit(config, 1, "test", lambda frame: frame.iloc[2:])
    with pytest.raises(InputError, match=r"m1_test\.csv lacks 2 of the 60 test rows"):
        foldwise.ensemble(config)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


def test_files_of_one_name_are_told_apart_by_folder(config, tmp_path):
    for folder, member in zip("ab", config["ensemble"]["members"], strict=False):
        (tmp_path / folder).mkdir()
        member["oof"] = str(Path(member["oof"]).rename(tmp_path / folder / "oof.csv"))
    assert list(foldwise.ensemble(config)["weights"]) == ["a/oof", "b/oof", "m2"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("ensemble.members=[m0.csv]", "is written {oof: FILE, test: FILE}"),
        ("ensemble.members=[absent]", 'there is no run "absent"'),
        ("ensemble.members=[{oof: absent.csv, test: absent.csv}]", "there is no file absent.csv"),
        ("ensemble.weights=[1, 2, 3]", "greedy finds its own weights"),
        ("ensemble={method: mean, weights: [1]}", r"one number a member \(3\)"),
    ],
)
def test_a_mistaken_member_or_weight_is_explained(config, override, message):
    with pytest.raises(InputError, match=message):
        foldwise.ensemble(config, override)


def test_twelve_real_melanoma_models_reach_0_945_nested(shared, tmp_path, capsys):
    files = sorted((shared / "melanoma/predictions").glob("oof_*.csv"))
    members = [{"oof": oof, "test": oof.with_name(oof.name.replace("oof", "submission"))} for oof in files]
    paths = {"data": tmp_path / "data", "submissions": tmp_path}
    config = {"extends": "melanoma", "task": {"root": str(shared / "melanoma")}, "paths": paths}
    result = foldwise.ensemble(config | {"ensemble": {"members": members}})
    assert 0.945 < result["score"] < result["in_sample_score"]
    assert max(result["scores"].values()) == pytest.approx(0.9332, abs=1e-4)
    assert result["gain"]["interval"][0] > 0
    assert "oof_192_ef6_11, oof_256_ef6_11, oof_384_ef6_11" in capsys.readouterr().out

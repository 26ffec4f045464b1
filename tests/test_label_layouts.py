"""Unusual labels, from their files through training and the blend to the report and the offline bundle."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from miniatures_labels import TEST, TRAIN, WRITERS, photo, sample, table
from pictures import write_files
from sklearn.metrics import f1_score, roc_auc_score
from small_runs import SMALL, rerun
from workbench import work_here

import foldwise
from foldwise.config import load_config
from foldwise.data.submission import check_submission
from foldwise.data.tables import load_test
from foldwise.kaggle.offline.rehearsal import write_hidden_set
from foldwise.session import Session

LEARNS = (*SMALL, "model={name: 'tiny:Tiny'}", "train={image_size: 8, epochs: 25, lr: 0.1, batch_size: 12}")
HOOKS = """
def tidy(table, part, read):
    table = table.merge(read("weeks.csv"), how="cross")
    table["visit"] = table.patient + "_" + table.week.astype(str)
    return table.assign(size=table.base - table.week) if part == "train" else table

def shape(predictions, sample):
    text = predictions["size"].round().astype(int).astype(str) + " in week " + predictions.week.astype(str)
    return predictions.assign(Visit=predictions.visit, Answer=text)[::-1]
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    work_here(monkeypatch)
    monkeypatch.setattr("foldwise.kaggle.bundle.wheels_for", lambda *_: {})


def write_config(**task):
    Path("own.yaml").write_text(yaml.safe_dump({"task": task, "predict": {"tta": "hflip"}}, sort_keys=False))
    for part, rows in (("train", TRAIN), ("test", TEST)):
        write_files(Path("root", part), {f"p{n}.jpg": photo(n, n) for n in rows})
    return "own.yaml"


@pytest.mark.parametrize("name", WRITERS)
def test_a_shipped_config_gives_a_submission_of_the_samples_shape(name):
    wanted = WRITERS[name](Path("root"))
    written = pd.read_csv(foldwise.run(name, *SMALL)["submission"], dtype=str)
    assert list(written) == list(wanted) and written.iloc[:, 0].equals(wanted.iloc[:, 0])
    allowed = {
        "petals": {0, 4, 57, 103},
        "herbarium": {0, 7, 12, 15504},
        "aptos": set(range(5)),
        "rsna-breast": {0, 1},
    }
    answers = written.iloc[:, 1].astype(float)
    assert set(answers) <= allowed[name] if name in allowed else np.isfinite(answers).all()
    if name == "csiro":  # Each amount has a level of its own.
        assert ((answers / 100).round() == np.arange(len(answers)) % 5).all()


def test_the_probability_is_of_the_class_in_the_files_name():
    WRITERS["dogs-cats"](Path("root"))
    written = pd.read_csv(foldwise.run("dogs-cats", *LEARNS)["submission"])
    assert (written.label.round() == written.id % 2).all()


@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_a_breast_is_scored_and_submitted_once(reduce, monkeypatch):
    WRITERS["rsna-breast"](Path("root"))
    for path in sorted(Path("root").rglob("*.dcm")):  # Photos are read without starting a process.
        path.rename(path.with_suffix(".jpg")).write_bytes(photo(int(path.stem) // 3, int(path.stem)))
    plain = [*SMALL, "model={name: 'tiny:Tiny'}", f"task={{reduce: {reduce}, metric: auc}}"]
    result, train, test = (
        foldwise.run("rsna-breast", *plain),
        *map(pd.read_csv, ["root/train.csv", "root/test.csv"]),
    )
    oof, said = (pd.read_csv(f"data/runs/rsna-breast/{part}.csv") for part in ("oof", "test"))
    breasts = train.merge(oof, on="image_id").groupby(["patient_id", "laterality"])[["cancer_x", "cancer_y"]]
    breasts = breasts.agg(reduce)
    assert result["score"] == pytest.approx(roc_auc_score(breasts.cancer_x, breasts.cancer_y))
    assert foldwise.predict("rsna-breast", *plain)["score"] == pytest.approx(result["score"])
    expected = test.merge(said).groupby("prediction_id").cancer.agg(reduce).to_numpy()
    assert pd.read_csv(result["submission"]).cancer.to_numpy() == pytest.approx(expected)
    assert rerun("rsna-breast", plain, monkeypatch).cancer.to_numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", ["csiro", "rsna-breast"])
def test_a_rehearsal_copies_a_sample_that_is_looked_up_in_the_test_table(name):
    WRITERS[name](Path("root"))
    session = Session(load_config(name, SMALL))
    task, tables = session.competition.task, session.config.task
    write_hidden_set(tables, "root", session.competition, 9, Path("hidden"))
    assert len(load_test(tables, "hidden", task).ids) == 9
    check_submission(tables, "hidden", task, Path("hidden/sample_submission.csv"))


def test_heads_with_gaps_are_learned_blended_reported_and_bundled(monkeypatch):
    heads = {
        "hue": "multiclass",
        "grade": {"kind": "ordinal", "classes": ["lo", "mid", "hi"]},
        "red": {"metric": "f1"},
    }
    config = write_config(heads=heads)

    def truth(rows):
        tints = np.array(rows) % 3
        labels = {"hue": np.array(list("rgb"))[tints], "grade": np.array(["mid", "lo", "hi"])[tints]}
        return pd.DataFrame(
            {"id": [f"p{n}" for n in rows], **labels, "red": (tints == 0).astype(int).astype(str)}
        )

    train = truth(TRAIN).assign(extra=np.array(TRAIN) % 3 / 2)
    train.loc[::4, "hue"], train.loc[1::4, "grade"], train.loc[2::4, ["red", "extra"]] = None, None, None
    table(Path("root"), "train.csv", train)
    wanted = truth(TEST).melt("id")
    sample(
        Path("root"),
        {"row_id": wanted.id + "_" + wanted.variable, "target": ["r"] * 6 + ["lo"] * 6 + [0] * 6},
    )
    options = [*LEARNS, "train.heads={extra: {weight: 0.5}, hue: {loss: focal}}"]
    result = foldwise.run(config, *options)
    assert result["score"] > 0.9
    assert pd.read_csv(result["submission"], dtype=str).target.tolist() == wanted.value.tolist()

    columns = ["hue_b", "hue_g", "hue_r", "grade", "red"]
    loose = foldwise.load("data/runs/own").predict([f"root/test/p{n}.jpg" for n in TEST])
    assert loose[columns].to_numpy() == pytest.approx(
        pd.read_csv("data/runs/own/test.csv")[columns].to_numpy(), abs=1e-4
    )
    files = "{oof: data/runs/own/oof.csv, test: data/runs/own/test.csv}"
    assert foldwise.ensemble(config, *options, "name=both", f"ensemble.members=[own, {files}]")["score"] > 0.9
    assert "hue: Confusion matrix" in Path(foldwise.report(config, *options)["path"]).read_text()
    assert rerun(config, options, monkeypatch).target.astype(str).tolist() == wanted.value.tolist()


def test_an_auxiliary_head_shapes_the_weights_and_not_the_folds():
    config = write_config(metric="f1", target="y")
    labels = {
        "id": [f"p{n}" for n in TRAIN],
        "y": [int(n % 3 == 0) for n in TRAIN],
        "hue": [n % 3 for n in TRAIN],
    }
    table(Path("root"), "train.csv", labels)
    foldwise.run(config, *LEARNS, "name=plain")
    foldwise.train(config, *LEARNS, "name=share", "train={epochs: 1, positive_share: 0.5, heads: {hue: {}}}")
    foldwise.run(config, *LEARNS, "train.heads.hue=multiclass")
    plain, helped = (pd.read_csv(f"data/runs/{name}/oof.csv", index_col=0) for name in ("plain", "own"))
    assert list(helped) == ["y", "fold"] and helped.fold.equals(plain.fold) and not helped.y.equals(plain.y)
    assert f1_score(labels["y"], helped.y[labels["id"]] > 0.5) == 1
    table(Path("root"), "train.csv", labels | {"hue": labels["hue"][::-1]})
    with pytest.raises(foldwise.InputError, match="labels were changed"):
        foldwise.train(config, *LEARNS, "train.heads.hue=multiclass")


def test_hooks_make_several_rows_of_an_image_and_shape_the_submission(monkeypatch):
    hooks = {"tables": "hooks.py:tidy", "submission": "hooks.py:shape"}
    config = write_config(
        id="visit", target="size", kind="uncertain", hooks=hooks, images={"files": "{patient}.jpg"}
    )
    Path("hooks.py").write_text(HOOKS)
    table(root := Path("root"), "weeks.csv", {"week": [0, 10]})
    table(root, "train.csv", {"patient": [f"p{n}" for n in TRAIN], "base": [100 + n % 3 * 50 for n in TRAIN]})
    table(root, "test.csv", {"patient": [f"p{n}" for n in TEST]})
    visits = [(n, week) for week in (0, 10) for n in TEST]
    sample(root, {"Visit": [f"p{n}_{week}" for n, week in visits], "Answer": "?"})
    written = pd.read_csv(foldwise.run(config, *LEARNS)["submission"])
    sizes, weeks = written.Answer.str.split(" in week ", expand=True).astype(int).to_numpy().T
    assert weeks.tolist() == [week for _, week in visits]
    assert sizes == pytest.approx([95 + n % 3 * 50 for n, _ in visits], abs=15)
    oof = pd.read_csv("data/runs/own/oof.csv")
    assert (oof.groupby(oof.visit.str.partition("_")[0]).fold.nunique() == 1).all()
    assert "size" in Path(foldwise.report(config, *LEARNS)["path"]).read_text()
    assert rerun(config, LEARNS, monkeypatch).equals(written)

import json
import shutil
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from individuals import write_individuals
from made_up import task_of
from miniatures_masks import miniature
from small_runs import SMALL
from workbench import command, tiny_config

import foldwise
from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import RunFolder
from foldwise.blending.members import Truth
from foldwise.cli import main
from foldwise.config import load_config
from foldwise.core.errors import FoldwiseError
from foldwise.planner.sweep.pruning import Pruner
from foldwise.runtime.context import WorkerContext
from foldwise.runtime.heartbeat import Heartbeat
from foldwise.runtime.pool import WorkerPool
from foldwise.runtime.worker import _answer
from foldwise.targets import metric_for

RATES = "sweep.values.train.lr=[1e-7, 0.03, 1e-8, 0.031]"
"""Two that learn nothing, and two that are as good as each other."""


class Killed(BaseException):
    pass


class Calls(list):
    """What the workers were asked, as (function, run), and what is to happen before the n-th call."""

    def __init__(self):
        self.before = {}

    def of(self, function):
        return [run for called, run in self if called == function]


@pytest.fixture
def calls(monkeypatch):
    """One core, in this process."""
    made = Calls()

    def serve(pool, take):
        with WorkerContext(pool._plan, Heartbeat()) as context:
            while call := take():
                made.before.pop(len(made), lambda: None)()
                made.append((call.target.rpartition(":")[2], call.label.removesuffix(": ")))
                call.then(_answer(context, call.target, call.arguments)[1])

    monkeypatch.setattr(WorkerPool, "serve", serve)
    monkeypatch.setenv("FOLDWISE_LOG", "train.log")
    return made


@pytest.fixture
def config(toy_root, tmp_path):
    return quick_config(toy_root, tmp_path)


def quick_config(root, work, *overrides):
    quick = "train={epochs: 3, batch_size: 4, image_size: 8}", "augment.transforms=[]", "task.metric=log_loss"
    return tiny_config(root, work, *quick, *overrides)


def by_value(result, key="train.lr"):
    return {row["values"][key]: row for row in result["runs"]}


def tensors(config, name):
    from foldwise.modeling.checkpoint import read_checkpoint

    files = sorted((config.paths.data / "runs" / name).glob("*/model.safetensors"))
    return [{key: value.tolist() for key, value in read_checkpoint(file)[0].items()} for file in files]


def test_a_grid_stops_the_poor_and_its_best_is_an_ordinary_run(config, calls, capsys):
    result = foldwise.sweep(config, RATES)
    rows, said = by_value(result), capsys.readouterr().out

    assert [rows[lr]["state"] for lr in (1e-7, 1e-8, 0.03, 0.031)] == ["stopped"] * 2 + ["finished"] * 2
    assert (rows[1e-7]["score"], rows[1e-7]["folds"], rows[0.03]["folds"]) == (None, [], [0, 1])
    assert "stopped early after epoch 1 of 3 in fold 0" in rows[1e-7]["notes"][0]
    assert result["best"] == min(rows[0.03], rows[0.031], key=lambda row: row["score"])["name"]
    assert "flattered by the choosing" in said and "best of 4 trials" in said
    assert len(list((config.paths.data / "shards").iterdir())) == 1

    compared = foldwise.runs(config, RATES)
    assert compared["rows"] == 45
    assert {r["name"]: r["score"] for r in compared["runs"]} == {r["name"]: r["score"] for r in rows.values()}
    assert all("stopped early" in row["notes"][0] for row in compared["runs"][2:])
    assert {key for row in compared["runs"] for key in row["keys"]} == {"train.lr"}

    afresh = foldwise.run(result["config"], "name=afresh")
    assert afresh["score"] == pytest.approx(result["runs"][0]["score"], abs=1e-12)
    assert tensors(config, "afresh") == tensors(config, result["best"])

    foldwise.run(rows[1e-7]["config"])
    assert by_value(foldwise.sweep(config, RATES))[1e-7]["score"] > 1


def test_it_says_whether_the_best_is_within_noise(config, calls, capsys):
    overrides = "task.metric=accuracy", "sweep.prune=false", "sweep.values.train.lr=[1e-7, 0.03]"
    assert foldwise.sweep(config, *overrides)["within_noise"] == []
    assert "by more than noise" in capsys.readouterr().out

    result = foldwise.sweep(config, *overrides, "sweep.values.train.lr=[1e-7, 0.03, 0.031]")
    assert result["within_noise"] == [result["runs"][1]["name"]] != [by_value(result)[1e-7]["name"]]
    assert f"within noise of {result['runs'][1]['name']}" in capsys.readouterr().out


def test_a_trial_stopped_after_a_fold_narrows_no_comparison_and_can_be_let_on(config, calls):
    overrides = "train.epochs=2", "sweep.values.train.lr=[1e-7, 0.03]"
    poor = by_value(foldwise.sweep(config, *overrides))[1e-7]
    assert (poor["state"], poor["folds"], poor["score"]) == ("stopped", [0], None)
    assert foldwise.runs(config)["rows"] == 45
    assert "stopped early after fold 0" in Path(foldwise.report(config)["path"]).read_text()

    calls.clear()
    assert by_value(foldwise.sweep(config, *overrides, "sweep.prune=false"))[1e-7]["folds"] == [0, 1]
    assert calls.of("train_fit") == [poor["name"]]


def test_a_stopped_trial_goes_on_once_its_leader_is_gone(config, calls):
    first = by_value(foldwise.sweep(config, "sweep.values.train.lr=[1e-7, 0.03]", fold=0))
    calls.clear()
    assert by_value(foldwise.sweep(config, "sweep.values.train.lr=[1e-7, 0.03]", fold=0)) == first
    assert first[1e-7]["state"] == "stopped" and not calls
    assert foldwise.sweep(config, "sweep.values.train.lr=[1e-7]", fold=0)["best"] == first[1e-7]["name"]


def test_trials_are_stopped_by_their_tuned_thresholds(tmp_path):
    """At 0.5 the timid one finds no positive, though it tells them all from the rest."""
    task, rows = task_of("binary", "f1"), np.arange(300)
    ids, labels = rows.astype(str).astype(object), (rows % 5 == 0).astype(np.float32)[:, None]
    values = {"timid": 0.1 + 0.2 * labels, "bold": np.where((rows % 7 == 0)[:, None], 1 - labels, labels)}
    for name in values:
        Predictions(ids, values[name]).save(tmp_path / name, task)
    timid, bold = field = [Mock(predictions_at=Mock(return_value=tmp_path / name)) for name in values]
    pruner = Pruner(metric_for(task), Truth.of(ids, labels, 0 * rows, rows))
    assert pruner.objection(timid, "epoch", field) is None
    assert "against 1.0000" in pruner.objection(bold, "epoch", field)


def test_mistakes_in_the_data_are_named_for_the_whole_sweep(toy_root, tmp_path, calls, capsys):
    root = shutil.copytree(toy_root, tmp_path / "root")
    table = pd.read_csv(root / "train.csv")
    table.assign(label=table.index == 0).astype({"label": int}).to_csv(root / "train.csv", index=False)
    pd.read_csv(path := root / "sample_submission.csv").assign(label=0.5).to_csv(path, index=False)
    (root / "train_images" / table["image_id"][1]).write_text("damaged")
    rare = "task={kind: binary, metric: auc}", "train.epochs=1", "sweep.values.train.lr=[0.03]"
    with pytest.raises(foldwise.InputError, match="1 of 56 images cannot be used"):
        foldwise.sweep(config := quick_config(root, tmp_path, *rare))

    config = load_config(config, ["task.on_missing=skip"])
    no_positive = 1 - int(pd.read_csv(foldwise.folds(config)["path"])["fold"][0])
    with pytest.raises(FoldwiseError, match="No trial"):
        foldwise.sweep(config, fold=no_positive)
    assert "the metric is undefined on these rows" in capsys.readouterr().out

    table.assign(label=table.index < 20).astype({"label": int}).to_csv(root / "train.csv", index=False)
    with pytest.raises(FoldwiseError, match="No trial"):
        foldwise.sweep(config)
    assert "as in name=toy-2." in capsys.readouterr().out


def test_it_builds_on_its_work_when_given_more_folds_values_and_keys(config, calls, capsys):
    config = load_config(config, ["train.epochs=1", "sweep={prune: false, values: {train.lr: [0.03]}}"])
    assert foldwise.sweep(config, fold=1)["runs"][0]["folds"] == [1]
    for overrides, fits in [
        ([], 1),
        ([], 0),
        (["sweep.values.train.lr=[0.02, 0.03]"], 2),
        (["sweep.values.train.mixup=[0, 0.2]"], 2),
    ]:
        calls.clear()
        result = foldwise.sweep(config, *overrides)
        assert len(calls.of("train_fit")) == fits and (fits or not calls)
    assert sorted(by_value(result, "train.mixup")) == [0, 0.2]
    assert "Leaving out 1 trial " in capsys.readouterr().out

    with pytest.raises(foldwise.InputError, match="name=toy-2"):
        foldwise.sweep(config, "folds.count=3")


def test_a_kill_or_the_clock_changes_no_result(toy_root, tmp_path, calls, monkeypatch):
    def kill():
        raise Killed

    def outcome(config, result):
        return [(r["name"], r["state"], r["score"], tensors(config, r["name"])) for r in result["runs"]]

    rates = "sweep.values.train.lr=[1e-7, 0.03]"
    whole, cut = (quick_config(toy_root, tmp_path / name, rates) for name in ("whole", "cut"))
    expected = outcome(whole, foldwise.sweep(whole))
    calls.before[len(calls) + 5] = kill
    with pytest.raises(Killed):
        foldwise.sweep(cut)

    with monkeypatch.context() as patch:
        now = time.time
        calls.before[len(calls) + 3] = lambda: patch.setattr("time.time", lambda: now() + 3600)
        late = foldwise.sweep(cut, hours=1)
    assert late["best"] is None and late["left"] == 1 and "time is up" in late["stopped"]

    carried = quick_config(toy_root, tmp_path / "carried", rates, f"train.resume_from={tmp_path / 'cut'}")
    calls.clear()
    assert outcome(carried, foldwise.sweep(carried)) == expected
    assert len(set(calls.of("train_fit"))) == 1
    assert outcome(cut, foldwise.sweep(cut, hours=1)) == expected


def test_a_failure_ends_only_its_own_trial(config, calls):
    config = load_config(config, ["train.epochs=1", "sweep.prune=false"])
    fits, never = (json.dumps({"name": "tiny:Greedy", "args": {"rows": rows}}) for rows in (2, 0))

    result = foldwise.sweep(config, "sweep.values.train.lr=[1e30, 0.03]", fold=0)
    assert [row["state"] for row in result["runs"]] == ["finished", "failed"]
    assert "NaN" in result["runs"][1]["notes"][0]
    calls.clear()
    with pytest.raises(FoldwiseError, match="No trial"):
        foldwise.sweep(config, "sweep.values.train.lr=[1e30]", fold=0)
    assert not calls
    with pytest.raises(FoldwiseError, match="No trial"):
        foldwise.sweep(config, "sweep.values.train.lr=[1e30]", "device.precision=fp32", fold=0)
    assert len(calls.of("train_fit")) == 1

    for _ in range(2):
        calls.clear()
        split, failed = foldwise.sweep(config, f"sweep.values.model=[{never}, {fits}]", fold=0)["runs"]
        assert (split["state"], failed["state"]) == ("finished", "failed") and "memory" in failed["notes"][0]
        assert failed["name"] in {run for _, run in calls}


@pytest.mark.slow
def test_masks_are_stopped_by_their_own_metric(tmp_path, calls):
    learns = "model={name: 'miniatures_masks:pixelwise', decoder: null, presence: false}", "train.epochs=6"
    config = miniature("salt", tmp_path, *learns, count=30)
    rows = by_value(foldwise.sweep(config, "sweep.values.train.lr=[1e-7, 0.1]"))
    assert rows[1e-7]["state"] == "stopped" and rows[0.1]["score"] > 0.5


@pytest.mark.slow
def test_individuals_are_compared_by_their_ranked_lists(tmp_path, calls, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_individuals(Path("root"))
    learns = "model={name: 'individuals:grid_of_colours', pooling: null}", "augment.transforms=[]"
    steps = "train={image_size: 16, epochs: 12, batch_size: 8}", "task.top_k=8"
    rows = by_value(foldwise.sweep("whale", *SMALL, *learns, *steps, "sweep.values.train.lr=[1e-9, 0.005]"))
    assert rows[1e-9]["state"] == "stopped" and rows[0.005]["score"] > 0.8


def test_a_probe_is_a_trial_like_any_other(config, calls):
    result = foldwise.sweep(config, "sweep.values.model.probe=[true, null]", "sweep.prune=false", fold=0)
    probe = by_value(result, "model.probe")[True]
    assert calls.of("fit_probes") == [probe["name"]] and len(calls.of("train_fit")) == 1
    assert foldwise.run(probe["config"], "name=afresh", fold=0)["score"] == pytest.approx(probe["score"])


def test_a_search_goes_on_to_more_trials(config, calls):
    section = "sweep={trials: 2, values: {train.lr: {low: 1e-3, high: 0.1, log: true}}}"
    first = foldwise.sweep(config, section, "train.epochs=1", fold=0)
    calls.clear()
    more = foldwise.sweep(config, section, "train.epochs=1", "sweep.trials=3", fold=0)
    assert len(by_value(more)) == 3 and by_value(first).keys() < by_value(more).keys()
    assert len(calls.of("train_fit")) == 1
    assert all(load_config(row["config"]).train.lr == lr for lr, row in by_value(more).items())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["sweep.values.model.name=[tiny:Tiny, resnet81]"], 'timm has no model "resnet81"'),
        (["sweep.values.train.optimizer=[adamw, adamm]"], "with train.optimizer=adamm"),
        (["sweep.values.train.init_from=[null, absent]"], "absent"),
        (["sweep.values.model.args.widht=[1, 2]", "model.name=test_resnet"], "widht"),
        ([RATES, "sweep.trials=3"], "pip install '.[optuna]'"),
        ([RATES, "--hours", "0"], "--hours"),
        ([RATES, "--fold", "2"], "fold"),
        ([], "nothing to sweep"),
    ],
)
def test_a_mistake_is_refused_before_anything_trains(config, calls, capsys, monkeypatch, overrides, message):
    monkeypatch.setitem(sys.modules, "optuna", None)
    path = config.paths.data.with_name("toy.yaml")
    path.write_text(config.model_dump_json(exclude_unset=True))
    assert main(["sweep", str(path), *overrides]) == 2
    assert message in capsys.readouterr().err
    assert not list(config.paths.data.glob("runs/*/run.json"))


def test_the_section_outdates_nothing_and_other_verbs_ignore_it(config, calls):
    foldwise.train(config, "train.epochs=1", fold=0)
    calls.clear()
    foldwise.train(config, "train.epochs=1", "sweep.values.train.lrr=[1, 2]", fold=0)
    assert not calls


def test_the_first_format_of_a_trial_still_opens(config, calls, capsys):
    sample = Path(__file__).parents[1] / "formats" / "format2" / "sweep" / "trial.json"
    (run := config.paths.data / "runs" / "toy-908709b6").mkdir(parents=True)
    shutil.copy(sample, run)
    with pytest.raises(FoldwiseError, match="No trial"):
        foldwise.sweep(config, "sweep.values.train.lr=[1e-8]")
    assert not calls and f"{run.name}: stopped early after epoch 1" in capsys.readouterr().out


@pytest.mark.slow
def test_trials_take_a_core_each_and_share_its_worker(toy_root, tmp_path):
    pytest.importorskip("torch_xla")
    config = quick_config(toy_root, tmp_path, "device={kind: xla-cpu, cores: 2}", RATES)
    done = command(config, "sweep", "--json", "--fold", "0", "--hours", "1")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert [row["state"] for row in result["runs"]] == ["finished"] * 2 + ["stopped"] * 2
    assert load_config(result["config"]).device.mode == "folds"
    assert {fit.cores for fit in RunFolder(config.paths.data / "runs" / result["best"]).results()} == {1}
    logs = sorted(path.name for path in config.paths.data.glob("runs/*/*.log"))
    assert logs == ["train-core0.log", "train-core1.log"]

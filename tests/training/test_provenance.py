"""Whatever changed underneath, a result is built again or refused with the true cause."""

import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from project import (
    CONFIG,
    RUN,
    add_row,
    cut_short,
    draw,
    drop_row,
    edit_table,
    mend_label,
    read,
    true_log_loss,
    write_project,
    zero_the_end,
)
from safetensors.torch import save_file
from tiny import Tiny
from workbench import work_here

import foldwise
from foldwise import InputError
from foldwise.config import load_config
from foldwise.session import Session
from foldwise.training.trainer import Trainer

WEIGHTS = RUN / "fold0-seed0/model.safetensors"
BLEND = ("name=final", "ensemble.members=[a]")


@pytest.fixture(autouse=True)
def calls(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    write_project()
    return work_here(monkeypatch)


def assert_same(one, other):
    pd.testing.assert_frame_equal(read(one), read(other), atol=1e-6)


def replace_test_images():
    for number, path in enumerate(sorted(Path("comp/test_images").iterdir())):
        draw(path, 501 + number)


@pytest.mark.parametrize("through", [(), BLEND], ids=["its own config", "a blend"])
def test_test_images_of_the_same_size_and_time_are_predicted_again(calls, through):
    foldwise.run(CONFIG)
    before = read(RUN / "test.csv")
    replace_test_images()
    add_row("test", 77)
    foldwise.run(CONFIG, *through)
    assert calls.count("train_fit") == 2
    assert_same(RUN / "test.csv", foldwise.predict(CONFIG, "paths.data=clean")["test"])
    assert (read(RUN / "test.csv").loc[before.index] != before).all(axis=None)


def test_replaced_training_images_are_refused_by_name_and_predicted_again_for_a_blend():
    before = read(foldwise.predict(CONFIG)["oof"])
    draw("comp/train_images/train03.bmp", 904)
    with pytest.raises(InputError, match=r"1 training images of fold . were replaced"):
        foldwise.predict(CONFIG)
    assert "1 images were replaced" in foldwise.ensemble(CONFIG, *BLEND)["caveats"][0]
    assert list(before.index[(read(RUN / "oof.csv") - before).abs().max(axis=1) > 1e-6]) == ["train03"]


def test_a_copy_elsewhere_is_neither_trained_nor_predicted(calls, tmp_path, monkeypatch):
    score = foldwise.run(CONFIG)["score"]
    calls.clear()
    monkeypatch.chdir(shutil.copytree(".", tmp_path / "there", copy_function=shutil.copyfile))
    assert foldwise.run(CONFIG, f"task.root={tmp_path}/there/comp")["score"] == score
    shutil.rmtree("comp/train_images"), shutil.rmtree("comp/test_images"), shutil.rmtree("data/shards")
    assert foldwise.run(CONFIG, *BLEND)["score"] == score and not calls


def test_after_mending_the_models_are_scored_on_todays_labels_and_not_trained_on(calls):
    foldwise.predict(CONFIG)
    calls.clear()
    mend_label(0), mend_label(1), drop_row(5)
    result = foldwise.predict(CONFIG)
    assert result["score"] == pytest.approx(true_log_loss(result["oof"]), abs=1e-5)
    assert len(read(result["oof"])) == 17 and "today's labels" in result["notes"][0] and not calls
    blend = foldwise.ensemble(CONFIG, *BLEND)
    assert blend["score"] == pytest.approx(result["score"]) and "today's labels" in blend["caveats"][0]
    for verb, more in ((foldwise.train, ()), (foldwise.predict, ("train.seeds=[0, 1]",))):
        with pytest.raises(
            InputError, match=r"cannot be trained on: .*(labels were changed|rows were dropped)"
        ):
            verb(CONFIG, *more)


def test_a_new_row_is_validated_unless_the_model_has_seen_its_picture():
    foldwise.predict(CONFIG)
    add_row("train", 40)
    session = Session(load_config(CONFIG))
    assert len(session.stored_oof(session.run).oof.ids) == 18
    assert "train40" in read(foldwise.predict(CONFIG)["oof"]).index
    folds = read(RUN / "oof.csv").fold
    other = folds.index[folds != folds["train40"]][0]
    shutil.copy(f"comp/train_images/{other}.bmp", "comp/train_images/train40.bmp")
    with pytest.raises(InputError, match=r"has learned from 1 rows that now validate it.*train40"):
        foldwise.predict(CONFIG)
    assert foldwise.ensemble(CONFIG, *BLEND)["rows"] == 18


def test_a_trial_on_a_few_rows_does_not_pass_for_a_run_on_all():
    table = Path("comp/train.csv").read_text()
    edit_table("train", lambda rows: rows[:6])
    foldwise.train(CONFIG)
    Path("comp/train.csv").write_text(table)
    with pytest.raises(InputError, match="6 of the 9 training rows of fold 0 are new"):
        foldwise.run(CONFIG)


def test_an_unfinished_fold_finishes_after_its_parent_is_deleted(monkeypatch):
    foldwise.train(CONFIG, fold=0)
    child = ("train={init_from: a, epochs: 2}",)
    whole = foldwise.train(CONFIG, "name=whole", *child, fold=0)["folds"][0]["checkpoint"]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "has_epochs_left", lambda trainer: 1 / (1 - len(trainer._history)))
        foldwise.train(CONFIG, "name=b", *child, fold=0)
    shutil.rmtree(RUN)
    resumed = foldwise.train(CONFIG, "name=b", *child, fold=0)["folds"][0]["checkpoint"]
    assert Path(resumed).read_bytes() == Path(whole).read_bytes()


def test_another_metric_scores_anew_and_counts_only_where_it_picked_the_epoch(calls):
    foldwise.predict(CONFIG, "task.metric=accuracy")
    result = foldwise.predict(CONFIG)
    assert result["score"] == pytest.approx(true_log_loss(result["oof"]), abs=1e-5)
    for fold in foldwise.train(CONFIG)["folds"]:
        assert fold["score"] == pytest.approx(true_log_loss(fold["oof"]), abs=1e-5)
    assert calls.count("train_fit") == calls.count("predict_fit") == 2
    foldwise.train(CONFIG, "name=b", "train.keep=best", fold=0)
    with pytest.raises(InputError, match=r"task.metric \(log_loss, now accuracy\)"):
        foldwise.train(CONFIG, "name=b", "train.keep=best", "task.metric=accuracy", fold=0)


def test_another_order_of_two_classes_is_refused():
    edit_table("train", lambda table: table.replace("green", "red"))
    edit_table("sample_submission", lambda table: table.assign(label="red"))
    foldwise.predict(CONFIG, "task.classes=[blue, red]")
    with pytest.raises(InputError, match=r"task.classes \(\[blue, red\], now \[red, blue\]\)"):
        foldwise.predict(CONFIG, "task.classes=[red, blue]")
    with pytest.raises(InputError, match="in that run's order"):
        foldwise.ensemble(CONFIG, *BLEND, "task.classes=[red, blue]")


def test_first_weights_count_by_content_and_may_move_or_go(calls):
    for seed, folder in enumerate(("one", "two")):
        torch.manual_seed(seed)
        Path(folder).mkdir()
        save_file(Tiny(3).state_dict(), f"{folder}/w.safetensors")
    foldwise.train(CONFIG, "model.pretrained=one/w.safetensors")
    with pytest.raises(InputError, match=r"model.pretrained \(one/w.safetensors, now two/w.safetensors\)"):
        foldwise.train(CONFIG, "model.pretrained=two/w.safetensors")
    Path("one/w.safetensors").rename("moved.safetensors")
    for path in ("one/w.safetensors", "moved.safetensors"):
        foldwise.predict(CONFIG, f"model.pretrained={path}")
    Path("two/w.safetensors").rename("one/w.safetensors")
    with pytest.raises(InputError, match=r"the contents of one/w.safetensors have changed"):
        foldwise.predict(CONFIG, "model.pretrained=one/w.safetensors")
    assert calls.count("train_fit") == 2


@pytest.fixture
def modules(monkeypatch):
    Path("mine").mkdir()
    Path("mine/__init__.py").touch()
    monkeypatch.syspath_prepend(Path.cwd())
    yield Path("mine")
    for name in [name for name in sys.modules if name.partition(".")[0] == "mine"]:
        del sys.modules[name]


def test_a_module_counts_with_what_it_imports_and_without_its_neighbours(modules):
    (modules / "net.py").write_text("from .parts import Tiny\n")
    (modules / "parts.py").write_text("from tiny import Tiny\n")
    foldwise.predict(CONFIG, model := "model.name=mine.net:Tiny")
    (modules / "notes.py").write_text("unrelated = 1\n")
    foldwise.predict(CONFIG, model)
    (modules / "parts.py").write_text("from tiny import Faulty as Tiny\n")
    with pytest.raises(InputError, match=r"model.name \(the contents of mine.net:Tiny have changed"):
        foldwise.predict(CONFIG, model)
    replace_test_images()
    with pytest.raises(InputError, match=r"mine.net:Tiny has been edited"):
        foldwise.ensemble(CONFIG, *BLEND)


def test_an_edited_metric_module_scores_anew_in_one_process(modules):
    scores = []
    for factor in (1, 7):
        text = f"import sklearn.metrics as m\ndef score(y, p): return {factor} * m.accuracy_score(y, p)"
        (modules / "metric.py").write_text(text)
        scores.append(foldwise.ensemble(CONFIG, "task.metric=mine.metric:score")["score"])
    assert scores[1] == pytest.approx(7 * scores[0]) and scores[0]


def test_a_retrained_fold_is_averaged_again():
    foldwise.predict(CONFIG)
    before = read(RUN / "test.csv")
    shutil.rmtree(WEIGHTS.parent)
    foldwise.predict(CONFIG, "device.precision=bf16")
    mean = sum(map(read, RUN.glob("fold*/tta-*/test.csv"))) / 2
    pd.testing.assert_frame_equal(read(RUN / "test.csv"), mean, atol=1e-6)
    assert not read(RUN / "test.csv").equals(before)


@pytest.mark.parametrize("damage", [zero_the_end, cut_short, Path.unlink])
def test_damaged_weights_are_named_wherever_they_would_be_used(damage):
    foldwise.run(CONFIG)
    damage(WEIGHTS)
    uses = [
        (foldwise.predict,),
        (foldwise.bundle,),
        (lambda _: foldwise.load(RUN),),
        (foldwise.ensemble, *BLEND),
        (foldwise.train, "name=b", "train.init_from=a"),
        (foldwise.train, "paths.data=other", "train.resume_from=data"),
    ]
    for verb, *overrides in uses:
        with pytest.raises(InputError, match=f"{WEIGHTS} is (damaged|missing)"):
            verb(CONFIG, *overrides)


@pytest.mark.parametrize("file", ["fold0-seed0/tta-*/test.csv", "fold0-seed0/oof.csv", "test.csv"])
def test_damaged_predictions_are_named_and_made_again(file, capsys):
    foldwise.predict(CONFIG)
    path = next(RUN.glob(file))
    before = path.read_text(), (RUN / "test.csv").read_text()
    cut_short(path)
    foldwise.ensemble(CONFIG, *BLEND)
    assert (path.read_text(), (RUN / "test.csv").read_text()) == before
    assert f"{path} is missing, cut short" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda: mend_label(0), "the labels in train.csv"),
        (replace_test_images, "the images in test_images"),
        (lambda: (shutil.rmtree(RUN), foldwise.train(CONFIG, "train.lr=0.01")), "the model a/fold0-seed0"),
    ],
)
def test_a_stored_blend_is_not_sent_bundled_or_reported_once_its_inputs_change(change, cause, monkeypatch):
    pytest.importorskip("kagglesdk")  # The other stacks have none.
    monkeypatch.setattr("foldwise.commands.submit.require_credentials", lambda: None)
    monkeypatch.setattr("foldwise.commands.submit.Kaggle", None)
    foldwise.train(CONFIG)
    foldwise.ensemble(CONFIG, *BLEND)
    change()
    with pytest.raises(InputError, match=f"final.json is out of date: {cause}"):
        foldwise.submit(CONFIG, *BLEND, "task.competition=toy")
    if "images" not in cause:
        with pytest.raises(InputError, match=cause):
            foldwise.bundle(CONFIG, *BLEND)
    if "labels" in cause:
        assert f"out of date: {cause}" in Path(foldwise.report(CONFIG, *BLEND)["path"]).read_text("utf-8")
    foldwise.ensemble(CONFIG, *BLEND)
    foldwise.bundle(CONFIG, *BLEND)


def test_without_its_records_a_run_is_still_known_by_its_checkpoints(calls):
    foldwise.train(CONFIG)
    for path in (RUN / "run.json", *RUN.glob("*/origin.json")):
        path.unlink()
    with pytest.raises(InputError, match=r"train.lr \(0.05, now 0.01\)"):
        foldwise.predict(CONFIG, "train.lr=0.01")
    with pytest.raises(InputError, match="other tables, folds"):
        foldwise.predict(CONFIG, "folds.seed=1")
    foldwise.predict(CONFIG)
    assert calls.count("train_fit") == 2 and (RUN / "run.json").is_file()


def test_resume_from_takes_only_the_same_run_and_may_then_go(calls):
    foldwise.train(CONFIG, "paths.data=earlier")
    with pytest.raises(InputError, match=r"resume_from.*another train.lr"):
        foldwise.train(CONFIG, "train={resume_from: earlier, lr: 0.01}")
    foldwise.train(CONFIG, "train.resume_from=earlier")
    draw("comp/train_images/train03.bmp", 904)
    with pytest.raises(InputError, match=r"resume_from.*other image files"):
        foldwise.train(CONFIG, "train.resume_from=earlier", "paths.data=third")
    draw("comp/train_images/train03.bmp", 3)
    shutil.rmtree("earlier")
    foldwise.train(CONFIG, "train.resume_from=earlier")
    assert calls.count("train_fit") == 2


def test_a_parent_that_trained_on_copies_of_the_validation_rows_is_refused(capsys):
    shutil.copytree("comp/train_images", "comp/old")
    for path in Path("comp/old").iterdir():
        path.rename(path.with_name(f"old_{path.name}"))
    pd.read_csv("comp/train.csv").assign(id=lambda t: "old_" + t.id).to_csv("comp/old.csv", index=False)
    extra = "task.extra=[{train: old.csv, train_images: old}]"
    foldwise.predict(CONFIG, extra, fold=0)
    assert "9 validation images of fold 0 are byte for byte among" in capsys.readouterr().out
    for parent in ("train.init_from=a", "train.pseudo_labels.teachers=a"):
        for data in ((), (extra, "folds.hash_distance=0")):
            with pytest.raises(InputError, match="never saw the validation rows of fold 0"):
                foldwise.train(CONFIG, "name=b", parent, *data, fold=0)


def test_a_copied_checkpoint_knows_its_rows_and_passes_them_on():
    foldwise.train(CONFIG, fold=0)
    shutil.copy(WEIGHTS, "first.safetensors")
    shutil.rmtree(RUN)
    with pytest.raises(InputError, match="has learned from 9 of the rows that validate fold 1"):
        foldwise.train(CONFIG, "name=b", "model.pretrained=first.safetensors", fold=1)
    # b trains on three other rows, so only through the file has it seen these.
    folds = read(foldwise.folds(CONFIG)["path"]).fold
    seen = folds.index[folds == 1]
    table = Path("comp/train.csv").read_text()
    edit_table("train", lambda rows: rows[~rows.id.isin(seen[:3])])
    foldwise.train(CONFIG, "name=b", "model.pretrained=first.safetensors", fold=0)
    Path("comp/train.csv").write_text(table)
    pd.Series(folds.index.isin(seen[:3]) ^ True, folds.index, name="fold").astype(int).to_csv("mine.csv")
    with pytest.raises(InputError, match="Its fold 0 has learned from 3 of them"):
        foldwise.train(CONFIG, "name=c", "train.init_from=b", "folds.file=mine.csv", fold=0)


def test_a_parent_may_be_deleted_and_may_not_be_exchanged(calls):
    foldwise.predict(CONFIG)
    child = ("name=b", "train={init_from: a, pseudo_labels: {teachers: a}}")
    add_row("test", 77)
    score = foldwise.predict(CONFIG, *child)["score"]
    assert "test77" in read(RUN / "test.csv").index
    add_row("test", 78)
    foldwise.train(CONFIG, *child)
    shutil.rmtree(RUN)
    assert foldwise.predict(CONFIG, *child)["score"] == score and calls.count("train_fit") == 4
    foldwise.train(CONFIG, "train.lr=0.01")
    with pytest.raises(InputError, match=r"train.init_from's a/fold0-seed0"):
        foldwise.predict(CONFIG, *child)

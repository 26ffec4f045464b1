"""The shipped configs for masks, each on a miniature of its layout, and the verbs on what they train."""

import runpy
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from kaggle_tree import mount, read_tree
from miniatures_masks import WRITERS, drawn, miniature, pixels_of
from stand_in import SLUG
from workbench import FOLD_0, train_here, work_here

import foldwise
from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import RunRecord
from foldwise.data.readers import ImageFiles
from foldwise.data.tables import load_test
from foldwise.kaggle.mounts import ROOT_VARIABLE
from foldwise.kaggle.offline.rehearsal import write_hidden_set
from foldwise.session import Session

SIZES = {"hippocampus": (24, 17), "uw-madison": (24, 17), "severstal": (16, 100), "hubmap": (161, 235)}
LEARNS = ["train={epochs: 6, lr: 0.01, warmup_epochs: 0.5}", "model.decoder={name: unet, args: {width: 4}}"]


PIXELWISE = ["model={name: 'miniatures_masks:pixelwise', decoder: null, presence: false}", "train.lr=0.1"]


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def stored(run, part):
    return Predictions.load(run / f"{part}.csv", RunRecord.load(run / "run.json").task)


def on_kaggle(config, folder, monkeypatch):
    """The config's bundle, unpacked beside the competition's test files."""
    files = {name: data for name, data in read_tree(folder / "competition").items() if "train" not in name}
    root = mount(folder / "kaggle", files, {"bundle": read_tree(Path(foldwise.bundle(config)["path"]))})
    (root / "input/competitions" / SLUG).rename(root / "input/competitions" / config.task.competition)
    (pack,) = root.rglob("*.pack")
    monkeypatch.setenv(ROOT_VARIABLE, str(root))
    monkeypatch.setattr("tempfile.tempdir", str(root / "scratch"))
    monkeypatch.chdir(folder)
    unpack = runpy.run_path(str(pack))["unpack"]
    unpack.__globals__["_make_importable"] = lambda *_: None
    return unpack(pack, root / "working")


@pytest.mark.parametrize("name", WRITERS)
def test_a_miniature_gives_a_submission_and_its_loose_files_the_same_masks(name, tmp_path, monkeypatch):
    work_here(monkeypatch)
    config = miniature(name, tmp_path)
    root, run = tmp_path / "competition", tmp_path / "data/runs" / name
    written, sample = read(foldwise.run(config, fold=0)["submission"]), read(root / "sample_submission.csv")
    assert list(written) == list(sample) and written.iloc[:, :-1].equals(sample.iloc[:, :-1])
    for text in written.iloc[:, -1]:
        pixels_of(text, SIZES.get(name, (21, 21)), config.task.masks.order)

    images, kept = root / config.task.test_images, stored(run, "test").values
    for loose, row in zip(foldwise.load(run).predict(images), kept, strict=True):
        np.testing.assert_allclose(loose, np.dstack([each.pixels() for each in row]), atol=1.1 / 255)
    assert loose.shape[:2] == ((70, 60) if name == "hubmap" else SIZES.get(name, (21, 21)))
    last = max(path for path in images.rglob("*") if path.is_file())
    np.testing.assert_allclose(foldwise.load(run).predict([last])[0], loose, atol=1.1 / 255)
    runs = read(foldwise.predict(str(run), images=str(images))["path"])
    assert sorted(runs.iloc[:, 1:].to_numpy().ravel()) == sorted(written.iloc[:, -1])


@pytest.mark.parametrize("resize", ["pad", "tile"])
def test_it_learns_where_the_boxes_are_and_every_verb_works(resize, tmp_path, monkeypatch):
    work_here(monkeypatch)
    shape, views = (30, 44), ["predict.tta=dihedral", "augment.transforms=[RandomRotate90, HorizontalFlip]"]
    options = [*PIXELWISE, *views, f"train={{resize: {resize}, epochs: 4}}", "task.metric=dice"]
    config = miniature("salt-small", tmp_path, *options, count=24, shape=shape)
    result = foldwise.run(config)
    assert result["score"] > 0.85 and len(result["thresholds"]) == 3
    truth = [drawn(number, shape)[1][0] for number in range(24, 28)]
    said = [pixels_of(text, shape, "columns") for text in read(result["submission"]).rle_mask]
    assert np.mean(np.not_equal(truth, said)) < 0.03

    page = Path(foldwise.report(config)["path"]).read_text()
    assert "Best masks" in page and "Green is found" in page
    assert foldwise.runs(config)["runs"][0]["score"] == pytest.approx(result["score"])
    models, file = (
        foldwise.load(tmp_path / "data/runs/salt-small"),
        tmp_path / "competition/test/images/025abc.png",
    )
    np.testing.assert_array_equal(*models.predict([file, cv2.imread(str(file))]))
    assert models.embed([file]).ndim == 2


def test_runs_of_other_sizes_blend_and_the_bundle_gives_the_same_submission(tmp_path, monkeypatch):
    work_here(monkeypatch)
    asked = set()
    monkeypatch.setattr("foldwise.kaggle.bundle.wheels_for", lambda names, _: asked.update(names) or {})
    foldwise.train(
        miniature("uw-madison", tmp_path, *LEARNS, "name=coarse", "train={image_size: 16, epochs: 1}")
    )
    own = [*LEARNS, "train.epochs=2", "ensemble.members=[coarse, uw-madison]"]
    searched = foldwise.ensemble(miniature("uw-madison", tmp_path, *own))
    assert sum(searched["weights"].values()) == pytest.approx(1) and 0 < searched["score"] <= 1
    config = miniature("uw-madison", tmp_path, *own, "ensemble.method=mean")
    written = read(foldwise.ensemble(config)["submission"])
    assert written.predicted.any()

    again = read(foldwise.infer(on_kaggle(config, tmp_path, monkeypatch))["submission"])
    assert "segmentation-models-pytorch" in asked
    ours, theirs = (
        [pixels_of(text, (24, 17), "rows") for text in each.predicted] for each in (written, again)
    )
    assert np.mean(np.not_equal(ours, theirs)) < 0.01  # Stored, each fold's probabilities were rounded.


def test_a_test_set_that_is_empty_until_the_rerun_gets_a_header_and_then_its_rows(tmp_path, monkeypatch):
    work_here(monkeypatch)
    monkeypatch.setattr("foldwise.kaggle.bundle.wheels_for", lambda *_: {})
    config, root = miniature("uw-madison", tmp_path), tmp_path / "competition"
    sample = read(root / "sample_submission.csv")
    sample[:0].to_csv(root / "sample_submission.csv", index=False)
    (root / "test").rename(tmp_path / "hidden")
    assert foldwise.run(config, fold=0)["submission"] is None
    path = Path(foldwise.infer(bundle := on_kaggle(config, tmp_path, monkeypatch))["submission"])
    assert path.read_text() == "id,class,predicted\n"

    monkeypatch.setenv("KAGGLE_IS_COMPETITION_RERUN", "1")
    with pytest.raises(foldwise.InputError, match="has no test rows"):
        foldwise.infer(bundle)
    mounted = next((tmp_path / "kaggle").rglob("sample_submission.csv"))
    sample.to_csv(mounted, index=False)
    (tmp_path / "hidden").rename(mounted.with_name("test"))
    assert foldwise.infer(bundle)["predicted"] == 3
    assert read(path).iloc[:, :2].equals(sample.iloc[:, :2])


def test_a_sample_with_a_class_column_and_no_rows_is_filled_from_the_test_images(tmp_path, monkeypatch):
    work_here(monkeypatch)
    config = miniature("severstal", tmp_path, *PIXELWISE)
    (tmp_path / "competition/sample_submission.csv").write_text("ImageId,ClassId,EncodedPixels\n")
    written = read(foldwise.run(config, fold=0)["submission"])
    assert written.iloc[:, :2].to_numpy().tolist() == [
        [f"0{n}f.jpg", k] for n in (10, 11, 12) for k in "1234"
    ]


def test_copies_are_found_among_images_with_masks(tmp_path):
    config = miniature("salt-small", tmp_path, "folds.hash_distance=0")
    images = tmp_path / "competition/train/images"
    for copy in ("002abc", "004abc", "005abc", "007abc"):
        (images / f"{copy}.png").write_bytes((images / "001abc.png").read_bytes())
    folds = read(foldwise.folds(config)["path"]).set_index("id").fold
    assert folds[["001abc", "002abc", "004abc", "005abc", "007abc"]].nunique() == 1


@pytest.mark.parametrize("name", ["uw-madison", "severstal", "hubmap"])
def test_a_rehearsal_lays_its_rows_out_as_the_competition_does(name, tmp_path):
    session = Session(miniature(name, tmp_path))
    task = session.config.task
    write_hidden_set(task, session.root, session.competition, 5, tmp_path / "hidden")
    hidden = load_test(task, str(tmp_path / "hidden"), session.competition.task)
    assert (ImageFiles(hidden.folders, task.images).sizes > 0).tolist() == [True] * 5


def test_an_image_that_is_skipped_gets_an_empty_mask(tmp_path, monkeypatch):
    work_here(monkeypatch)
    config = miniature("salt-small", tmp_path, "task.on_missing=skip", *PIXELWISE)
    for part, ids in {"train": ("001abc", "002abc"), "test": ("013abc", "014abc")}.items():
        (tmp_path / f"competition/{part}/images/{ids[0]}.png").unlink()
        (tmp_path / f"competition/{part}/images/{ids[1]}.png").write_bytes(b"not a picture")
    result = foldwise.run(config)
    assert result["rows"] == 12 and 0 < result["score"] <= 10 / 12
    assert read(result["submission"]).rle_mask[1:3].tolist() == ["", ""]


def test_the_doctor_tries_masks_and_a_stopped_run_resumes_to_the_same_bits(tmp_path, monkeypatch):
    work_here(monkeypatch)
    whole, broken = (miniature("hubmap", tmp_path, "train.epochs=2", f"name={name}") for name in "ab")
    assert all(check["level"] != "fail" for check in foldwise.doctor(whole)["findings"])
    job, _ = train_here(whole)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("foldwise.training.trainer.Trainer.has_epochs_left", _interrupt_after_an_epoch)
        train_here(broken)
    resumed, result = train_here(broken)
    assert len(result.history) == 2
    assert job.run.fit(FOLD_0).oof.read_bytes() == resumed.run.fit(FOLD_0).oof.read_bytes()


def _interrupt_after_an_epoch(trainer):
    if trainer._history:
        raise KeyboardInterrupt
    return True


def test_masks_grow_with_their_images_from_epoch_to_epoch(tmp_path):
    _, result = train_here(miniature("salt-small", tmp_path, *PIXELWISE, "train.epochs=6", count=24))
    assert result.history[-1].loss < 0.8 * result.history[0].loss

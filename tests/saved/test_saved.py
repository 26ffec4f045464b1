"""A run's folder as a config, and a run's or a bundle's models on loose images."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import torch
from workbench import oof_of, tiny_config, train_here

import foldwise
from foldwise import InputError
from foldwise.cli import main
from foldwise.saved.config import open_config
from foldwise.session import Session

STORED = Path(__file__).parents[1] / "formats/format1"


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A finished project that has been moved, seen from another folder."""
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    return shutil.copytree(STORED, tmp_path / "moved")


def photos(project):
    return sorted((project / "competition/test_images").iterdir())


def expected(project):
    return pd.read_csv(project / "data/runs/toy/test.csv", index_col=0)


def test_a_moved_run_is_a_config_from_anywhere(project, capsys):
    (project / "submissions/toy.csv").unlink()
    result = foldwise.run("../moved/data/runs/toy/")
    assert result["submission"] == str(project / "submissions/toy.csv")
    assert Path(result["submission"]).read_text() == (STORED / "submissions/toy.csv").read_text()
    assert "Device" not in capsys.readouterr().out and not any(Path().iterdir())
    assert [run["name"] for run in foldwise.runs(project / "data/runs/toy")["runs"]] == ["toy", "unfinished"]


@pytest.mark.parametrize("moved", [False, True])
@pytest.mark.parametrize("data", ["data", "{home}/data", "../home/deep/data"])
@pytest.mark.parametrize("root", ["competition", "{home}/competition"])
def test_overrides_and_paths_of_any_form_come_back(tmp_path, monkeypatch, root, data, moved):
    home = shutil.copytree(STORED, tmp_path / "home", ignore=shutil.ignore_patterns("data"))
    monkeypatch.chdir(home)
    overrides = [f"task.root={root}", f"paths.data={data}", "train.lr=0.5", "name=mine"]
    session = Session(open_config("toy.yaml", [each.format(home=home) for each in overrides]))
    session.claim()
    run = session.run.path.resolve().relative_to(home)
    assert open_config(run).task == session.config.task
    monkeypatch.chdir(tmp_path)
    home = home.rename(tmp_path / "new") if moved else home
    config = open_config(home / run, ["train.epochs=7"])
    assert (config.name, config.train.lr, config.train.epochs) == ("mine", 0.5, 7)
    assert config.task.root == str(home / "competition") and config.paths.submissions == home / "submissions"
    assert config.model.name.startswith(f"{home / 'net.py'}:") and Session(config).run.path == home / run


def test_a_folder_that_is_no_run_in_its_place_is_refused(project):
    with pytest.raises(InputError, match=r"Name one of.*toy"):
        foldwise.folds(project / "data/runs")
    with pytest.raises(InputError, match="Move it to data/runs/alone"):
        foldwise.folds(shutil.copytree(project / "data/runs/toy", "alone"))
    with pytest.raises(InputError, match="neither a run nor a bundle"):
        foldwise.load(project)
    with pytest.raises(InputError, match="no finished model"):
        foldwise.load(project / "data/runs/unfinished")


@pytest.mark.parametrize("source", ["data/runs/toy", "bundle", "packed"])
def test_loaded_models_give_the_runs_test_predictions(project, source):
    if source == "packed":
        foldwise.bundle(project / "data/runs/toy")
        source = "data/bundles/toy"
    model = foldwise.load(shutil.move(project / source, "alone"))
    wanted, paths = pd.read_csv(STORED / "data/runs/toy/test.csv", index_col=0), photos(STORED)
    shutil.rmtree(project)
    found = model.predict(paths[::-1])
    assert list(found) == list(wanted) and list(found.index) == list(map(str, paths[::-1]))
    np.testing.assert_allclose(found, wanted[::-1], atol=1e-5)
    assert len(model.models) == 2 and all(isinstance(each, torch.nn.Module) for each in model.models)


def test_arrays_folders_and_embeddings(project):
    model, paths = foldwise.load(project / "data/runs/toy"), photos(project)
    arrays = [cv2.imread(str(path), cv2.IMREAD_COLOR_RGB) for path in paths]
    for images in (np.stack(arrays), [arrays[0], *paths[1:]], paths[0].parent):
        np.testing.assert_allclose(model.predict(images), expected(project), atol=1e-5)
    np.testing.assert_allclose(model.predict(paths * 15), np.tile(expected(project), (15, 1)), atol=1e-5)
    assert model.predict([]).shape == (0, 3)

    features = model.embed(paths)
    np.testing.assert_allclose(model.embed(arrays), features, atol=1e-5)
    last = [layer for layer in model.models[0].modules() if isinstance(layer, torch.nn.Linear)][-1]
    assert features.shape == (3, 2 * last.in_features) and len(np.unique(features, axis=0)) == 3

    Path("broken.png").write_bytes(paths[0].read_bytes()[:60])
    for bad, words in [("broken.png", "^broken.png cannot be read"), (arrays[0] / 255, "Array 1.*float64")]:
        with pytest.raises(InputError, match=words):
            model.predict([paths[0], bad])


def test_damaged_weights_are_never_loaded(project):
    foldwise.train(run := project / "data/runs/toy")
    weights = run / "fold1-seed0/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"oops")
    for use in (foldwise.load, lambda run: foldwise.predict(run, images=photos(project)[0].parent)):
        with pytest.raises(InputError, match=r"fold1-seed0/model.safetensors is damaged"):
            use(run)


def test_a_model_with_table_columns_asks_for_them(toy_root, tmp_path):
    root = shutil.copytree(toy_root, tmp_path / "root")
    table = pd.read_csv(root / "train.csv")
    table["age"] = np.where(table.index % 5, table.index, np.nan)
    table.to_csv(root / "train.csv", index=False)
    test_ids = pd.read_csv(root / "sample_submission.csv").iloc[:, :1]
    test_ids.assign(age=3).to_csv(root / "test.csv", index=False)
    quick = "model.name=test_resnet", "model.metadata=age", "train.epochs=1", "predict.tta=none"
    job, _ = train_here(tiny_config(root, tmp_path, *quick, "task.remap={age: {'-1': null}}"))
    model, oof = foldwise.load(job.run.path), oof_of(job)
    paths = [next(root.glob(f"train_images/{name}*")) for name in oof.ids]
    with pytest.raises(InputError, match="needs the columns age"):
        model.predict(paths)
    for given in (table[::-1], root / "train.csv", table.fillna(-1)):
        np.testing.assert_allclose(model.predict(paths, given), oof.values, atol=1e-5)
    with pytest.raises(InputError, match="has no row for"):
        model.predict(paths, table[:3])
    assert model.embed(paths[:2]).shape == (2, model.models[0].backbone.num_features)


@pytest.mark.slow
@pytest.mark.parametrize("files", [None, "{image_id}/*.png"])
def test_rows_of_several_files(toy_root, tmp_path, files):
    root = shutil.copytree(toy_root, tmp_path / "root")
    for photo in list(root.glob("*_images/*")):
        image = cv2.imread(str(photo))
        photo.unlink()
        photo.mkdir()
        for number, pixels in enumerate((image, 255 - image)):
            cv2.imwrite(str(photo / f"{number}.png"), pixels)
    quick = ["model.name=test_resnet", "task.images.items=2", "train.epochs=1", "predict.tta=none"]
    job, _ = train_here(tiny_config(root, tmp_path, *quick, *[f"task.images.files='{files}'"] * bool(files)))
    model, oof, folder = foldwise.load(job.run.path), oof_of(job), root / "train_images"
    np.testing.assert_allclose(model.predict([folder / name for name in oof.ids]), oof.values, atol=1e-5)
    np.testing.assert_allclose(model.predict(folder).loc[oof.ids], oof.values, atol=1e-5)
    found = model.predict(folder, root / "train.csv" if files else None)
    np.testing.assert_allclose(found.loc[oof.ids], oof.values, atol=1e-5)


def test_the_verb_predicts_a_folder_with_no_data_at_hand(project, capsys):
    run, new = shutil.move(project / "data/runs/toy", "alone"), Path("new")
    shutil.move(project / "competition/test_images", new)
    shutil.rmtree(project)
    (new / "test0002.png").rename(new / "=1+1.png")
    (new / "notes.txt").write_text("no image")
    found = pd.read_csv(foldwise.predict(run, images=new)["path"], index_col=0)
    assert list(found.index) == ["./=1+1.png", "test0000.png", "test0001.png"]
    np.testing.assert_allclose(found, pd.read_csv("alone/test.csv", index_col=0).iloc[[2, 0, 1]], atol=1e-5)
    assert main(["predict", run, "--images", "absent"]) == 2
    assert main(["predict", run, "train.image_size=64", "--images", "new"]) == 2
    assert "another train.image_size" in capsys.readouterr().err

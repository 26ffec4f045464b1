"""model.probe: an ordinary run, at the cost of one pass over the images."""

import shutil
from collections import Counter
from pathlib import Path

import miniatures_labels
import miniatures_mixed
import numpy as np
import pandas as pd
import pytest
from individuals import write_individuals
from small_runs import SMALL, rerun
from toy import write_competition
from workbench import FOLD_0, tiny_config, work_here

import foldwise
from foldwise.config import load_config
from foldwise.config.unused import unused_keys
from foldwise.core.errors import InputError
from foldwise.inference import embeddings
from foldwise.modeling.checkpoint import read_checkpoint
from foldwise.session import Session

PROBE = "model.probe=true"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    if not request.node.get_closest_marker("slow"):
        work_here(monkeypatch)
    monkeypatch.setattr("foldwise.kaggle.bundle.wheels_for", lambda *_: {})


def run(config, fold=None):
    with Session(config) as session:
        return session.run, session.predict(session.train(fold))


def head_of(folder):
    return read_checkpoint(folder.fit(FOLD_0).checkpoint)[0]["classifier.linear.weight"]


def test_all_folds_cost_one_pass_for_each_view_and_load_agrees(toy_root, tmp_path, monkeypatch):
    passes, predict = Counter(), embeddings.predict

    def counting(models, loader, rows, view, *others):
        passes.update((row, view) for row in rows)
        return predict(models, loader, rows, view, *others)

    monkeypatch.setattr(embeddings, "predict", counting)
    config = tiny_config(toy_root, tmp_path, "model.probe.views=hflip", "folds.count=3", "train.refit=true")
    folder, record = run(config)
    assert record.score == 1 and len(record.fits) == 4
    assert len(passes) == 56 * 2 and set(passes.values()) == {1}
    whole = foldwise.load(folder.path).predict(sorted(toy_root.glob("test_images/*")))
    np.testing.assert_allclose(whole, pd.read_csv(folder.test)[list(whole)], atol=1e-4)
    assert Path(foldwise.report(folder.path)["path"]).is_file()

    before = pd.read_csv(folder.test)
    shutil.rmtree(config.paths.data / "cache/embeddings")
    for predicted in folder.path.glob("*/tta-*"):
        shutil.rmtree(predicted)
    run(config)
    pd.testing.assert_frame_equal(pd.read_csv(folder.test), before, atol=1e-4)


def test_a_folds_head_owes_nothing_to_its_validation_rows(tmp_path):
    root = write_competition(tmp_path / "root")
    table = pd.read_csv(root / "train.csv")
    table.assign(fold=np.arange(45) % 2).drop(columns="label").to_csv(
        folds := tmp_path / "f.csv", index=False
    )
    keys = PROBE, f"folds.file={folds}"
    first, _ = run(tiny_config(root, tmp_path, *keys), 0)
    table.loc[::2, "label"] = np.roll(table.label[::2], 1)
    table.to_csv(root / "train.csv", index=False)
    second, record = run(tiny_config(root, tmp_path, *keys, "name=second"), 0)
    assert record.score == 0 and head_of(first).equal(head_of(second))


def test_the_decay_and_the_loss_shape_the_head_and_the_run(toy_root, tmp_path):
    def head(name, *keys):
        config = tiny_config(toy_root, tmp_path, "model.probe.weight_decay=0.1", f"name={name}", *keys)
        return head_of(run(config, 0)[0])

    plain = head("plain")
    assert head("weak", "model.probe.weight_decay=0.001").norm() > 2 * plain.norm()
    assert head("smooth", "train.label_smoothing=0.3").norm() < 0.9 * plain.norm()
    assert not head("weighted", "train.class_weights={red: 9}").allclose(plain, 0.05)
    assert head("again", "train.init_from=plain").allclose(plain, 1e-3, 1e-3)
    with pytest.raises(InputError, match=r"another model\.probe\.views"):
        head("plain", "model.probe=false")


def test_fine_tuning_starts_from_a_probes_head(toy_root, tmp_path):
    keys = "model.name=test_resnet", "train.image_size=32"
    probe, _ = run(tiny_config(toy_root, tmp_path, *keys, PROBE), 0)
    tuned, _ = run(tiny_config(toy_root, tmp_path, *keys, "name=b", "train={init_from: toy, lr: 1.0e-9}"), 0)
    assert head_of(tuned).allclose(head_of(probe), atol=1e-5)


@pytest.mark.parametrize(
    "name", ["aptos", "petfinder", "bengali", pytest.param("osic", marks=pytest.mark.slow)]
)
def test_the_bundle_gives_what_the_cache_did(name, monkeypatch):
    """Grades, amounts with table columns, heads, and volumes with an uncertainty."""
    root, options = Path("root"), [*SMALL, PROBE, "model.probe.weight_decay=1"]
    if name == "bengali":
        miniatures_mixed.bengali(root, pixels=14 * 24)
        options += ["task.images.shape=[14, 24]"]
    else:
        (miniatures_mixed.WRITERS | miniatures_labels.WRITERS)[name](root)
        options += ["task.images.items=2", "model.items=max"] * (name == "osic")
    options += ["model.metadata=[Group]"] * (name == "petfinder")
    written = pd.read_csv(foldwise.run(name, *options)["submission"])
    monkeypatch.delattr(embeddings.Probe, "predict")
    pd.testing.assert_frame_equal(rerun(name, options, monkeypatch), written, atol=1e-3, rtol=1e-3)


def test_individuals_are_found_by_whitened_neighbours():
    write_individuals(Path("root"))
    model = "model={name: 'individuals:grid_of_colours', pooling: null, probe: true}"
    assert foldwise.run("whale", *SMALL, model, "predict.tta=none")["score"] > 0.9
    stored = pd.read_csv((folder := Path("data/runs/whale")) / "test.csv")
    loaded = foldwise.load(folder).predict([f"root/test/{name}" for name in stored.Image])
    assert list(loaded.class_1) == list(stored.class_1)
    np.testing.assert_allclose(loaded.value_1, stored.value_1, atol=1e-4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["task.kind=segmentation"], "model.probe does not go with masks"),
        (["task.images.items=4", "model.items=gru"], "a probe cannot learn model.items=gru"),
        (["model.probe.views=dihedral", "train.image_size=[32, 64]"], "model.probe.views: dihedral swaps"),
    ],
)
def test_what_a_probe_cannot_do_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        load_config({}, [PROBE, *keys])


def test_a_key_that_a_probe_ignores_gets_a_warning():
    assert list(unused_keys(load_config({}, [PROBE, "train.epochs=3", "train.label_smoothing=0.1"]))) == [
        "train.epochs has no effect: it applies only without model.probe."
    ]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["data", "folds"])
def test_two_cores_give_what_one_does(toy_root, tmp_path, mode, monkeypatch):
    two, _ = run(tiny_config(toy_root, tmp_path / "two", PROBE, f"device={{cores: 2, mode: {mode}}}"))
    work_here(monkeypatch)
    one, _ = run(tiny_config(toy_root, tmp_path / "one", PROBE))
    for part in ("oof", "test"):
        pd.testing.assert_frame_equal(*(pd.read_csv(getattr(each, part)) for each in (two, one)), atol=1e-3)

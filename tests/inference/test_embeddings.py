"""Session.embeddings: what it returns, and what it computes again."""

import shutil

import cv2
import miniatures_inputs
import miniatures_masks
import numpy as np
import pytest
import torch
from tiny import Tiny
from toy import write_competition
from workbench import tiny_config, work_here

from foldwise.core.errors import OutOfTime
from foldwise.data.batch import Crop
from foldwise.inference import embeddings
from foldwise.runtime.heartbeat import Heartbeat, Stopped
from foldwise.session import Session

AS_STORED = "train.image_size=[40, 48]"


@pytest.fixture
def computed(monkeypatch):
    """The rows that have gone through a backbone."""
    work_here(monkeypatch)
    rows, predict = [], embeddings.predict

    def counting(models, loader, some, *others):
        rows.extend(some.tolist())
        return predict(models, loader, some, *others)

    monkeypatch.setattr(embeddings, "predict", counting)
    return rows


def embed(config, *arguments, **view):
    with Session(config) as session:
        return session.embeddings(*arguments, **view)


@pytest.mark.parametrize("flip", [0, 1])
def test_they_are_the_backbones_features_of_each_row(toy_root, tmp_path, computed, flip):
    config = tiny_config(toy_root, tmp_path, AS_STORED)
    found = embed(config, flip=flip)
    files = [*sorted(toy_root.glob("train_images/*")), *sorted(toy_root.glob("test_images/*"))]
    images = np.stack([cv2.imread(str(file))[:, :: -1 if flip else 1, ::-1] for file in files]) / 255
    images = (images - config.recipe.input.mean) / config.recipe.input.std
    torch.manual_seed(0)
    wanted = Tiny(0).eval()(torch.tensor(images).float().permute(0, 3, 1, 2)).detach().numpy()
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_only_what_shapes_them_has_them_computed_again(tmp_path, computed):
    root = write_competition(tmp_path / "root", train=12, test=3)

    def cost(*overrides, rows=None, **view):
        computed.clear()
        embed(tiny_config(root, tmp_path, *overrides), rows, **view)
        return sorted(computed)

    every = list(range(15))
    assert cost(rows=[7, 2, 7]) == [2, 7]
    assert cost() == [row for row in every if row not in (2, 7)]
    assert cost("name=other", "folds.seed=3", "train.batch_size=2", "model.probe=true") == []
    table = root / "train.csv"
    table.write_text(table.read_text().replace("0001.png,green", "0001.png,red"))
    cv2.imwrite(str(root / "train_images/train0004.png"), np.full((40, 48, 3), 9, np.uint8))
    assert cost() == [4]
    assert cost(flip=2) == cost(crop=Crop(0.5)) == every
    for change in ("train.image_size=24", "train.resize=pad", "model.args.batchnorm=false"):
        assert cost(change) == every, change
    for seed in (1, 2):  # One file's name, and other weights in it.
        torch.manual_seed(seed)
        torch.save(Tiny(0).state_dict(), tmp_path / "first.pth")
        assert cost(f"model.pretrained={tmp_path / 'first.pth'}") == every


def test_a_subset_comes_in_the_order_given(toy_root, tmp_path, computed):
    config = tiny_config(toy_root, tmp_path)
    assert np.array_equal(embed(config, [50, 3, 50, 9]), embed(config)[[50, 3, 50, 9]])
    assert embed(config, []).shape == (0, 8)


def test_they_go_on_after_a_stop_and_after_damage(toy_root, tmp_path, computed, monkeypatch):
    config = tiny_config(toy_root, tmp_path)

    def stop_midway(*_):
        if len(computed) > 20:
            raise Stopped("as asked")

    with monkeypatch.context() as patch, pytest.raises(OutOfTime, match="embedding"):
        patch.setattr(Heartbeat, "check", stop_midway)
        embed(config)
    assert 20 < len(computed) < 56
    whole = embed(config)
    assert sorted(computed) == list(range(56))
    chunk = min((config.paths.data / "cache/embeddings").rglob("*.npz"), key=lambda path: path.stat().st_size)
    chunk.write_bytes(chunk.read_bytes()[:-40])
    np.testing.assert_allclose(embed(config), whole, atol=1e-6)
    assert len(computed) == 56 + 8


def test_a_skipped_image_is_nan_and_a_copy_is_computed_once(tmp_path, computed):
    root = write_competition(tmp_path / "root", train=12, test=3)
    (root / "train_images/train0002.png").write_bytes(b"not a picture")
    shutil.copy(root / "train_images/train0000.png", root / "test_images/test0000.png")
    found = embed(tiny_config(root, tmp_path, "task.on_missing=skip"))
    assert np.flatnonzero(np.isnan(found).any(1)).tolist() == [2]
    assert np.array_equal(found[0], found[12]) and len(computed) == 13


@pytest.mark.parametrize("name", ["seti", "hpa", "panda", "adrenal", "salt", "hubmap"])
def test_every_kind_of_input_has_them(name, tmp_path, computed):
    miniatures = miniatures_masks if name in miniatures_masks.WRITERS else miniatures_inputs
    with Session(miniatures.miniature(name, tmp_path)) as session:
        found = session.embeddings()
        assert len(found) == len(session.competition.ids) and np.isfinite(found).all()
    assert found.shape[1] > 8 and len(np.unique(found, axis=0)) == len(found)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["kind: cpu, cores: 2, mode: folds", "kind: xla-cpu"])
def test_several_cores_give_what_one_does(toy_root, tmp_path, device):
    if "xla" in device:
        pytest.importorskip("torch_xla")
    found = embed(tiny_config(toy_root, tmp_path / "several", f"device={{{device}, precision: fp32}}"))
    with pytest.MonkeyPatch.context() as patch:
        work_here(patch)
        np.testing.assert_allclose(found, embed(tiny_config(toy_root, tmp_path / "one")), atol=1e-5)

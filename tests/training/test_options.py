"""Options that change what is learned, each on a short run."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss
from workbench import FOLD_0, oof_of, stop_at, tiny_config, train_here, weights_of

from foldwise.core.errors import OutOfTime
from foldwise.data.batch import epoch_order
from foldwise.modeling.checkpoint import read_checkpoint
from foldwise.modeling.pooling import Pooling
from foldwise.modeling.spec import Metadata
from foldwise.session import Session
from foldwise.training.fold_data import fold_data_for

BINARY = "task={target: red, kind: binary, metric: auc}"
RESNET = ("model.name=test_resnet", "train.image_size=32")


@pytest.fixture(scope="module")
def red_root(toy_root, tmp_path_factory):
    root = shutil.copytree(toy_root, tmp_path_factory.mktemp("red") / "root")
    pd.read_csv(root / "train.csv").eval("red = (label == 'red') * 1").to_csv(root / "train.csv", index=False)
    sample = root / "sample_submission.csv"
    pd.read_csv(sample)[["image_id"]].assign(red=0.5).to_csv(sample, index=False)
    return root


def moved(root, work, *overrides):
    """The names of the tensors that a second epoch changes."""
    steady = "train={schedule: constant, warmup_epochs: 0, weight_decay: 0}"
    first, second = (
        weights_of(
            train_here(tiny_config(root, work, *overrides, steady, f"train.epochs={n}", f"name=e{n}"))[0]
        )
        for n in (1, 2)
    )
    return {key for key in first if not first[key].equal(second[key])}


def test_torchs_cross_entropy_learns_a_binary_task_like_the_default(red_root, tmp_path):
    usual, _ = train_here(tiny_config(red_root, tmp_path, BINARY))
    job, _ = train_here(
        tiny_config(red_root, tmp_path, BINARY, "name=ce", "train.loss=torch.nn:CrossEntropyLoss")
    )
    np.testing.assert_allclose(oof_of(job).values, oof_of(usual).values, atol=1e-5)


@pytest.mark.parametrize("form", ["tuple", "dict"])
def test_an_auxiliary_classifier_is_trained(toy_root, tmp_path, form):
    model = f"model={{name: 'own_pieces:Wrapped', args: {{form: {form}}}}}"
    assert {"backbone.side.weight", "backbone.layers.6.weight"} <= moved(toy_root, tmp_path, model)


def test_a_plugins_normalisation_is_stored_with_its_weights(toy_root, tmp_path):
    model = "model={name: 'own_pieces:Normalised', args: {mean: [0.1, 0.2, 0.3]}}"
    spec = read_checkpoint(train_here(tiny_config(toy_root, tmp_path, model))[0].run.fit(FOLD_0).checkpoint)[
        1
    ]
    assert (spec.input.mean, spec.input.std) == ((0.1, 0.2, 0.3), (0.5, 0.5, 0.5))


def test_frozen_layers_keep_their_weights_and_statistics(toy_root, tmp_path):
    changed = moved(toy_root, tmp_path, *RESNET, "train.freeze_layers=2", "model.pooling=gem")
    parts = {key.removeprefix("backbone.").partition(".")[0] for key in changed}
    assert parts == {"layer2", "layer3", "layer4", "pooling", "classifier"}


def test_freezing_all_trains_the_classifier_alone(toy_root, tmp_path):
    changed = moved(toy_root, tmp_path, "train.freeze_layers=all")
    assert changed == {"backbone.layers.6.weight", "backbone.layers.6.bias"}


def test_a_losss_own_parameter_is_learned_and_resumed(toy_root, tmp_path):
    rich = "train={loss: 'own_pieces:Tempered', optimizer: lookahead_adamw, epochs: 5}"
    whole, _ = train_here(tiny_config(toy_root, tmp_path, rich))
    config = tiny_config(toy_root, tmp_path, rich, "name=broken")
    with pytest.raises(OutOfTime):
        train_here(config, heartbeat=stop_at(8))
    (scale,) = torch.load(max(tmp_path.glob("data/runs/broken/*/resume/*.pt")))["learner"][
        "criterion"
    ].values()
    assert abs(scale - 1) > 0.01
    torch.testing.assert_close(weights_of(train_here(config)[0]), weights_of(whole), rtol=0, atol=0)


def test_the_new_options_resume_exactly_together(red_root, tmp_path):
    decay = "train.optimizer={name: adamw, args: {layer_decay: 0.7}}"
    rich = (
        BINARY,
        *RESNET,
        decay,
        "model.pooling=gem",
        "train={freeze_layers: 1, positive_share: 0.5, ema: 0.9}",
    )
    whole, _ = train_here(tiny_config(red_root, tmp_path, *rich))
    config = tiny_config(red_root, tmp_path, *rich, "name=broken")
    with pytest.raises(OutOfTime):
        train_here(config, heartbeat=stop_at(4))
    torch.testing.assert_close(weights_of(train_here(config)[0]), weights_of(whole), rtol=0, atol=0)
    data = fold_data_for(whole, FOLD_0)
    steps, _ = epoch_order(data.train, 4, (0,), data.sampling_weights, data.positives)
    assert set(whole.competition.labels[steps[:-1].ravel()].reshape(-1, 4).sum(1)) == {2}


@pytest.mark.parametrize("kind", ["binary", "regression"])
def test_label_keys_that_do_not_apply_are_warned_of(red_root, tmp_path, capsys, kind):
    task = f"task={{target: red, kind: {kind}, metric: null, classes: [0, 1], separator: '|'}}"
    assert Session(tiny_config(red_root, tmp_path, task)).folds.count == 2
    said = capsys.readouterr().out
    assert said.count("task.separator has no effect") == 1
    assert said.count("task.classes has no effect") == (kind == "regression")


def test_rare_positives_reach_every_batch():
    rows = np.arange(4096)
    weights = np.where(rows < 40, 0.125 / 40, 0.875 / 4056)
    steps, _ = epoch_order(rows, 16, (0,), weights, rows[:40])
    assert set((steps < 40).sum(1)) == {2} and set(rows[:40]) <= set(steps.ravel())


def test_the_validation_loss_is_the_held_out_rows_cross_entropy(toy_root, tmp_path, capsys):
    job, result = train_here(tiny_config(toy_root, tmp_path))
    expected = log_loss(job.competition.labels[job.folds.split(0).valid].argmax(1), oof_of(job).values)
    assert result.history[-1].valid_loss == pytest.approx(expected, rel=1e-4)
    assert f"valid loss {expected:.4f}  accuracy" in capsys.readouterr().out


def test_gem_is_the_generalised_mean():
    places = torch.randn(2, 9, 4, generator=torch.Generator().manual_seed(0)) * 50
    torch.testing.assert_close(Pooling("gem")(places), places.clamp(min=1e-6).pow(3).mean(1).pow(1 / 3))


def test_metadata_far_outside_the_training_rows_is_bounded():
    metadata = Metadata.fit(pd.DataFrame({"constant": ["0.1"] * 12, "age": ["10", "30"] * 6}))
    encoded = metadata.encode(
        pd.DataFrame({"constant": ["0.1", "0.2", "1e30"], "age": ["35", "1e9", "-1e9"]})
    )
    np.testing.assert_allclose(encoded[:, [0, 2]], [[0, 1.5], [0, 3], [0, -3]], atol=1e-9)
    stored = Metadata(columns=[{"name": "constant", "mean": 0.1, "spread": 1.4e-17}])
    assert stored.encode(pd.DataFrame({"constant": ["0.2"]}))[0, 0] == 1

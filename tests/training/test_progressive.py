import pytest
import tiny
import torch
from workbench import assert_same_weights, job_for, stop_at, tiny_config, train_here

from foldwise.core.errors import InputError, OutOfTime
from foldwise.device import open_device
from foldwise.training import resume
from foldwise.training.fold_data import trial_data
from foldwise.training.schedule import input_at
from foldwise.training.trial_step import prove_step

GROWING = "train={epochs: 3, image_size: [32, 48], progressive: [0.5, 0.75], cutmix: 1, ema: 0.9}"


@pytest.mark.parametrize(
    ("epochs", "sides"),
    [
        (1, [128]),
        (2, [96, 128]),
        (3, [64, 96, 128]),
        (5, [64, 96, 96, 128, 128]),
        (6, [64, 64, 96, 96, 128, 128]),
    ],
)
def test_sizes_share_the_epochs_and_end_at_the_full_one(toy_root, tmp_path, epochs, sides):
    settings = f"train={{epochs: {epochs}, image_size: 128, progressive: [0.5, 0.75]}}"
    recipe = tiny_config(toy_root, tmp_path, settings).recipe
    assert [input_at(recipe, epoch).height for epoch in range(epochs)] == sides


def test_training_grows_and_validation_stays_at_the_full_size(toy_root, tmp_path, monkeypatch):
    seen, forward = {True: [], False: []}, tiny.Faulty.forward

    def watched(self, images):
        seen[self.training].append(tuple(images.shape[2:]))
        return forward(self, images)

    monkeypatch.setattr(tiny.Faulty, "forward", watched)
    train_here(tiny_config(toy_root, tmp_path, GROWING))
    assert seen[True] == [(16, 24)] * 3 + [(24, 32)] * 3 + [(32, 48)] * 3
    assert set(seen[False]) == {(32, 48)}


@pytest.mark.parametrize("step", [2, 3, 5])
def test_a_stopped_run_ends_like_an_unbroken_one(toy_root, tmp_path, monkeypatch, step):
    whole, _ = train_here(tiny_config(toy_root, tmp_path, GROWING, "name=whole"))
    monkeypatch.setattr(resume, "_WORTH_A_THREAD", 0)
    with pytest.raises(OutOfTime):
        train_here(tiny_config(toy_root, tmp_path, GROWING), heartbeat=stop_at(step))
    assert_same_weights(train_here(tiny_config(toy_root, tmp_path, GROWING))[0], whole)


def test_early_stopping_waits_for_the_full_size(toy_root, tmp_path):
    flat = "train={epochs: 6, progressive: 0.5, early_stopping: 1, lr: 1.0e-12, freeze_batchnorm: true}"
    assert len(train_here(tiny_config(toy_root, tmp_path, flat))[1].history) == 4


class Flat(torch.nn.Sequential):
    def __init__(self, num_classes):
        super().__init__(torch.nn.Flatten(), torch.nn.Linear(3 * 16 * 16, num_classes))


def test_a_model_of_one_size_is_refused_beforehand(toy_root, tmp_path):
    config = tiny_config(toy_root, tmp_path, f"model.name={__file__}:Flat", "train.progressive=0.5")
    competition, device = job_for(config).competition, open_device(config.device)
    with pytest.raises(InputError, match=r"train.progressive: .*Flat cannot train at 8 px"):
        prove_step(config.recipe, trial_data(config.recipe, competition), competition, device)

"""What is refused, and what is warned of, before anything is packed."""

import numpy as np
import pytest
from workbench import tiny_config

from foldwise.config import load_config
from foldwise.config.loading import shipped_configs
from foldwise.config.unused import unused_keys
from foldwise.core.errors import InputError
from foldwise.device.plan import choose
from foldwise.runtime.context import WorkerContext
from foldwise.runtime.heartbeat import Heartbeat
from foldwise.session import Session
from foldwise.training.preflight import preflight

RESNET = "model.name=test_resnet"
CROP = "{name: RandomCrop, args: {height: 32, width: 32}}"


@pytest.fixture
def check(toy_root, tmp_path):
    def check(*overrides):
        config = tiny_config(toy_root, tmp_path, *overrides)
        stored = [np.zeros((20, 24, 3), np.uint8)]
        with WorkerContext(choose(config.device), Heartbeat()) as context:
            preflight(context, config.recipe, Session(config).competition, 1, tmp_path, stored)

    return check


@pytest.mark.parametrize(
    ("overrides", "named", "not_named"),
    [
        ([RESNET, "train.batch_size=1"], "batch_size=2, or with train.freeze_batchnorm=true, or", "args"),
        ([RESNET, "model.args={in_chans: 1, drop_rate: 0.1}"], "with no model.args.in_chans.", "image_size"),
        (["model.name=test_convnext"], "train.image_size=32", "batch_size"),
        (["model.name=own_pieces:Detached"], "model.name", "image_size"),
        (["model.pooling=gem"], "no model.pooling", "image_size"),
        ([f"augment.transforms=[{CROP}]"], "Raise shards.size", "PadIfNeeded"),
        ([f"augment.transforms=[RandomResizedCrop, {CROP}]"], "PadIfNeeded", "shards.size"),
        (["train.loss=own_pieces:without_gradient"], "train.loss cannot", "model.name"),
        (["train={loss: 'torch.nn:NLLLoss', mixup: 1}"], "train.mixup gives soft labels", "model"),
        (["train={loss: 'timm.loss:SoftTargetCrossEntropy', class_weights: balanced}"], "class_w", "model"),
        (["train.optimizer=torch.optim:LBFGS"], "train.optimizer", "model.name"),
        (["train.optimizer={name: 'own_pieces:Counting', args: {listed: true}}"], "resumed", "model.name"),
        (["train.optimizer={name: adamw, args: {layer_decay: 2}}"], "args.layer_decay", "model"),
        (["train.freeze_layers=9"], "the backbone has 1 layers", "model"),
        (["train.positive_share=0.5"], "the task is multiclass", "model"),
        (["train.loggers=tensorbord"], 'Did you mean "tensorboard"', "model"),
        (["model={name: 'own_pieces:Normalised', args: {mean: 0.5}}"], "each of the 3 channels", "train."),
        (["model={name: regnetx_002, args: {drop_path: 0.1}}"], "drop_path", "image_size"),
        (["model={name: test_byobnet, args: {drop_path: 0.1}}", "train.image_size=64"], "drop_path", "size="),
        (["model={name: test_resnet, args: {pretrained: false}}"], "Set model.pretrained", "train."),
        (["augment.transforms=[{name: Blur, args: {limit: 3}}]"], 'no argument "limit"', "model"),
    ],
)
def test_a_failure_names_the_key_that_cures_it(check, overrides, named, not_named):
    with pytest.raises(InputError) as raised:
        check(*overrides)
    assert named in str(raised.value) and not_named not in raised.value.remedy


@pytest.mark.parametrize(
    ("overrides", "key"),
    [
        ([], None),
        ([RESNET, "model.args={drop_path_rate: 0.1, drop_rate: 0.1}"], None),
        (["train.optimizer={name: sgd, args: {momentum: 0.5, layer_decay: 0.5}}"], None),
        (["train.optimizer={name: adamw, args: {momentum: 0.5}}"], "train.optimizer.args.momentum"),
        (["train.optimizer={name: sgd, args: {eps: 0.1}}"], "train.optimizer.args.eps"),
        (["train.freeze_batchnorm=true", "model.args.batchnorm=false"], "train.freeze_batchnorm"),
        (["train.loss={name: 'torch.nn:CrossEntropyLoss', args: {reduction: sum}}"], "args.reduction"),
    ],
)
def test_an_argument_without_effect_is_warned_of(check, capsys, overrides, key):
    check(*overrides)
    said = capsys.readouterr().out
    assert said.count("Warning") == said.count(f"{key} has no effect") == bool(key)


@pytest.mark.parametrize(
    ("setting", "companion"),
    [
        ("train.plateau_factor=0.5", "train.schedule=plateau"),
        ("train.mix_probability=0.5", "train.cutmix=1"),
        ("train.pseudo_labels.min_confidence=0.9", "train.pseudo_labels.teachers=a"),
        ("folds.column=fold", "folds.file=folds.csv"),
        ("folds.drop_duplicates=true", "folds.hash_distance=0"),
        ("device.fill_cores=true", "device.mode=folds"),
        ("train.optimizer.args.layer_decay_min_scale=0.1", "train.optimizer.args.layer_decay=0.5"),
    ],
)
def test_a_key_without_its_companion_is_warned_of(setting, companion):
    base = {"train": {"optimizer": "adamw"}}
    (sentence,) = unused_keys(load_config(base, [setting]))
    assert sentence.startswith(setting.partition("=")[0]) and companion.partition("=")[0] in sentence
    assert not list(unused_keys(load_config(base, [setting, companion])))


def test_windows_on_photos_are_warned_of(toy_root, tmp_path, capsys):
    config = tiny_config(toy_root, tmp_path, "task.images.windows=[40, 80]")
    assert len(Session(config).shard_store.files.sample(20)) == 4
    assert "task.images.windows has no effect" in capsys.readouterr().out


@pytest.mark.parametrize("setting", ["axes=[y, x, channel]", "array=volume", "shape=[4, 4]"])
def test_keys_for_arrays_on_photos_are_warned_of(toy_root, tmp_path, capsys, setting):
    Session(tiny_config(toy_root, tmp_path, f"task.images.{setting}")).shard_store.files.sample(20)
    assert f"task.images.{setting.partition('=')[0]} has no effect" in capsys.readouterr().out


@pytest.mark.parametrize(("old", "warned"), [("rde", True), ("red", False)])
def test_a_remap_that_matches_no_label_is_warned_of(toy_root, tmp_path, capsys, old, warned):
    assert Session(tiny_config(toy_root, tmp_path, f"task.remap.label.{old}=blue")).competition
    assert ("task.remap has no effect" in capsys.readouterr().out) == warned


@pytest.mark.parametrize("setting", ["device.cuda=[stream]", "device.compile=true"])
def test_keys_for_another_device_are_warned_of(setting):
    assert len(list(unused_keys(load_config({}, [setting, "device.kind=xla-cpu"])))) == 1
    assert not list(unused_keys(load_config({}, [setting, "device.kind=cuda"])))


def test_switching_off_what_does_not_apply_is_no_mistake():
    assert not list(unused_keys(load_config({}, ["device.fill_cores=false", "folds.column=null"])))


@pytest.mark.parametrize("name", shipped_configs())
def test_every_key_of_a_shipped_config_applies(name):
    assert not list(unused_keys(load_config(name)))

"""Every training option, on eight real XLA devices."""

import shutil

import numpy as np
import pandas as pd
import pytest
import xla_probes  # noqa: F401  It registers tiny_timm.
from workbench import FOLD_0, job_for, oof_of, tiny_config, train_here, work_here

from foldwise.artifacts.runs import Fit
from foldwise.commands.predict import predict
from foldwise.core.errors import OutOfTime
from foldwise.runtime.heartbeat import Heartbeat
from foldwise.targets.matrix import dense

XLA = "device={kind: xla-cpu, cores: 8, precision: fp32}"
BINARY = "task={target: red, kind: binary, metric: auc, sample_submission: sample_red.csv}"
OPTIONS = {
    "plain": [],
    "smoothing and class weights": ["train={label_smoothing: 0.1, class_weights: {red: 3}}"],
    "focal": ["train.loss=focal"],
    "bi-tempered": ["train.loss=bi_tempered"],
    "balanced sampling": [BINARY, "train={balanced_sampling: true, class_weights: balanced}"],
    "mixup and cutmix": ["train={mixup: 0.4, cutmix: 1, mix_probability: 0.8}"],
    "ema": ["train.ema=0.9"],
    "accumulation and clipping": ["train={accumulate: 2, clip_norm: 0.1}"],
    "plateau and early stopping": ["train={schedule: plateau, plateau_patience: 0, early_stopping: 2}"],
    "head rate": ["train.head_lr=0.1"],
    "frozen batchnorm": ["train.freeze_batchnorm=true"],
    "layer decay and a share of positives": [
        BINARY,
        "train={optimizer: {name: adamw, args: {layer_decay: 0.5}}, positive_share: 0.5}",
    ],
    "frozen layers": ["train.freeze_layers=1"],
    "transformers with gem": [
        "model={name: transformers/dinov2, pooling: gem}",
        "model.args={hidden_size: 16, num_hidden_layers: 1, num_attention_heads: 2, patch_size: 8}",
        "train={image_size: [16, 24], freeze_layers: 1, lr: 0.001}",
    ],
    "a loss with a parameter": ["train.loss=own_pieces:Tempered"],
    "identification": ["task={kind: identification, new_label: blue}", "train.lr=0.001"],
    "metadata": ["model.metadata=age", "train.lr=0.003"],
    "fine label": [BINARY, "train.fine_label=label"],
    "regression": [BINARY, "task={kind: regression, metric: rmse}", "train.loss=huber"],
    "heads with gaps": [
        "task={target: [], kind: null, metric: null, heads: {label: multiclass, age: uncertain}}",
        "train={mixup: 0.4, lr: 0.003, heads: {red: {kind: ordinal, weight: 0.5}}}",
    ],
    "host transform": ["augment.transforms=[GaussianBlur]"],
    "earlier run": ["train={init_from: teacher, image_size: 24}"],
    "pseudo-labels": ["train.pseudo_labels.teachers=teacher"],
}


@pytest.fixture(scope="module")
def configure(toy_root, tmp_path_factory):
    work = tmp_path_factory.mktemp("work")
    root = shutil.copytree(toy_root, work / "root")
    train, test = pd.read_csv(root / "train.csv"), pd.read_csv(root / "solution.csv")[["image_id"]]
    train.assign(red=(train.label == "red") * 1, age=train.index.where(train.index % 4 > 0)).to_csv(
        root / "train.csv", index=False
    )
    test.assign(age=3).to_csv(root / "test.csv", index=False)
    test.assign(red=0.5).to_csv(root / "sample_red.csv", index=False)

    def configure(name, *overrides):
        return tiny_config(root, work, f"name={name}", "model.name=tiny_timm", "train.epochs=3", *overrides)

    _teach(configure("teacher", "folds.count=2"))
    return configure


def _teach(config):
    """Leave what `predict` would, without a child, where tiny_timm is unknown."""
    with pytest.MonkeyPatch.context() as patch:
        work_here(patch)
        predict(config, fold=0)


def train_on(pool, config):
    job = job_for(config)
    return job, *pool.call("xla_probes:train", job, FOLD_0, config.device.replay)


@pytest.mark.parametrize("name", OPTIONS)
def test_an_option_compiles_a_fixed_number_of_times_and_agrees_with_eager(pool, configure, name):
    if name.startswith("transformers"):
        pytest.importorskip("transformers")
    job, result, _ = train_on(pool, configure(name, XLA, *OPTIONS[name]))
    second_graph = job.recipe.train.accumulate > 1
    assert result.compiles <= 2 + second_graph  # Over nine steps and three validations.
    assert result.fallbacks == []
    eager, _ = train_here(configure(f"{name} eager", *OPTIONS[name]))
    np.testing.assert_allclose(dense(oof_of(job).values), dense(oof_of(eager).values), atol=5e-3)


def test_replaying_equals_tracing_with_every_random_option_on(pool, configure):
    colour = "augment.transforms=[HueSaturationValue, RandomBrightnessContrast, CoarseDropout]"
    everything = (
        XLA,
        colour,
        "model={dropout: 0.3, dropout_samples: 3}",
        "train={mixup: 1, cutmix: 1, ema: 0.9}",
    )
    replayed, *_ = train_on(pool, configure("replayed", *everything))
    traced, result, _ = train_on(pool, configure("traced", *everything, "device.replay=false"))
    assert result.compiles <= 2 and result.fallbacks == []
    np.testing.assert_allclose(oof_of(replayed).values, oof_of(traced).values, atol=1e-5)


def test_more_steps_add_no_compile_and_no_transfer(pool, configure):
    _, _, short = train_on(pool, configure("short", XLA, "folds.count=2"))
    _, _, long = train_on(pool, configure("long", XLA, "folds.count=9", "train.lr=0.01"))
    assert long.compiles == 0  # It reuses the step that the first compiled.
    assert long.transfers <= short.transfers  # With five steps an epoch for three, and fewer to validate.


def test_a_late_compile_is_not_taken_for_a_hang(pool):
    assert "compiling" in pool.call("xla_probes:phases_of_a_compile")


def test_each_core_holds_only_its_own_rows(pool):
    rows = np.arange(32, dtype=np.uint8).reshape(16, 2)
    shares = pool.call("xla_probes:shares", rows)
    assert [shares[f"CPU:{core}"].tolist() for core in range(8)] == rows.reshape(8, 2, 2).tolist()


def test_a_batch_buffer_is_free_once_it_is_handed_over(pool):
    assert pool.call("xla_probes:after_overwriting", (64, 512, 512, 3)) == [1]


def test_a_tpus_graph_learns_the_same(pool, configure):
    job = job_for(configure("as a tpu", XLA))
    usual, *_ = train_on(pool, configure("as a cpu", XLA))
    assert pool.call("xla_probes:train_as_a_tpu", job, FOLD_0).compiles <= 2
    np.testing.assert_allclose(oof_of(job).values, oof_of(usual).values, atol=1e-4)


def test_fp32_asks_for_products_in_full_precision(pool):
    assert ["operand_precision={highest,highest}" in line for line in pool.call("xla_probes:products")] == [
        True
    ] * 2


def test_the_fifth_fold_leaves_no_more_on_the_device_than_the_first(pool, configure):
    config, held = configure("five", XLA, "folds.count=5", "train={epochs: 1, ema: 0.9}"), []
    for fit in (Fit(fold=fold, seed=0) for fold in range(5)):
        pool.call("xla_probes:train", job_for(config, fit), fit, True)
        held.append(pool.call("xla_probes:bytes_held"))
    assert held == [0] * 5


@pytest.mark.parametrize(
    ("habit", "warning"),
    [
        ("fallback", "XLA ran aten::median on the host"),
        ("transfer", "every step reads"),
        ("shapes", "has compiled"),
    ],
)
def test_training_warns_once_of_a_slow_habit(pool, configure, capsys, habit, warning):
    train_on(pool, configure(habit, XLA, f"model={{name: 'tiny:Slow', args: {{habit: {habit}}}}}"))
    said = capsys.readouterr().out
    assert said.count(warning) == said.count("Warning") == 1


def test_a_sound_run_gets_no_warning_and_resumes_from_the_cpu(pool, configure, capsys):
    heartbeat = Heartbeat(lambda beat: setattr(heartbeat, "asked_to_stop", beat.phase == "predicting"))
    with pytest.raises(OutOfTime):
        train_here(configure("moved", "train.ema=0.9"), heartbeat=heartbeat)
    moved, result, _ = train_on(pool, configure("moved", XLA, "train.ema=0.9"))
    said = capsys.readouterr().out
    assert "Resuming in fold 0 at epoch 1, step 3" in said and "Warning" not in said
    assert result.compiles <= 2
    stayed, _ = train_here(configure("stayed", "train.ema=0.9"))
    np.testing.assert_allclose(oof_of(moved).values, oof_of(stayed).values, atol=5e-3)

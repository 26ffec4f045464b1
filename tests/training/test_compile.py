import shutil
import time
from pathlib import Path

import pytest
import torch
from workbench import (
    FOLD_0,
    FOLD_1,
    assert_same_weights,
    both_folds,
    job_for,
    stop_at,
    tiny_config,
    train_here,
    weights_of,
)

import foldwise
from foldwise.artifacts.runs import DeviceChoices
from foldwise.core.errors import InputError, OutOfTime
from foldwise.device.inductor import Inductor
from foldwise.device.native import NativeDevice
from foldwise.training import choices

EVERYTHING = (
    "model.name=tiny:Tiny",
    "train={epochs: 3, image_size: 32, progressive: [0.5, 0.75], ema: 0.9, mixup: 0.4, cutmix: 1}",
    "train={clip_norm: 0.1, accumulate: 2, label_smoothing: 0.1}",
    "augment.transforms=[RandomResizedCrop, HueSaturationValue, RandomBrightnessContrast, CoarseDropout]",
)


@pytest.fixture
def no_code(monkeypatch):
    """Graphs are captured, guarded and counted as ever, and then run as they are."""
    real = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda function, **_: real(function, dynamic=False, backend="eager")
    )
    yield
    torch.compiler.reset()


@pytest.fixture
def worth_it(monkeypatch, no_code):
    for name in ("_FEWEST_STEPS", "_COMPILE_SECONDS", "_LEAST_GAIN"):
        monkeypatch.setattr(choices, name, 0)
    monkeypatch.setitem(choices._SECONDS_A_TENSOR, "cpu", 0)


@pytest.mark.parametrize("code", ["none", pytest.param("c++", marks=pytest.mark.slow)])
def test_few_graphs_serve_every_fold_and_learn_what_the_eager_step_does(
    toy_root, tmp_path, request, monkeypatch, code
):
    monkeypatch.setattr("foldwise.device.base.Device.is_accelerator", True)  # Colour is then the step's.
    settings = [*EVERYTHING]
    if code == "none":
        request.getfixturevalue("no_code")
    elif not shutil.which("g++"):
        pytest.skip("needs a C++ compiler")
    else:
        settings.append("train.progressive=[]")
    eager, plain = both_folds(tiny_config(toy_root, tmp_path, *settings, "name=eager"))
    job, (first, second) = both_folds(tiny_config(toy_root, tmp_path, *settings, "device.compile=true"))
    # The loss at each size, the clipping and the average.
    assert (first.compiles, second.compiles, plain[0].compiles) == (5 if code == "none" else 3, 0, None)
    assert first.history[0].compile_seconds > 0
    torch.testing.assert_close(weights_of(job, FOLD_1), weights_of(eager, FOLD_1), rtol=0, atol=1e-4)


def test_a_short_run_stays_eager_and_says_why_once(toy_root, tmp_path, capsys):
    both_folds(tiny_config(toy_root, tmp_path))
    assert capsys.readouterr().out.count("Not compiling the step: 6 steps are too few") == 1


@pytest.mark.parametrize(
    ("minutes", "hours_left", "tried"), [(15, None, False), (60, None, True), (60, 0.25, False)]
)
def test_a_compile_is_tried_only_where_a_modest_gain_would_pay_for_it(
    toy_root, tmp_path, monkeypatch, capsys, no_code, minutes, hours_left, tried
):
    monkeypatch.setattr(choices, "_FEWEST_STEPS", 0)
    monkeypatch.setattr(choices, "_timed", lambda *_: (60 * minutes / 6, 62))  # Six steps of a ResNet-18.
    config = tiny_config(toy_root, tmp_path, "device.precision=fp32")
    train_here(config, deadline=hours_left and time.time() + 3600 * hours_left)
    said = capsys.readouterr().out
    assert ("Seeing whether a compiled step is quicker" in said) == tried
    assert ("which a gain of 5% on 1" in said) != tried


@pytest.mark.parametrize(("times", "precision"), [((99, 60), "bf16"), ((99, 90), "fp32"), ((9,), "fp32")])
def test_a_cpu_with_bf16_takes_it_in_a_long_run_that_clearly_gains(
    toy_root, tmp_path, monkeypatch, capsys, times, precision
):
    monkeypatch.setattr(NativeDevice, "is_cpu_with_bf16", True)
    monkeypatch.setattr(choices, "_FEWEST_STEPS", 0)
    left = iter(times)
    monkeypatch.setattr(choices, "_timed", lambda *_: (next(left), 62))
    _, results = both_folds(tiny_config(toy_root, tmp_path))
    assert [result.device[-4:] for result in results] == [precision] * 2
    assert capsys.readouterr().out.count(f"Training in {precision}: a step takes") == len(times) - 1


def test_timing_a_step_leaves_no_trace_in_the_weights(toy_root, tmp_path, monkeypatch, capsys):
    untimed, _ = train_here(tiny_config(toy_root, tmp_path, "name=untimed", "model.args.dropout=0.3"))
    monkeypatch.setattr(choices, "_FEWEST_STEPS", 0)
    timed, _ = train_here(tiny_config(toy_root, tmp_path, "model.args.dropout=0.3"))
    assert "Not compiling the step: it takes about" in capsys.readouterr().out
    assert_same_weights(timed, untimed)


def test_a_resumed_run_and_its_later_folds_keep_what_was_chosen(toy_root, tmp_path, worth_it, monkeypatch):
    settings = ("model.name=tiny:Tiny", "model.args.dropout=0.3")
    whole, _ = train_here(tiny_config(toy_root, tmp_path, *settings, "name=whole", "device.precision=bf16"))
    with pytest.raises(OutOfTime):
        train_here(tiny_config(toy_root, tmp_path, *settings, "device.precision=bf16"), heartbeat=stop_at(2))
    monkeypatch.setattr(choices, "_FEWEST_STEPS", 10**9)
    job, results = both_folds(tiny_config(toy_root, tmp_path, *settings))
    assert all(result.compiles is not None and result.device.endswith("bf16") for result in results)
    assert_same_weights(job, whole)


def test_auto_keeps_the_eager_step_where_that_is_quicker(toy_root, tmp_path, worth_it, monkeypatch, capsys):
    times = iter([(0.2, 5), (0.25, 5)])
    monkeypatch.setattr(choices, "_LEAST_GAIN", 1)
    monkeypatch.setattr(choices, "_timed", lambda *_: next(times))
    assert train_here(tiny_config(toy_root, tmp_path))[1].compiles is None
    assert "Not compiling the step: it takes 250 ms compiled and 200 ms eager." in capsys.readouterr().out


def test_a_run_from_before_there_was_a_choice_ends_eagerly(toy_root, tmp_path, worth_it):
    with pytest.raises(OutOfTime):
        train_here(tiny_config(toy_root, tmp_path, "device.compile=false"), heartbeat=stop_at(2))
    next(tmp_path.glob("data/runs/toy/*/device.json")).unlink()
    assert [result.compiles for result in both_folds(tiny_config(toy_root, tmp_path))[1]] == [None, None]


def test_the_stored_sample_is_followed(toy_root, tmp_path, capsys):
    config = tiny_config(toy_root, tmp_path)
    with pytest.raises(OutOfTime):
        train_here(config, heartbeat=stop_at(2))
    sample = Path(__file__).parents[1] / "formats" / "format2" / "choices" / "device.json"
    shutil.copy(sample, next(tmp_path.glob("data/runs/toy/*/device.json")))
    assert train_here(config)[1].device.endswith("bf16")
    assert "Going on in bf16, as earlier in this run." in capsys.readouterr().out


def test_without_a_compiler_auto_says_so_and_true_refuses(toy_root, tmp_path, worth_it, monkeypatch, capsys):
    monkeypatch.setattr(Inductor, "lacks", "a working C++ compiler")
    with pytest.raises(InputError, match=r"device.compile is true, and this machine lacks a working C\+\+"):
        train_here(tiny_config(toy_root, tmp_path, "device.compile=true"))
    job, result = train_here(tiny_config(toy_root, tmp_path))
    assert "Not compiling the step: this machine lacks a working C++ compiler." in capsys.readouterr().out
    assert result.compiles is None and not DeviceChoices.load(job.run.fit(FOLD_0).choices).compiles


@pytest.mark.slow
def test_a_missing_compiler_is_noticed(tmp_path, monkeypatch):
    from torch._inductor import config

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    torch.compiler.reset()
    with config.patch({"cpp.cxx": (None, str(tmp_path / "absent"))}):
        assert Inductor(torch.device("cpu")).lacks == "a working C++ compiler"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_two_compiled_ranks_learn_what_one_eager_process_does(toy_root, tmp_path, monkeypatch):
    monkeypatch.setattr("foldwise.core.host.usable_cpus", lambda: 2)
    settings = ("model.name=tiny:Tiny", "train={ema: 0.9, clip_norm: 0.1, accumulate: 2}")
    eager, _ = train_here(tiny_config(toy_root, tmp_path, *settings, "name=eager"))
    config = tiny_config(toy_root, tmp_path, *settings, "device={cores: 2, compile: true}")
    (fold,) = foldwise.train(config, fold=0)["folds"]
    assert fold["compiles"]
    torch.testing.assert_close(weights_of(job_for(config)), weights_of(eager), rtol=0, atol=1e-4)

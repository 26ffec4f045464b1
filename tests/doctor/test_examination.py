"""The whole doctor, with real children. Starting one is dear, so a test plants several faults."""

import json
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
import yaml

import foldwise
from foldwise.device import hardware, plan
from foldwise.runtime import pool

PLANTED = Path(__file__).parents[1] / "helpers" / "planted.py"
needs_xla = pytest.mark.skipif(not hardware.version("torch_xla"), reason="needs torch_xla")


def said(result, level):
    """Each check's messages and remedies at that level."""
    text = defaultdict(str)
    for finding in result["findings"]:
        if finding["level"] == level:
            text[finding["check"]] += f"{finding['message']} {finding['remedy']}\n"
    return text


def line_of(code):
    lines = PLANTED.read_text().splitlines()
    return f"planted.py, line {next(n for n, line in enumerate(lines, 1) if code in line)}"


def command(config, tmp_path, *overrides):
    (tmp_path / "toy.yaml").write_text(yaml.safe_dump(config))
    arguments = ["doctor", tmp_path / "toy.yaml", *overrides, "--json"]
    done = subprocess.run([sys.executable, "-m", "foldwise", *arguments], stdout=subprocess.PIPE, check=False)
    return done.returncode, json.loads(done.stdout)


@needs_xla
def test_a_sound_config_passes_every_check_on_eight_cores(config, tmp_path):
    config["model"] = {"name": "test_resnet", "pretrained": False}  # A timm model's step is replayed.
    code, result = command(config, tmp_path, "device.kind=xla-cpu")
    assert code == 0
    assert all(list(finding) == ["check", "level", "message", "remedy"] for finding in result["findings"])
    assert set(said(result, "warn")) <= {"feed"}  # That one depends on the machine.
    assert set(said(result, "ok")) >= {
        *("versions", "environment", "images", "cores", "disk", "step", "fallbacks", "transfers"),
        *("recompiles", "transforms", "memory", "time"),
    }
    assert "8 cores" in said(result, "ok")["cores"]
    assert result["feed"]["images_per_core_second"] > 0
    assert sorted(path.name for path in (tmp_path / "data").iterdir()) == ["cache", "folds"]


@needs_xla
def test_each_habit_that_wastes_a_tpu_is_named_with_its_place(config, monkeypatch):
    monkeypatch.setenv("XLA_USE_BF16", "1")
    config["model"]["args"] = {"before": ["Shrink"], "after": ["Middle", "Peek", "Enlarge"]}
    result = foldwise.doctor(config, "device.kind=xla-cpu", "device.cores=2", "train.hours=1e-9")
    warned = said(result, "warn")
    median, bicubic, gradient = warned["fallbacks"].splitlines()
    assert "aten::median" in median and "Middle backbone.2" in median and line_of("x.median()") in median
    assert "aten::upsample_bicubic2d " in bicubic and "Enlarge backbone.4" in bicubic
    assert "bicubic2d_backward" in gradient and "gradient of interpolate in Enlarge" in gradient
    assert "item in Peek backbone.3" in warned["transfers"] and line_of(".item()") in warned["transfers"]
    assert "Middle" not in warned["transfers"]
    assert "Shrink backbone.0" in warned["recompiles"]
    assert "from (8, 3, 30, 32) to (8, 3, 29, 32)" in warned["recompiles"]
    assert "XLA_USE_BF16" in warned["environment"]
    assert "train.epochs" in warned["time"]
    assert all(finding["remedy"] for finding in result["findings"] if finding["level"] != "ok")


@needs_xla
@pytest.mark.skipif(bool(hardware.tpu_chips()), reason="needs a machine with no TPU")
def test_a_missing_device_fails_and_the_other_checks_go_on(config, tmp_path):
    config["model"]["args"] = {"before": ["Slide"]}
    code, result = command(config, tmp_path, "device.kind=tpu", "loader.workers=0")
    assert code == 1
    assert list(said(result, "fail")) == ["cores"] and "has no TPU" in said(result, "fail")["cores"]
    assert "the arguments of getitem in Slide" in said(result, "warn")["recompiles"]
    assert {"fallbacks", "transfers", "feed", "memory", "disk"} <= set(said(result, "ok"))
    assert result["feed"]["images_per_core_second"] > 0
    assert result["projected_seconds"] is None


@needs_xla
def test_one_core_of_eight_fails_and_nothing_is_tried_that_would_exhaust_the_memory(config, monkeypatch):
    def one_core(*args, **kwargs):
        return plan.environment(*args, **kwargs) | {"CPU_NUM_DEVICES": "1"}

    monkeypatch.setattr(pool, "environment", one_core)
    result = foldwise.doctor(config, "device.kind=xla-cpu", "train.batch_size=800000000")
    assert "1 of the 8 cores" in said(result, "fail")["cores"]
    assert "No step was tried" in said(result, "fail")["memory"]
    assert result["feed"]["images_per_core_second"] is None


def test_a_dear_transform_and_a_nan_are_found_and_a_run_is_left_alone(config, tmp_path):
    foldwise.shards(config)
    run = tmp_path / "data" / "runs" / "toy"
    run.mkdir(parents=True)
    (run / "run.json").write_text("not even read")
    config["model"]["args"] = {"after": ["Poison"]}
    config["augment"] = {"transforms": ["Blur", {"name": f"{PLANTED}:burn", "args": {"seconds": 0.02}}]}
    result = foldwise.doctor(config, "loader.workers=0")
    assert "56 of 56 images are packed" in said(result, "ok")["images"]
    assert "nan" in said(result, "fail")["step"]
    assert (
        "planted.py:burn" in said(result, "warn")["transforms"]
        and "Blur" in said(result, "warn")["transforms"]
    )
    assert "planted.py:burn" in said(result, "warn")["feed"]
    # CPU time that the transform is made to spend, and so no measure of this machine.
    assert result["feed"]["host_transforms"][f"{PLANTED}:burn"] >= 0.02
    assert result["feed"]["images_per_core_second"] <= 50
    assert [(path.name, path.read_text()) for path in run.iterdir()] == [("run.json", "not even read")]


def test_missing_images_are_a_finding_and_a_mistaken_model_is_bad_input(config, root, tmp_path, capfd):
    copy = shutil.copytree(root, tmp_path / "copy")
    (copy / "train_images" / "train0007.png").unlink()
    (copy / "train_images" / "train0008.png").write_bytes(b"not a picture")
    with pytest.raises(foldwise.InputError, match="test_resnte"):
        foldwise.doctor(config, f"task.root={copy}", "model.name=test_resnte")
    line = next(line for line in capfd.readouterr().out.splitlines() if line.startswith("fail  images"))
    assert "1 of 56 images are missing: train0007.png" in line and "train0008.png" in line

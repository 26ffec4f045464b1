"""`doctor --target`, with the real TPU compiler where its environment has been built."""

import shutil
from pathlib import Path

import pytest

import foldwise
from foldwise.config import load_config
from foldwise.core import host
from foldwise.device import hardware
from foldwise.doctor.target import compiler, environment
from foldwise.doctor.target.fit import judge_memory

needs_compiler = pytest.mark.skipif(
    not (hardware.version("torch_xla") and environment.is_built() and host.without_network()),
    reason="needs torch_xla, network namespaces and `python -m foldwise.doctor.target.environment`",
)


@needs_compiler
def test_a_small_step_compiles_for_eight_chips_from_the_tables_alone(config, root, tmp_path):
    tables = shutil.copytree(root, tmp_path / "tables", ignore=shutil.ignore_patterns("*_images"))
    config["task"]["root"], config["model"]["pretrained"] = str(tables), "absent.safetensors"
    first = foldwise.doctor(config, "device.kind=tpu", target="v5e-8")
    target = first["target"]
    assert {finding["level"] for finding in first["findings"]} == {"ok"}
    assert "estimated" in first["findings"][-1]["message"]
    assert target["fits"] and target["chips"] == 8 and not target["cached"]
    assert target["temporary_bytes"] < target["memory_bytes"] < 100e6
    # A chip has one image. Its convolution, forward and backward, is 4 x 16 x 4 x 192 operations.
    assert 49_152 <= target["flops"] < 8 * 49_152
    assert list(target["collectives"]) == ["all-reduce"]

    again = foldwise.doctor(config, "train.epochs=7", "train.lr=0.02", target="v5e-8")["target"]
    assert again == target | {"cached": True}
    assert not (tmp_path / "data" / "runs").exists()


@needs_compiler
def test_a_step_that_does_not_fit_says_what_to_try(config):
    config["model"]["args"] = {"after": ["Hoard"]}
    result = foldwise.doctor(config, "train.batch_size=2", target="v5e-1")
    finding = result["findings"][-1]
    assert finding["level"] == "fail" and "does not fit" in finding["message"]
    assert "train.batch_size=1 train.accumulate=2" in finding["remedy"]
    assert result["target"]["memory_bytes"] > result["target"]["memory_limit_bytes"]


@pytest.mark.parametrize(
    ("gib", "fits", "level", "remedy"),
    [
        (8, True, "ok", ""),
        (15, True, "warn", "train.batch_size=64 train.accumulate=2"),
        (40, False, "fail", "train.batch_size=32 train.accumulate=4"),
    ],
)
def test_the_advice_keeps_the_effective_batch(config, gib, fits, level, remedy):
    answer = compiler.Estimate(fits=fits, memory_bytes=gib * compiler.GIB, compile_seconds=1)
    checked = load_config(config, ("train.batch_size=128",))
    finding = judge_memory(checked.train, answer, compiler.tpu_named("v5e-8"), 8)
    assert finding.level == level and remedy in finding.remedy


def test_an_unknown_target_is_refused_at_once(config):
    with pytest.raises(foldwise.InputError, match='Did you mean "v5e-8"'):
        foldwise.doctor(config, target="v5e8")


def test_the_compiler_starts_with_no_network_and_no_metadata_query(tmp_path, monkeypatch):
    """A shell script stands in for its interpreter, and reports how it was started."""
    monkeypatch.setenv("FOLDWISE_TPU_COMPILER", str(tmp_path))
    monkeypatch.setenv("TPU_SKIP_MDS_QUERY", "0")
    monkeypatch.setenv("XLA_FLAGS", "--meant_for_the_cpu")
    python = environment.python()
    python.parent.mkdir(parents=True)
    python.write_text(
        '#!/bin/sh\necho "$TPU_SKIP_MDS_QUERY [$XLA_FLAGS]"\nreadlink /proc/self/ns/net\nexit 3\n'
    )
    python.chmod(0o755)
    (tmp_path / "venv" / "pins.txt").write_text("\n".join(environment.PINS))
    with pytest.raises(foldwise.FoldwiseError, match="The TPU compiler failed") as failure:
        compiler.estimate(b"", [], compiler.tpu_named("v5e-8"), 8, tmp_path / "cache")
    variables, network, _ = failure.value.problem.splitlines()
    assert variables == "1 []"
    assert (network != str(Path("/proc/self/ns/net").readlink())) == bool(host.without_network())
    assert not (tmp_path / "cache").exists()

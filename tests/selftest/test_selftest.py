import json
from pathlib import Path

import pytest

import foldwise
from foldwise import cli
from foldwise.device import hardware
from foldwise.selftest import checks

needs_xla = pytest.mark.skipif(not hardware.has_torch_xla(), reason="needs torch_xla")
XLA = "device={kind: xla-cpu, cores: 2, compile_timeout: 900}"


@pytest.fixture(autouse=True)
def unhurried(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(checks, "_BUDGET_SECONDS", 3600)
    monkeypatch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=0")


@pytest.fixture
def plant(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "helpers" / "planted_faults")
    return lambda faults: monkeypatch.setenv("FAULTS", faults)


def by_name(result, field):
    return {check["check"]: check[field] for check in result["checks"]}


def test_it_passes_on_the_cpu_and_writes_its_page(capfd):
    assert cli.main(["selftest", "device.kind=cpu", "--json"]) == 0
    result = json.loads(capfd.readouterr().out.splitlines()[-1])
    skipped = dict.fromkeys(("compiles", "replay"), "skip")
    assert (
        by_name(result, "level")
        == dict.fromkeys(("cores", "step", "speed", "resume", "folds"), "ok") | skipped
    )
    assert result["rates"]["images_per_second"] > 0
    page = Path(result["path"]).read_text()
    assert "5 ok, 0 fail, 2 skip." in page and f"| torch | {hardware.version('torch')} |" in page


def test_a_device_that_does_not_start_still_gives_a_page_with_no_secret(plant, monkeypatch, tmp_path, capfd):
    plant("leaky_error")
    for name, value in {"KAGGLE_KEY": "made-up-key", "XLA_TOKEN": "made-up-token", "HOME": tmp_path}.items():
        monkeypatch.setenv(name, str(value))
    assert cli.main(["selftest", "device.kind=cpu", "--json"]) == 1
    printed = capfd.readouterr()
    result = json.loads(printed.out.splitlines()[-1])
    assert list(by_name(result, "level").values()) == ["fail", *["skip"] * 6]
    page = Path(result["path"]).read_text()
    assert "rejected *** in ~/keys\n    # <b>" in page and "XLA_TOKEN" in page
    assert "made-up" not in page + printed.out + printed.err


def test_it_takes_no_config_and_the_other_verbs_need_one(capsys):
    assert cli.main(["selftest", "cassava"]) == cli.main(["train"]) == 2
    said = capsys.readouterr().err
    assert "selftest takes no CONFIG" in said and "train needs a CONFIG" in said


@pytest.mark.slow
@needs_xla
def test_it_passes_on_xla():
    result = foldwise.selftest(XLA)
    assert set(by_name(result, "level").values()) == {"ok"}, result["checks"]


@pytest.mark.slow
@needs_xla
def test_a_core_that_gets_anothers_rows_is_found(plant):
    plant("lost_core")
    assert "gave [0, 0]" in by_name(foldwise.selftest(XLA), "message")["cores"]


@pytest.mark.slow
@needs_xla
def test_each_later_check_finds_its_own_fault(plant):
    faults = {
        "step": ("frozen_statistics", ".running_"),
        "compiles": ("endless_compiles", "Compiles do not stop"),
        "speed": ("wrong_products", "came out wrong"),
        "resume": ("forgotten_optimizer", "ended elsewhere"),
        "replay": ("stale_inputs", "differs from tracing"),
        "folds": ("halved_gradients_by_core", "Fold 0 differs"),
    }
    plant(" ".join(fault for fault, _ in faults.values()))
    result = foldwise.selftest(XLA)
    assert by_name(result, "level") == {"cores": "ok"} | dict.fromkeys(faults, "fail")
    for check, (_, sign) in faults.items():
        assert sign in by_name(result, "message")[check]

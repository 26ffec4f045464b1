import sys
import sysconfig

import pytest
import torch

from foldwise.config.training import DeviceConfig
from foldwise.core.errors import InputError
from foldwise.device import hardware
from foldwise.device.native import require_kernels
from foldwise.device.plan import DevicePlan, check_batch, choose, environment
from foldwise.runtime.job import deadline, limit_seconds

needs_xla = pytest.mark.skipif(not hardware.version("torch_xla"), reason="needs torch_xla")


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    """Lay out PCI slots as Linux shows them. The machine starts with none, and no GPU."""
    monkeypatch.setattr(hardware, "_PCI_DEVICES", tmp_path)
    monkeypatch.setattr(hardware, "gpus", lambda: 0)

    def plug_in(*models):
        for slot, model in enumerate(models):
            (tmp_path / str(slot)).mkdir()
            (tmp_path / str(slot) / "vendor").write_text("0x1ae0\n")
            (tmp_path / str(slot) / "device").write_text(f"{model}\n")

    return plug_in


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"kind": "tpu"}, "has no TPU"),
        ({"kind": "cuda"}, "has no usable GPU"),
        ({"cores": 8}, "device.cores is 8, but the device .CPU. has 1"),
        ({"kind": "cpu", "cores": 4096}, "device.cores is 4096"),
        ({"precision": "fp16"}, "fp16 needs CUDA"),
    ],
)
def test_what_is_asked_for_and_absent_is_an_error(plug_in, asked, message):
    with pytest.raises(InputError, match=message):
        choose(DeviceConfig(**asked))


@needs_xla
def test_auto_takes_every_tpu_chip_and_no_network_card(plug_in):
    assert choose(DeviceConfig()).reason == "found no TPU and no GPU"
    plug_in(*["0x0063"] * 8, "0x0042")
    plan = choose(DeviceConfig())
    assert (plan.kind, plan.cores, plan.reason) == ("tpu", 8, "found 8 TPU chips")


def test_a_tpu_without_torch_xla_is_no_reason_to_use_the_cpu(plug_in, monkeypatch):
    plug_in("0x0063")
    monkeypatch.setattr(hardware, "version", lambda package: None)
    with pytest.raises(InputError, match="torch_xla is not installed"):
        choose(DeviceConfig())


@pytest.mark.parametrize(("batch", "offer"), [(30, "Use 24 or 32."), (4, "Use 8.")])
def test_an_uneven_batch_is_offered_the_nearest_sizes(batch, offer):
    with pytest.raises(InputError) as caught:
        check_batch(batch, 8)
    assert caught.value.remedy == offer


def test_children_start_without_stale_variables(monkeypatch):
    stale = {"TPU_PROCESS_ADDRESSES": "local", "CLOUD_TPU_TASK_ID": "0", "XLA_USE_BF16": "1"}
    for name, value in stale.items():
        monkeypatch.setenv(name, value)
    plan = DevicePlan("tpu", 8, "auto", "")
    assert not stale.keys() & environment(plan).keys()
    assert environment(plan.one_core(), core=5)["TPU_VISIBLE_CHIPS"] == "5"


def test_the_budget_is_nine_hours_on_a_kaggle_tpu_and_keeps_a_reserve(monkeypatch):
    plan = DevicePlan("tpu", 8, "auto", "")
    assert limit_seconds(None, plan) is None
    monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Batch")
    assert limit_seconds(None, plan) == 9 * 3600
    assert deadline(3, plan, 100) == 100 + 3 * 3600 - 900


@pytest.mark.parametrize(
    ("installed", "torch_tpu"),
    [
        ({"torch": "2.8.0", "torch_xla": "2.8.0"}, False),
        ({"torch": "2.14.1", "torch_tpu": "0.2.0"}, True),
        ({"torch": "2.14.1", "torch_tpu": "0.2.0", "torch_xla": "2.9.0"}, True),
    ],
)
def test_a_tpu_is_driven_by_whichever_is_installed(plug_in, monkeypatch, installed, torch_tpu):
    plug_in(*["0x0063"] * 8)
    monkeypatch.setattr(hardware, "version", installed.get)
    plan = choose(DeviceConfig(kind="tpu"))
    assert (plan.torch_tpu, plan.is_xla, plan.alone().cores) == (
        torch_tpu,
        not torch_tpu,
        1 if torch_tpu else 8,
    )


@pytest.mark.parametrize(
    ("is_there", "remedy"), [(True, "export LD_LIBRARY_PATH="), (False, "--enable-shared")]
)
def test_a_missing_libpython_comes_with_its_remedy(tmp_path, monkeypatch, is_there, remedy):
    name = f"libpython{sysconfig.get_python_version()}.so.1.0"
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path))
    if is_there:
        (tmp_path / "lib").mkdir()
        (tmp_path / "lib" / name).touch()
    with pytest.raises(InputError, match=remedy), hardware.explained_libpython():
        raise ImportError(f"{name}: cannot open shared object file: No such file or directory")


def test_a_gpu_without_kernels_is_named(monkeypatch):
    def launch(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch, "ones", launch)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla P100")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (6, 0))
    with pytest.raises(InputError, match=r"(?s)no kernels for this GPU, a Tesla P100 \(sm_60\).*T4"):
        require_kernels(torch.device("cuda"))

"""Each judgement, on machines and measurements that are made up."""

from dataclasses import replace

import pytest

from foldwise.commands.doctor import workload
from foldwise.config import load_config
from foldwise.config.training import DeviceConfig
from foldwise.core import host
from foldwise.device import hardware
from foldwise.device.plan import DevicePlan
from foldwise.doctor import resource_checks
from foldwise.doctor.resource_checks import (
    check_disk,
    check_feed,
    check_memory,
    check_time,
    check_transforms,
    projected_seconds,
)
from foldwise.doctor.results import Call, FeedSpeed, Place, Steps, Survey, Trace
from foldwise.doctor.setup_checks import check_cores, check_environment, check_versions
from foldwise.doctor.step_checks import check_recompiles, check_transfers
from foldwise.session import Session

GB = 10**9
TPU = DevicePlan("tpu", 8, "auto", "found 8 TPU chips")
MODEL = Survey(weight_bytes=GB // 10, activation_bytes=GB, process_bytes=GB)
FEED = FeedSpeed(1000, 250, 4, GB // 10, {})
STEPS = Steps([Trace(), Trace()], [Trace()], Trace(), True, 1.0, 2.0, 0.5, 100.0, 3 * GB)
HERE, THERE = Place("relu", "Net", "net.py, line 3"), Place("gelu", "Net", "net.py, line 5")


@pytest.fixture
def work(config):
    def build(*overrides, plan=TPU):
        checked = load_config(config, ("loader.workers=4", *overrides))
        return replace(workload(Session(checked)), plan=plan)

    return build


def test_versions_that_differ_fail_only_where_xla_is_needed(tmp_path, monkeypatch):
    assert check_versions(DeviceConfig(kind="xla-cpu")).level == "ok"
    (tmp_path / "torch_xla-2.1.0.dist-info").mkdir()
    (tmp_path / "torch_xla-2.1.0.dist-info" / "METADATA").write_text("Name: torch_xla\nVersion: 2.1.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    finding = check_versions(DeviceConfig(kind="xla-cpu"))
    assert finding.level == "fail" and "2.1.0" in finding.message and "torch==2.1.*" in finding.remedy
    assert check_versions(DeviceConfig(kind="cpu")).level == "warn"


@pytest.mark.parametrize(
    ("name", "value", "level"),
    [
        ("XRT_TPU_CONFIG", "tpu_worker;0;x", "warn"),
        ("TPU_PROCESS_ADDRESSES", "local", "warn"),
        ("XLA_IR_DEBUG", "1", "warn"),
        ("XLA_IR_DEBUG", "0", "ok"),
    ],
)
def test_environment(monkeypatch, name, value, level):
    monkeypatch.setenv(name, value)
    (finding,) = check_environment()
    assert finding.level == level and (name in finding.remedy) == (level == "warn")


@pytest.mark.parametrize(
    ("plan", "fits", "level", "words"),
    [
        (TPU, 5, "ok", "8 cores"),
        (replace(TPU, cores=1), 5, "warn", "1 of the 8"),
        (DevicePlan("cpu", 1, "auto", ""), 5, "warn", "has a TPU"),
        (replace(TPU, mode="folds"), 5, "warn", "3 of 8 cores idle"),
        (replace(TPU, mode="folds"), 16, "ok", "8 cores"),
    ],
)
def test_cores_on_a_machine_with_eight(monkeypatch, plan, fits, level, words):
    monkeypatch.setattr(hardware, "tpu_chips", lambda: 8)
    finding = check_cores(plan, fits)
    assert finding.level == level and words in finding.message


def test_feed_against_appetite():
    assert check_feed(FEED, 900, "raw").level == "ok"
    starved = check_feed(FEED, 4000, "jpeg")
    assert starved.level == "warn" and "wait 75%" in starved.message and "storage=raw" in starved.remedy


def test_a_host_transform_is_priced_and_warned_of_when_it_is_most_of_the_work():
    cheap = check_transforms(replace(FEED, host_transforms={"Blur": 0.0004}))
    assert cheap.level == "ok" and "Blur 0.40 ms" in cheap.message and "10%" in cheap.message
    dear = check_transforms(replace(FEED, host_transforms={"Blur": 0.0004, "CLAHE": 0.003}))
    assert dear.level == "warn" and "CLAHE" in dear.remedy


def test_memory(work, monkeypatch):
    monkeypatch.setattr(host, "memory_bytes", lambda: 8 * GB)
    assert check_memory(work(), MODEL, GB).level == "ok"
    assert "about 3.4 GB" in check_memory(work(), MODEL, GB, FEED, STEPS).message
    assert "will not stay cached" in check_memory(work(), MODEL, 7 * GB).message
    on_cpu = check_memory(work(plan=DevicePlan("cpu", 1, "auto", "")), MODEL, GB)
    assert on_cpu.level == "fail" and "train.batch_size" in on_cpu.remedy
    crowd = check_memory(work("loader.workers=200"), MODEL, GB)
    assert crowd.level == "fail" and crowd.remedy == "Lower loader.workers."
    a_copy_a_core = work("device.fill_cores=true", plan=replace(TPU, mode="folds"))
    assert check_memory(a_copy_a_core, MODEL, GB).level == "fail"


@pytest.mark.parametrize(("free", "level"), [(10 * GB, "ok"), (7 * GB, "warn"), (6 * GB, "fail")])
def test_shards_and_checkpoints_share_a_disk(work, monkeypatch, free, level):
    monkeypatch.setattr(resource_checks, "free_bytes", lambda path: free)
    (finding,) = check_disk(work(), MODEL, 5 * GB)
    assert finding.level == level and "about 6.4 GB" in finding.message


def test_the_projection_adds_up(work, config):
    data, folds = work(), work(plan=replace(TPU, mode="folds"))
    competition = Session(load_config(config)).competition
    # Two folds of two epochs, each of 3 steps and 3 validation batches; then 3 + 2 batches in two views.
    one_fit = 2 * (3 * 2.0 + 3 * 0.5) + 5 * 2 * 0.5
    assert projected_seconds(data, competition, FEED, STEPS) == 100 + 2 * one_fit
    assert projected_seconds(folds, competition, FEED, STEPS) == 100 + one_fit
    slow = replace(FEED, images_per_second=2)
    assert projected_seconds(data, competition, slow, STEPS) == 100 + 2 * (one_fit + 2 * 3 * 2.0)


def test_the_limit_on_a_kaggle_tpu_is_nine_hours(work, monkeypatch):
    tpu = work()
    assert check_time(tpu, 10 * 3600).level == "ok"
    monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Batch")
    assert check_time(tpu, 3600).level == "ok"
    late = check_time(tpu, 10 * 3600)
    assert late.level == "warn" and "10h00m, and the limit is 9h00m" in late.message


@pytest.mark.parametrize(
    ("place", "words"), [(THERE, "where the next called gelu"), (HERE, "a Python number")]
)
def test_a_recompile_with_no_change_of_shape(place, words):
    before, after = Trace([Call(HERE, ((8,),), "")]), Trace([Call(place, ((8,),), "")], compiles=1)
    finding = check_recompiles(replace(STEPS, warm_up=[before, before], steady=[after]))
    assert finding.level == "warn" and words in finding.message


def test_a_read_in_the_first_step_alone_is_no_fault():
    first = Trace()
    first.transfers[HERE] += 1
    assert check_transfers(replace(STEPS, warm_up=[first, Trace()])).level == "ok"
    assert check_transfers(replace(STEPS, steady=[first])).level == "warn"

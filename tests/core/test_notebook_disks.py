import os
import shutil
import tempfile
from types import SimpleNamespace

import pytest

from foldwise.core import host, notebook_disks
from foldwise.core.files import free_bytes
from foldwise.doctor.resource_checks import _judge_disk

GIB = 1 << 30


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    """The three disks, each of which claims 7.9 TiB but for /dev/shm."""

    def usage(path):
        size = machine.shm if path.is_relative_to(tmp_path / "shm") else 8090 * GIB
        return SimpleNamespace(total=size, free=size)

    machine = SimpleNamespace(shm=14 * GIB, memory=30 * GIB)
    for name in ("working", "shm", "tmp"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Batch")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setattr(notebook_disks, "OUTPUT", tmp_path / "working")
    monkeypatch.setattr(notebook_disks, "SHARED_MEMORY", tmp_path / "shm")
    monkeypatch.setattr(shutil, "disk_usage", usage)
    monkeypatch.setattr(host, "memory_bytes", lambda: machine.memory)
    return machine


def test_free_space_is_the_true_limit_less_what_is_written(notebook, tmp_path, monkeypatch):
    for name in ("tmp", "working"):
        (tmp_path / name / "earlier").touch()
        os.truncate(tmp_path / name / "earlier", 4 * GIB)
    assert free_bytes(tmp_path / "tmp/new/shards") == 50 * GIB
    assert free_bytes(tmp_path / "working/data") == 20 * 10**9 - 4 * GIB
    assert free_bytes(tmp_path / "shm") == 14 * GIB
    monkeypatch.delenv("KAGGLE_KERNEL_RUN_TYPE")
    assert free_bytes(tmp_path / "tmp") == 8090 * GIB


def test_the_tpu_s_host_uses_shared_memory(notebook, tmp_path):
    assert notebook_disks.largest_scratch() == tmp_path / "tmp"
    notebook.shm, notebook.memory = 164 * GIB, 330 * GIB
    assert notebook_disks.largest_scratch() == tmp_path / "shm"
    assert free_bytes(tmp_path / "shm") == 164 * GIB


def test_the_doctor_is_not_taken_in(notebook, tmp_path):
    assert _judge_disk(tmp_path / "tmp", {"shards": 60 * GIB}).level == "fail"

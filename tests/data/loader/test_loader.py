import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from feeding import DeepPictures, Pictures, loader_of, pipeline_of, render_crop

from foldwise.config.images import LoaderConfig
from foldwise.core import host
from foldwise.core.errors import FoldwiseError
from foldwise.data.batch import Crop, epoch_order
from foldwise.data.loader.loader import worker_count
from foldwise.data.loader.writer import WorkItem

ROWS, KEY = np.arange(20, 65), (0, 1, 2)


def opened(workers=0, fault=None, **options):
    return loader_of(Pictures(fault), pipeline_of(), workers=workers, effects_on_device=True, **options)


def kept(batches):
    """An epoch as (steps, batch, everything about a sample). Its arrays do not outlive the next batch."""
    return np.array([np.c_[b.rows, b.mask, b.effects, b.images.reshape(len(b.rows), -1)] for b in batches])


@pytest.fixture(scope="module")
def expected():
    with opened() as loader:
        return kept(loader.train(ROWS, KEY))


@pytest.fixture(scope="module")
def loader():
    # Opened by a thread that then ends, which must not take the workers with it.
    with ThreadPoolExecutor(1) as thread:
        loader = thread.submit(opened, workers=3).result()
    with loader:
        yield loader


def test_an_epoch_does_not_depend_on_the_workers(loader, expected):
    assert np.array_equal(kept(loader.train(ROWS, KEY)), expected)
    rows, mask = epoch_order(ROWS, 8, KEY)
    assert np.array_equal(expected[..., 0], rows) and np.array_equal(expected[..., 1], mask)


def test_an_epoch_resumes_at_any_step(loader, expected):
    assert np.array_equal(kept(loader.train(ROWS, KEY, start_step=4)), expected[4:])
    assert not list(loader.train(ROWS, KEY, start_step=6))


def test_a_row_is_augmented_anew_each_time(loader):
    epochs = [kept(loader.train(np.full(16, 5), (0, 0, epoch))) for epoch in range(2)]
    assert len(np.unique(np.reshape(epochs, (32, -1)), axis=0)) == 32


def test_the_ranks_shares_make_up_the_global_batch(expected):
    shares = []
    for rank in range(4):
        with opened(share=(rank, 4)) as loader:
            shares.append(kept(loader.train(ROWS, KEY)))
            assert next(loader.evaluate(ROWS))[0].rows.tolist() == [20 + 2 * rank, 21 + 2 * rank]
    assert np.array_equal(np.concatenate(shares, axis=1), expected)


def test_evaluation_gives_every_row_once_in_every_crop(loader):
    crops, seen = [Crop(), Crop(0.7, 0, 1), Crop(0.7, 1, 0)], []
    for views in loader.evaluate(ROWS, crops):
        seen += views[0].rows[views[0].mask].tolist()
        for crop, batch in zip(crops, views, strict=True):
            assert batch.effects is None and batch.images.shape == (8, 24, 24, 3)
            assert np.array_equal(
                batch.images, [render_crop(Pictures().image(r), crop, 24) for r in batch.rows]
            )
    assert seen == ROWS.tolist()
    assert not list(loader.evaluate(ROWS[:0]))


@pytest.mark.parametrize("channels", [1, 2, 6])
def test_the_input_spec_sizes_the_batches(channels):
    images = DeepPictures(channels)
    mirror = [{"name": "HorizontalFlip", "args": {"p": 1}}, {"name": "ChannelShuffle", "args": {"p": 0}}]
    pipeline = pipeline_of(mirror, height=30, width=20, images={"channels": channels, "dtype": "uint16"})
    with loader_of(images, pipeline, workers=1) as loader:
        (plain,) = next(loader.evaluate(ROWS))
        assert plain.images.dtype == np.float32
        assert np.array_equal(
            np.rint(plain.images * 65535), [images.image(row)[:, 10:30] for row in plain.rows]
        )
        mirrored = next(loader.train(ROWS, KEY))  # It takes over the buffer that `plain` lies in.
        assert np.array_equal(
            np.rint(mirrored.images * 65535), [images.image(row)[:, 29:9:-1] for row in mirrored.rows]
        )


def test_iterators_can_be_abandoned_or_interleaved(loader, expected):
    next(loader.train(ROWS, (9,)))
    paused = loader.train(ROWS, KEY)
    first = next(paused)
    assert np.array_equal(kept(loader.train(ROWS, KEY)), expected)
    list(loader.evaluate(ROWS))
    assert np.array_equal([*kept([first]), *kept(paused)], expected)


def test_workers_and_buffers_serve_every_epoch():
    with opened(workers=1) as loader:
        addresses = {batch.images.ctypes.data for epoch in range(5) for batch in loader.train(ROWS, (epoch,))}
        assert len(addresses) == 4
        for number in (signal.SIGINT, signal.SIGTERM):
            os.kill(loader.pids[0], number)
        assert len(list(loader.evaluate(ROWS))) == 6


def test_a_temporary_file_serves_where_there_is_no_memfd(monkeypatch, expected):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with opened() as loader:
        assert np.array_equal(kept(loader.train(ROWS, KEY)), expected)


def test_more_work_items_than_the_pipes_hold_do_not_deadlock(loader, expected):
    buffer = loader._take(1)
    loader._pool.submit([WorkItem(buffer.offset, 1, 0, 0, False)] * 8000)
    assert np.array_equal(kept(loader.train(ROWS, KEY)), expected)


@pytest.mark.parametrize(
    ("workers", "fault", "message"),
    [
        (0, "raises", "image 13: OSError: the disk is on fire"),
        (2, "raises", "image 13: OSError: the disk is on fire"),
        (1, "is_killed", "SIGKILL.*memory.*\nLower loader.workers"),
        (1, "exits", "exited with status 3"),
    ],
)
def test_a_workers_failure_stops_the_epoch(workers, fault, message):
    files = psutil.Process().num_fds()
    with opened(workers, fault) as loader:
        for _ in range(2):  # And a second try does not wait for work that will never come.
            with pytest.raises(FoldwiseError, match=message):
                list(loader.train(np.arange(40), KEY))
    assert not any(map(psutil.pid_exists, loader.pids))
    assert psutil.Process().num_fds() <= files + 4  # The traceback still holds the buffers.


def test_a_stuck_worker_shows_its_stack_and_dies_with_its_parent(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(
        "from feeding import *\n"
        "loader = loader_of(Pictures('hangs'), pipeline_of(), workers=1)\n"
        "print(*loader.pids, flush=True)\n"
        "list(loader.evaluate(np.arange(20)))\n"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2] / "helpers")}
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [sys.executable, script], stdout=pipe, stderr=pipe, env=environment, text=True
    ) as parent:
        try:
            worker = psutil.Process(int(parent.stdout.readline()))
            assert parent.stderr.readline() == "hanging\n"
            if sys.platform == "linux":
                assert not [m.path for m in worker.memory_maps() if m.path.startswith("/dev/shm")]
            worker.send_signal(signal.SIGUSR1)
            assert any("in hangs" in line for line in parent.stderr)
        finally:
            parent.kill()
        parent.communicate(timeout=60)  # The worker holds these pipes open for as long as it lives.


@pytest.mark.parametrize(
    ("cpus", "loaders", "asked", "workers"),
    [
        (1, 1, None, 1),
        (4, 1, None, 3),
        (4, 2, None, 1),
        (96, 1, None, 64),
        (96, 8, None, 8),
        (2, 8, 0, 0),
        (2, 2, 6, 3),
    ],
)
def test_workers_are_sized_from_the_usable_cpus(monkeypatch, cpus, loaders, asked, workers):
    monkeypatch.setattr(host, "usable_cpus", lambda: cpus)
    assert worker_count(LoaderConfig(workers=asked), 128, loaders) == workers

"""Loader workers: fresh interpreters that share one pipe of work items. A failure is noticed at once."""

import faulthandler
import os
import pickle
import selectors
import signal
import subprocess
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import cv2

from foldwise.core.errors import FoldwiseError, InputError
from foldwise.data.loader.writer import WORK_ITEM, BatchWriter, WorkItem

_ENVIRONMENT = {
    **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"),
    # Or glibc gives each image's scratch memory back to the kernel, and faults it in again for the next.
    **dict.fromkeys(["MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"], str(32 << 20)),
}
_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1}
"""Blocked from birth, until the worker is ready for them."""
_ITEMS_A_WRITE = 512 // WORK_ITEM.size
"""How many fit in the longest write that POSIX keeps in one piece."""


class Pool:
    """With no workers, the work is done here as it is submitted."""

    def __init__(self, writer: BatchWriter, workers: int) -> None:
        self._writer = writer
        self._unfinished: Counter[int] = Counter()
        self._failure: FoldwiseError | None = None
        self._processes: list[subprocess.Popen[bytes]] = []
        self._selector = selectors.DefaultSelector()
        self._their_items, self._items = os.pipe()
        self._done, self._their_done = os.pipe()
        os.set_blocking(self._items, False)
        self._selector.register(self._done, selectors.EVENT_READ)
        try:
            self._start(workers)
        except BaseException:
            self.close()
            raise

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self._processes]

    def submit(self, items: Sequence[WorkItem]) -> None:
        if not self._processes:
            for item in items:
                self._writer.fill(item)
            return
        self._unfinished.update(item.offset for item in items)
        for start in range(0, len(items), _ITEMS_A_WRITE):
            self._send(b"".join(WORK_ITEM.pack(*item) for item in items[start : start + _ITEMS_A_WRITE]))

    def wait(self, offset: int) -> None:
        """Return once no worker is writing to the buffer at `offset`."""
        self._listen(timeout=0)
        while self._unfinished[offset]:
            self._listen()

    def close(self) -> None:
        for process in self._processes:
            process.kill()  # A worker holds nothing that needs saving.
        for process in self._processes:
            with suppress(BrokenPipeError), process:  # Closes its input and reaps it.
                pass
        for pipe in (*self._selector.get_map(), self._their_done, self._items, self._their_items):
            os.close(pipe)  # type: ignore[arg-type]
        self._selector.close()

    def _start(self, workers: int) -> None:
        before = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        try:
            for _ in range(workers):
                self._spawn()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
        for process in self._processes:
            assert process.stdin
            with suppress(BrokenPipeError):  # `wait` reports why it died.
                pickle.dump(self._writer, process.stdin)
                process.stdin.flush()

    def _spawn(self) -> None:
        # Not multiprocessing: a fork copies the XLA or CUDA runtime, and a spawn reruns the user's script.
        errors, their_errors = os.pipe()
        pipes = (self._their_items, self._their_done, their_errors)
        program = f"from {__name__} import worker_main; worker_main()"
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", program, *map(str, pipes)],
            stdin=subprocess.PIPE,
            stdout=2,  # A plug-in's print must not land in the output of --json.
            pass_fds=(*pipes, self._writer.file),
            env=os.environ | _ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        )
        os.close(their_errors)
        self._processes.append(process)
        self._selector.register(errors, selectors.EVENT_READ, process)

    def _send(self, message: bytes) -> None:
        while True:
            try:
                os.write(self._items, message)
                return
            except BlockingIOError:
                self._listen()

    def _listen(self, timeout: float | None = None) -> None:
        for key, _ in [] if self._failure else self._selector.select(timeout):
            if key.data is None:
                finished = os.read(self._done, 1024 * WORK_ITEM.size)
                self._unfinished.subtract(offset for offset, *_ in WORK_ITEM.iter_unpack(finished))
            else:
                self._failure = _failure_of(key.data, key.fd)
        if self._failure:
            raise self._failure


def _failure_of(process: subprocess.Popen[bytes], errors: int) -> FoldwiseError:
    with os.fdopen(errors, "rb", closefd=False) as pipe:
        report = pipe.read()
    if report:
        error, stack = pickle.loads(report)
        error.add_note(f"In loader worker {process.pid}:\n{stack}")
        return error
    code = process.wait()
    if code == -signal.SIGKILL:
        return FoldwiseError(
            f"Loader worker {process.pid} was killed (SIGKILL), most likely because memory ran out.",
            "Lower loader.workers, loader.prefetch, train.batch_size or train.image_size.",
        )
    how = f"crashed ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
    return FoldwiseError(
        f"Loader worker {process.pid} {how}.",
        "Suspect a plug-in under augment.transforms, or shards that changed during the run.",
    )


def worker_main() -> None:
    """Standard input brings the BatchWriter and then stays open. `errors` takes any failure."""
    items, done, errors = map(int, sys.argv[1:])
    _settle_signals()
    cv2.setNumThreads(0)
    try:
        writer: BatchWriter = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_exit_with_parent, daemon=True).start()
        while message := os.read(items, WORK_ITEM.size):
            writer.fill(WorkItem(*WORK_ITEM.unpack(message)))
            os.write(done, message)
    except (EOFError, BrokenPipeError):
        pass  # The parent has gone.
    except BaseException as error:
        with os.fdopen(errors, "wb") as pipe:
            pickle.dump((_portable(error), traceback.format_exc()), pipe)
    os._exit(0)


def _settle_signals() -> None:
    # Ctrl-C reaches the whole group, and the parent may want more batches before it saves and stops.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, all_threads=True)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)


def _exit_with_parent() -> None:
    """In a thread of its own, to end a worker that is stuck in a transform too."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _portable(error: BaseException) -> FoldwiseError:
    """An error that the parent can unpickle, which one of a plug-in's classes is not."""
    if isinstance(error, FoldwiseError):
        kind = InputError if isinstance(error, InputError) else FoldwiseError
        return kind(error.problem, error.remedy)
    return FoldwiseError(f"A loader worker failed: {type(error).__name__}: {error}")

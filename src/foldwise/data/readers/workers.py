"""Decoding on every CPU.

Threads do it: Pillow and OpenCV release the GIL, and threads need no main guard and cannot be left behind.
The files of a Reader that is `isolated` go on to separate processes.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from typing import IO, Any, TypeVar, cast

from foldwise.core.errors import FoldwiseError
from foldwise.core.host import memory_bytes, usable_cpus
from foldwise.data.readers.reader import UnreadableImage

T = TypeVar("T")

_REMOTE_THREADS = 16
_BYTES_A_THREAD = 500_000_000
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import worker_main; worker_main()"


class DecodePool(AbstractContextManager["DecodePool"]):
    def __init__(self, *, remote: bool = False) -> None:
        cpus = max(1, min(usable_cpus(), memory_bytes() // _BYTES_A_THREAD))
        self.count = max(cpus, _REMOTE_THREADS) if remote else cpus
        self._pool = ThreadPoolExecutor(self.count, "foldwise-decode")
        self._process_slots = threading.Semaphore(cpus)
        self._idle: list[_DecodeProcess] = []

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)
        while self._idle:
            self._idle.pop().stop()

    def map(self, function: Callable[[int], T], rows: Iterable[int]) -> Iterator[T]:
        """In order. It runs only a little ahead, so that memory does not depend on the number of rows."""
        pending: deque[Future[T]] = deque()
        for row in rows:
            pending.append(self._pool.submit(function, row))
            if len(pending) > 4 * self.count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def isolate(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call `function` in a separate process."""
        with self._process_slots:
            try:
                process = self._idle.pop()
            except IndexError:
                process = _DecodeProcess()
            result = process.call(function, arguments)
            self._idle.append(process)
        if isinstance(result, BaseException):
            raise result
        return result


class _DecodeProcess:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ
            | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"},
            start_new_session=True,  # Ctrl-C is for the parent, which then closes the pipe.
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)
        if not self._replies.read(1):
            self.stop()
            raise FoldwiseError("A process for decoding images did not start.", "Its own error is above.")

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        try:
            _send((function, arguments), self._requests)
            return pickle.load(self._replies)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            self.stop()
            raise UnreadableImage("it crashed the decoder, or took too much memory") from None

    def stop(self) -> None:
        with suppress(BrokenPipeError):
            self._requests.close()
        self._replies.close()
        self._process.wait()


def worker_main() -> None:
    """Answer calls until the parent closes the pipe, or dies."""
    replies = os.fdopen(os.dup(1), "wb")
    for noisy in (1, 2):  # Codecs remark on every oddity of every file.
        os.dup2(os.open(os.devnull, os.O_WRONLY), noisy)
    replies.write(b"1")
    replies.flush()
    with suppress(EOFError, BrokenPipeError):
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            try:
                result = function(*arguments)
            except Exception as error:
                result = error
            _send(result, replies)


def _send(value: object, pipe: IO[bytes]) -> None:
    pickle.dump(value, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()

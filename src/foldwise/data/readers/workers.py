"""Decoding on every CPU.

Threads do it: Pillow and OpenCV release the GIL, and threads need no main guard and cannot be left behind.
pydicom holds the GIL, and its codecs can abort on a damaged file, so DICOM goes on to helper processes.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any, Self, TypeVar, cast

from foldwise.core.errors import FoldwiseError
from foldwise.core.host import memory_bytes, usable_cpus
from foldwise.data.readers.errors import UnreadableImage

T = TypeVar("T")

_REMOTE_THREADS = 16
_BYTES_A_THREAD = 500_000_000
_SERVE = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class DecodePool:
    def __init__(self, *, remote: bool = False) -> None:
        cpus = max(1, min(usable_cpus(), memory_bytes() // _BYTES_A_THREAD))
        self.count = max(cpus, _REMOTE_THREADS) if remote else cpus
        self._pool = ThreadPoolExecutor(self.count, "foldwise-decode")
        self._helper_slots = threading.Semaphore(cpus)
        self._idle: list[_Helper] = []

    def __enter__(self) -> Self:
        return self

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

    def apart(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call `function` in a helper process."""
        with self._helper_slots:
            try:
                helper = self._idle.pop()
            except IndexError:
                helper = _Helper()
            result = helper.call(function, arguments)
            self._idle.append(helper)
        if isinstance(result, BaseException):
            raise result
        return result


class _Helper:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", _SERVE, *map(str, sys.path)],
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
            raise FoldwiseError("A process for decoding DICOM did not start.", "Its own error is above.")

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


def serve() -> None:
    """A helper's life, which ends with its pipe: when the parent closes it, or dies."""
    replies = os.fdopen(os.dup(1), "wb")
    for noisy in (1, 2):  # Codecs and pydicom remark on every oddity of every file.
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

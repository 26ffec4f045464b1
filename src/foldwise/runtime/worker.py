"""The child process: a fresh interpreter that owns the device and runs what its parent asks for.

Its standard output and error go to the run's log. It talks to the user only through the parent.
"""

import ctypes
import faulthandler
import gc
import importlib
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from foldwise.core import console
from foldwise.core.errors import FoldwiseError, OutOfMemory
from foldwise.device.hardware import is_out_of_memory
from foldwise.runtime.heartbeat import Heartbeat

_PR_SET_PDEATHSIG = 1


def worker_main(parent: Connection) -> None:
    sending = threading.Lock()

    def send(kind: str, content: Any) -> None:
        with sending:
            parent.send((kind, content))

    heartbeat = Heartbeat(partial(send, "beat"))
    console.relay_to(partial(send, "say"))
    signal.signal(signal.SIGTERM, lambda *_: setattr(heartbeat, "asked_to_stop", True))
    plan = parent.recv()
    # Until its request is read the parent is blocked, and could not watch this import, which takes seconds.
    first = ThreadPoolExecutor(1).submit(parent.recv_bytes)
    with _lasting_objects():
        import timm  # noqa: F401

        from foldwise.runtime.context import WorkerContext

    request = pickle.loads(first.result())
    with WorkerContext(plan, heartbeat) as context:
        while request:
            send(*_answer(context, *request))
            gc.collect()  # A finished model may be part of a cycle, and would keep the device's memory.
            request = parent.recv()


@contextmanager
def _lasting_objects() -> Iterator[None]:
    """Spare the garbage collector what torch and timm create on import: each sweep of it stalls the step."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


def _answer(context: Any, target: str, arguments: tuple[Any, ...]) -> tuple[str, Any]:
    module, _, function = target.partition(":")
    try:
        return "result", getattr(importlib.import_module(module), function)(context, *arguments)
    except FoldwiseError as error:
        traceback.print_exc()
        return "error", error
    except Exception as error:
        traceback.print_exc()
        return "error", _explain(error)


def _explain(error: Exception) -> FoldwiseError:
    cause = f"{type(error).__name__}: {str(error).strip()[:600]}"
    if is_out_of_memory(error):
        return OutOfMemory(
            f"The step does not fit in the device's memory ({cause.splitlines()[0]}).",
            "Lower train.batch_size (and raise train.accumulate to keep its effect) or train.image_size.",
        )
    frames = traceback.extract_tb(error.__traceback__)
    libraries = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[1]))
    frame = next((f for f in reversed(frames) if not f.filename.startswith(libraries)), frames[-1])
    return FoldwiseError(
        f"{frame.filename}, line {frame.lineno}, in {frame.name}: {cause}",
        f"The whole traceback is in {os.environ['FOLDWISE_LOG']}.",
    )


def _die_with(parent: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        sys.exit(1)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which decides.
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    _die_with(int(sys.argv[2]))
    worker_main(Connection(int(sys.argv[1])))
    sys.stdout.flush()
    os._exit(0)  # Everything is saved, and the runtimes take seconds to tear themselves down.

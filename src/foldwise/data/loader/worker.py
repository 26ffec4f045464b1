"""A loader worker: a fresh interpreter that takes work items from a shared pipe until its parent ends."""

import faulthandler
import os
import pickle
import signal
import sys
import threading
import traceback

import cv2

from foldwise.core.errors import FoldwiseError, InputError
from foldwise.data.loader.writer import WORK_ITEM, BatchWriter, WorkItem

SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1}
"""Blocked from birth, until the worker is ready for them."""


def main() -> None:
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
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)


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

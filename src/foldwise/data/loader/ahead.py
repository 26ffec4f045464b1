"""The next batch is copied to the device by a thread, while this one's step is launched and runs."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from foldwise.data.batch import Batch

_IN_THE_BUFFER = ("images", "targets", "effects")


def handed_over(
    batches: Iterator[Batch],
    put: Callable[[np.ndarray], Any] | None,
    waiting: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Iterator[Batch]:
    """The same batches, with all that lay in the loader's buffer on the device. Without `put`, as they are.

    Only the copy is the thread's. Waiting for the loader, and its failures, stay with the caller. A wait
    for the copy is made inside `waiting`, so that it need not be blamed on the loader.
    """
    if put is None:
        yield from batches
        return

    def copy(batch: Batch) -> Batch:
        arrays = {name: getattr(batch, name) for name in _IN_THE_BUFFER}
        return replace(batch, **{name: put(array) for name, array in arrays.items() if array is not None})

    with ThreadPoolExecutor(1, "hand-over") as thread:
        ready = None
        for batch in batches:
            copying = thread.submit(copy, batch)
            if ready:
                yield ready
            with waiting():  # Asking for the next batch gives this one's buffer back.
                ready = copying.result()
        if ready:
            yield ready

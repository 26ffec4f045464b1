"""Everything that foldwise says. A terminal gets progress bars; a log or a notebook gets plain lines."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_PLAIN_PROGRESS_SECONDS = 30.0
_relay: Callable[[str], None] | None = None


def relay_to(send: Callable[[str], None]) -> None:
    """Hand every line to `send`. A child process uses this, so that only its parent prints."""
    global _relay
    _relay = send


def is_relayed() -> bool:
    return _relay is not None


def say(message: str) -> None:
    if _relay:
        _relay(message)
    else:
        print(message, flush=True)


def warn(message: str) -> None:
    say(f"Warning: {message}")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print columns: the first aligned left, the others right."""
    lines = [[str(cell) for cell in row] for row in (header, *rows)]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    for name, *cells in lines:
        say("  ".join(["", name.ljust(first), *map(str.rjust, cells, widths)]).rstrip())


def is_terminal() -> bool:
    return _relay is None and sys.stdout.isatty()


def progress_bars(unit: str = "images") -> "Progress":
    from rich import progress as bars

    count = bars.DownloadColumn() if unit == "bytes" else bars.MofNCompleteColumn()
    name = bars.TextColumn("{task.description}", markup=False)
    return bars.Progress(name, bars.BarColumn(), count, bars.TimeRemainingColumn(), transient=True)


@contextmanager
def progress(title: str, total: int, *, unit: str = "images") -> Iterator[Callable[[int], None]]:
    """Yield a function that takes how much more is done. `unit="bytes"` shows sizes."""
    if is_terminal():
        with progress_bars(unit) as bar:
            task = bar.add_task(title, total=total)
            yield lambda amount: bar.advance(task, amount)
        return

    done, said_at = 0, time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, said_at
        done += amount
        if time.monotonic() - said_at > _PLAIN_PROGRESS_SECONDS:
            said_at = time.monotonic()
            share = f"{size(done)} of {size(total)}" if unit == "bytes" else f"{done:,} of {total:,} {unit}"
            say(f"{title}: {share}")

    yield advance


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"

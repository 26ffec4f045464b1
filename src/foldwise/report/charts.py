"""Charts as inline SVG. Only numbers and our own words are drawn: the page writes every name as HTML."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_COLOURS = (
    *("#2f6fde", "#e8761f", "#1f9d6b", "#c9438c", "#8559d6", "#b39400"),
    *("#12a0b5", "#d8453c", "#6d8f1e", "#946b4d", "#66768f", "#e08fb4"),
)
MOST_SERIES = len(_COLOURS)
_INK = "#7d8590"  # Legible on the light page and on the dark one.
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "foldwise",  # The same runs give the same page.
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.18,
    **dict.fromkeys(["grid.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"], _INK),
}
Line = tuple[Sequence[float] | np.ndarray, Sequence[float] | np.ndarray]


@dataclass
class Chart:
    title: str
    svg: Markup = field(default_factory=Markup)
    legend: list[tuple[str, str]] = field(default_factory=list)
    """Pairs of a name and its colour."""


def colour(series: int) -> str:
    return _COLOURS[series % len(_COLOURS)]


def curves(title: str, runs: Sequence[tuple[str, list[Line]]]) -> Chart:
    """A faint line a fit and a strong one for each run's mean."""
    with _drawing(title, "epoch", "", size=(3.7, 2.5)) as (chart, axes):
        for number, (name, lines) in enumerate(runs):
            if not lines:
                continue
            for line in lines:
                axes.plot(*line, color=colour(number), alpha=0.25, linewidth=0.8)
            epochs, values = (np.concatenate(part) for part in zip(*lines, strict=True))
            steps = np.unique(epochs)
            means = [values[epochs == step].mean() for step in steps]
            axes.plot(steps, means, color=colour(number), linewidth=2, marker="o", markersize=3)
            chart.legend.append((name, colour(number)))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return chart


def roc(lines: Sequence[tuple[str, Line]]) -> Chart:
    title = "ROC curve" + "s" * (len(lines) > 1)
    with _drawing(title, "false positive rate", "true positive rate") as (chart, axes):
        axes.plot([0, 1], [0, 1], color=_INK, linestyle=":", linewidth=1)
        for number, (name, line) in enumerate(lines):
            axes.plot(*line, color=colour(number), linewidth=1.6)
            chart.legend.append((name, colour(number)))
    return chart


def agreement(
    title: str, across: str, up: str, points: Line, numbers: Sequence[int] | np.ndarray = ()
) -> Chart:
    """Points that would lie on the diagonal if the two measures agreed."""
    with _drawing(title, across, up) as (chart, axes):
        size, alpha = (36, 1.0) if len(numbers) else (8, 0.4)
        axes.scatter(*points, s=size, alpha=alpha, color=colour(0), linewidths=0)
        for number, x, y in zip(numbers, *points, strict=False):
            axes.annotate(str(number), (x, y), xytext=(5, 4), textcoords="offset points", color=_INK)
        axes.axline((float(np.mean(points[0])),) * 2, slope=1, color=_INK, linestyle=":", linewidth=1)
        axes.margins(0.12)
    return chart


@contextmanager
def _drawing(
    title: str, across: str, up: str, size: tuple[float, float] = (5.4, 3.2)
) -> Iterator[tuple[Chart, Axes]]:
    # A Figure of our own, not pyplot's: a notebook would show it twice, and its style would leak in.
    with style.context(["default", _STYLE]):
        chart, figure = Chart(title), Figure(figsize=size, layout="constrained")
        yield chart, figure.add_subplot(xlabel=across, ylabel=up)
        text = io.StringIO()
        figure.savefig(
            text,
            format="svg",
            transparent=True,
            metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]),
        )
    chart.svg = Markup("<svg" + text.getvalue().partition("<svg")[2])

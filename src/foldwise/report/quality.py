"""Where the predictions go wrong, and how even the folds are."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.metrics import auc, roc_curve

from foldwise.artifacts.blends import BlendRecord
from foldwise.blending.members import Truth
from foldwise.core.probabilities import as_numbers
from foldwise.metrics.formulas import Thresholds
from foldwise.report import charts
from foldwise.report.charts import Chart
from foldwise.targets.base import Target
from foldwise.targets.matrix import Labels

_MOST_CLASSES = 24
_MOST_HEADS = 6
_MOST_POINTS = 1500


class Grid(NamedTuple):
    """A table whose cells are shaded from -1 (a warning's colour) through 0 (none) to 1."""

    title: str
    corner: str
    names: Sequence[str]
    columns: Sequence[str]
    cells: np.ndarray
    shades: np.ndarray
    form: str
    note: str

    @property
    def rows(self) -> list[tuple[str, list[tuple[str, float]]]]:
        return [
            (name, [(format(cell, self.form), float(shade)) for cell, shade in zip(row, tones, strict=True)])
            for name, row, tones in zip(self.names, self.cells, self.shades, strict=True)
        ]


def diagnostics(
    target: Target, labels: np.ndarray, values: np.ndarray, thresholds: Thresholds
) -> list[Chart | Grid]:
    if target.has_heads:
        return [
            _titled(drawn, part.name)
            for part, cuts in list(target.by_head(thresholds))[:_MOST_HEADS]
            if (rows := part.known(labels)).any()
            for drawn in diagnostics(
                part.target, labels[rows, part.columns], values[rows, part.columns], cuts
            )
        ]
    outputs, chosen = target.task.outputs, target.decide(values, thresholds)
    draw: dict[str, Callable[[], Sequence[Chart | Grid]]] = {
        "agreement": lambda: _agreement(target.task.targets, labels, values),
        "confusion": lambda: [_confusion(target, labels, chosen)],
        "label_errors": lambda: [_label_errors(outputs, labels, chosen)],
        "roc": lambda: [_roc(outputs, labels, values)],
    }
    names = [name for name in target.diagnostics if name != "roc" or not target.task.top_k]
    return [drawn for name in names for drawn in draw[name]()]


def _titled(drawn: Chart | Grid, head: str) -> Chart | Grid:
    title = drawn.title if drawn.title.startswith(head) else f"{head}: {drawn.title}"
    return drawn._replace(title=title) if isinstance(drawn, Grid) else replace(drawn, title=title)


def _agreement(outputs: Sequence[str], labels: np.ndarray, values: np.ndarray) -> list[Chart]:
    step = len(labels) // _MOST_POINTS + 1
    pairs = zip(outputs[:6], labels[::step].T, values[::step].T, strict=False)
    return [charts.agreement(name, "true", "predicted", (true, said)) for name, true, said in pairs]


def _confusion(target: Target, labels: np.ndarray, chosen: np.ndarray) -> Grid:
    names, labels, chosen = target.class_names, target.as_classes(labels), target.as_classes(chosen)
    true, said = labels.argmax(axis=1), chosen.argmax(axis=1)
    mistakes = np.bincount(np.concatenate([true[true != said], said[true != said]]), minlength=len(names))
    shown, note = _most(mistakes, "most confused")
    counts = (true[:, None] == shown).T.astype(np.int64) @ (said[:, None] == shown)
    shares = counts / np.maximum(np.bincount(true, minlength=len(names))[shown, None], 1)
    shades = np.where(shown[:, None] == shown, shares, -np.sqrt(shares))
    names = [names[k] for k in shown]
    return Grid("Confusion matrix", r"true \ predicted", names, names, counts, shades, ",", note)


def _label_errors(outputs: Sequence[str], labels: np.ndarray, chosen: np.ndarray) -> Grid:
    true, said = labels >= 0.5, chosen >= 0.5
    counts = np.column_stack([cells.sum(axis=0) for cells in (true & said, true & ~said, ~true & said)])
    shades = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1) * [1, -1, -1]
    shown, note = _most(counts[:, 1:].sum(axis=1), "most often wrong")
    names, columns = [outputs[k] for k in shown], ["found", "missed", "false alarm"]
    return Grid("Errors by label", "label", names, columns, counts[shown], shades[shown], ",", note)


def _roc(outputs: Sequence[str], labels: np.ndarray, values: np.ndarray) -> Chart:
    found = []
    for name, positive, scores in zip(outputs, labels.T >= 0.5, values.T, strict=True):
        if positive.any() and not positive.all():
            across, up, _ = roc_curve(positive, scores)
            kept = np.unique(np.linspace(0, len(up) - 1, 400).astype(int))
            found.append((auc(across, up), name, (across[kept], up[kept])))
    weakest = sorted(found, key=lambda curve: curve[0])[: charts.MOST_SERIES]
    chart = charts.roc([(f"{name}: AUC {area:.3f}", line) for area, name, line in weakest])
    chart.title += f", the {len(weakest)} weakest of {len(found):,}" if len(found) > len(weakest) else ""
    return chart


def fold_balance(target: Target, truth: Truth) -> Grid:
    """Each fold's rows, groups and labels, shaded by how far each is from an even share."""
    outputs, folds = target.task.outputs, np.unique(truth.folds)
    parts = [truth.where(truth.folds == fold) for fold in folds]
    lines = {"rows": [len(part.ids) for part in parts]}
    if len(np.unique(truth.groups)) < len(truth.ids):
        lines["groups"] = [len(np.unique(part.groups)) for part in parts]
    sizes = np.array(list(lines.values()), np.float64)
    if not target.has_classes:
        shown, note = np.arange(len(outputs))[:_MOST_CLASSES], ""
        labels = np.array([Labels.of(part.labels).mean() for part in parts]).T[shown]
        names = [f"mean {outputs[k]}" for k in shown]
        scale = np.ma.masked_invalid(as_numbers(truth.labels)).std(axis=0).filled(0)[shown]
    else:
        shown, note = _most(-truth.labels.sum(axis=0), "rarest")
        labels = np.array([part.labels.sum(axis=0) for part in parts]).T[shown].round()
        names, scale = [outputs[k] for k in shown], labels.mean(axis=1)
    cells, scale = np.vstack([sizes, labels]), np.concatenate([sizes.mean(axis=1), scale])
    off = np.abs(cells - cells.mean(axis=1, keepdims=True))
    if target.has_classes:
        off = np.maximum(off - 1, 0)  # Rows cannot be split, so the first is free.
    off /= np.maximum(scale, 1e-9)[:, None]
    note = f"Red grows with the distance from an even share, and is full at 25%. {note}"
    names_across = [f"fold {fold}" for fold in folds]
    return Grid("", "", [*lines, *names], names_across, cells, -np.minimum(off * 4, 1), ",.7g", note)


def correlations(blend: BlendRecord) -> Grid:
    """Shaded from the least correlated pair up: good members all correlate highly, and the gaps matter."""
    cells = np.array(blend.correlations)
    numbers = [str(number) for number in range(1, len(cells) + 1)]
    shades = (cells - cells.min()) / max(1 - cells.min(), 1e-9)
    note = "Paler pairs differ more, and have more to give each other."
    return Grid("Correlations between members", "", numbers, numbers, cells, shades, ".2f", note)


def _most(amounts: np.ndarray, which: str) -> tuple[np.ndarray, str]:
    """The outputs that fit in a table, in their own order, and a note if that is not all of them."""
    shown = np.sort(np.argsort(-amounts, kind="stable")[:_MOST_CLASSES])
    return shown, f"The {len(shown)} {which} of {len(amounts):,}." if len(shown) < len(amounts) else ""

"""Any number of labels a row. Each has an output."""

import numpy as np
import pandas as pd
from scipy import sparse

from foldwise.core.errors import some
from foldwise.core.table import Table
from foldwise.targets.classification import Classification
from foldwise.targets.labels import LabelColumns, found_names, names_in, separator_of
from foldwise.targets.matrix import Cells


class Multilabel(Classification):
    name = "multilabel"
    diagnostics = ("roc", "label_errors")

    @classmethod
    def infer(cls, columns: LabelColumns) -> dict[str, object]:
        if len(columns.names) > 1:
            return {}
        separator = separator_of(columns)
        outputs = columns.declared or found_names(columns, separator)
        return {"outputs": outputs, "encoding": "names", "separator": separator}

    def encode(self, table: Table, remedy: str) -> Cells:
        if self.task.encoding != "names":
            return super().encode(table, remedy)
        column, outputs = self.task.targets[0], self.task.outputs
        number = {name: at for at, name in enumerate(outputs)}
        codes, texts = pd.factorize(table[column])
        lists = ([text] if text in number else names_in(text, self.task.separator) for text in texts)
        found = [sorted({number.get(name, -1) for name in names}) for names in lists]
        cause = f"has a name outside the classes, {some(outputs, 12)}"
        table.refuse(column, np.array([-1 in names for names in found], bool)[codes], cause, remedy)
        marks, ends = [at for names in found for at in names], np.cumsum([0, *map(len, found)])
        cells = np.ones(len(marks), np.float32), np.array(marks, np.int64), ends
        return sparse.csr_array(cells, shape=(len(texts), len(outputs)))[codes]

    def captions(self, labels: np.ndarray, values: np.ndarray) -> tuple[str, str]:
        names, worst = np.array(self.task.outputs), np.abs(values - labels).argmax()
        return some(names[labels >= 0.5], 4) or "none", f"{names[worst]} at {values[worst]:.0%}"

"""The audit's three questions, each answered with a table, a few sentences and pictures."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from foldwise.artifacts.audits import AuditFolder, Finding, Picture
from foldwise.artifacts.predictions import Predictions
from foldwise.audit.copies import Copies, find_copies
from foldwise.audit.labels import HeldOut, Suspects, find_suspects
from foldwise.audit.ridge import kernel_features, standardised
from foldwise.audit.shift import FEWEST_GROUPS, Shift, measure_shift
from foldwise.core import csv
from foldwise.core.errors import some
from foldwise.data.competition import Competition
from foldwise.data.folds import links
from foldwise.data.shards import ShardSet
from foldwise.report import photos
from foldwise.targets import target_for

_LIKELY, _WORTH_A_LOOK = 0.5, 0.1
_MILD_SHIFT = 0.7
_SUSPECTS_SHOWN, _PAIRS_SHOWN, _EXTREMES_SHOWN = 24, 12, 8


@dataclass(frozen=True)
class Audit:
    """Each result is worked out on first use."""

    competition: Competition
    shards: ShardSet
    embeddings: np.ndarray
    """Of the rows that have an image."""
    groups: np.ndarray
    """Of the training rows, as the folds have them."""
    runs: Mapping[str, Predictions]
    """Out-of-fold predictions by run."""
    folder: AuditFolder

    @cached_property
    def copies(self) -> Copies:
        return find_copies(self._features, self._rows, self.shards.image)

    @cached_property
    def suspects(self) -> Suspects:
        """Its table is by row number."""
        rows, competition = self._training, self.competition
        target, labels = target_for(competition.task), competition.labels.take(rows)
        held_out = {name: self._held_out(oof) for name, oof in self.runs.items()}
        runs = {name: run for name, run in held_out.items() if len(run.rows)}
        found = find_suspects(target, labels, self._kernel[: len(rows)], self._ties[rows], runs)
        return Suspects(found.table.set_axis(rows[found.table.index.astype(int)]), found.runs)

    @cached_property
    def shift(self) -> Shift | None:
        rows = self._rows[self._is_compared]
        is_test = np.isin(rows, self.competition.test)
        return measure_shift(self._kernel[self._is_compared], is_test, self._ties[rows])

    def labels_finding(self) -> Finding:
        table, competition = self.suspects.table, self.competition
        listed = table.round({"doubt": 4})
        listed.insert(0, competition.task.id, competition.ids[table.index], allow_duplicates=True)
        csv.write_for_spreadsheet(listed, self.folder.suspects)
        has_masks = target_for(competition.task).has_masks
        if table.empty:
            cause = "masks are judged by a trained run. Run `make train`, then audit again"
            return Finding(
                sentences=[f"No label was judged: {cause if has_masks else 'it takes two groups'}."]
            )
        likely = int((table["doubt"] > _LIKELY).sum())
        verdict = "masks are far from the prediction" if has_masks else "labels are likely wrong"
        sentences = [
            f"{likely:,} of {len(table):,} {verdict}. {self.folder.suspects} lists all, the most doubted "
            "first. Look before you change one: hard images come first too."
        ]
        if unjudged := len(competition.train) - len(table):
            lack = "an out-of-fold prediction" if has_masks else "a label that can be checked"
            sentences.append(f"Training rows left out, for lack of an image or {lack}: {unjudged:,}.")
        for name, share in self.suspects.runs.items():
            sentences.append(f"The out-of-fold predictions of {name} have {share:.0%} of the say.")
        if self.runs and not self.suspects.runs:
            sentences.append(f"No run added anything beyond noise ({some(self.runs)}).")
        heading = "Given, and likelier" + ". Blue is only drawn, and red only predicted" * has_masks
        first = table[table["doubt"] > _WORTH_A_LOOK].head(_SUSPECTS_SHOWN)
        shown = [self._suspect(*entry) for entry in first.itertuples()]
        return Finding(sentences=sentences, pictures={heading: shown})

    def copies_finding(self) -> Finding:
        (pairs, how, compared), competition = self.copies, self.competition
        crosses, differs = self.crosses, self.differs
        ids, parts = links.listed_ids(competition)[pairs], self._parts[pairs]
        table = {
            "id": ids[:, 0],
            "copy": ids[:, 1],
            "how": how,
            "between": [" and ".join(pair) for pair in parts],
            "labels": np.select(
                [differs, (parts == "test").any(axis=1)], ["labels differ", ""], "labels agree"
            ),
        }
        csv.write_for_spreadsheet(pd.DataFrame(table), self.folder.copies)
        if not len(pairs):
            return Finding(sentences=[f"No copy is among the {compared:,} closest pairs of images."])
        sentences = [
            f"{len(pairs):,} of the {compared:,} closest pairs of images are copies, {crosses.sum():,} "
            f"of them between training and test. {self.folder.copies} lists them."
        ]
        if loose := self._untied(pairs):
            sentences.append(
                f"{loose:,} training images have a copy that the folds do not know of. Put the table under "
                "task.root, and name it in task.duplicates."
            )
        if differs.any():
            named = some((" = ".join(pair) for pair in ids[differs]), 3)
            sentences.append(f"Copies with different labels: {differs.sum():,} ({named}).")
        first = np.lexsort((~crosses, ~differs))[:_PAIRS_SHOWN]
        shown = [
            self._picture(row, self._label_of(row), remark)
            for at in first
            for row, remark in zip(pairs[at], ("", how[at]), strict=True)
        ]
        return Finding(sentences=sentences, pictures={"Pairs": shown})

    def shift_finding(self) -> Finding:
        competition, rows = self.competition, self._rows[self._is_compared]
        if not (shift := self.shift):
            self.folder.likeness.unlink(missing_ok=True)
            cause = f"it takes {FEWEST_GROUPS} images or groups on each side"
            return Finding(sentences=[f"Test images were not compared with training ones: {cause}."])
        order = np.argsort(-shift.likeness, kind="stable")
        is_test = np.isin(rows[order], competition.test)
        test, train = rows[order[is_test]], rows[order[~is_test]]
        table = pd.DataFrame({"likeness": shift.likeness[order[~is_test]].round(4)})
        table.insert(0, competition.task.id, competition.ids[train], allow_duplicates=True)
        csv.write_for_spreadsheet(table, self.folder.likeness)
        ends = {"Most like the test set": test, "Least like the test set": train[::-1]}
        return Finding(
            sentences=self._advice(shift),
            pictures={
                heading: [self._picture(row, self._label_of(row)) for row in end[:_EXTREMES_SHOWN]]
                for heading, end in ends.items()
            },
        )

    @property
    def crosses(self) -> np.ndarray:
        """Which pairs of copies join a labelled image to a test image."""
        return (self._parts[self.copies.pairs] == "test").sum(axis=1) == 1

    @property
    def differs(self) -> np.ndarray:
        """Which pairs of copies have two labels. A mask turns with its image, so those are not compared."""
        pairs, labels = self.copies.pairs, self.competition.labels
        if labels.masks is not None:
            return np.zeros(len(pairs), bool)
        return labels.differ(*pairs.T) & ~labels.unlabelled[pairs].any(axis=1)

    def _advice(self, shift: Shift) -> list[str]:
        figure = f"cross-validated AUC {shift.auc:.3f}, where chance gives 0.5 ± {shift.noise:.3f}"
        if not shift.is_real:
            return [f"Test images cannot be told from training ones: {figure}. There is nothing to do."]
        sentences = [
            f"Test images differ {'a little' if shift.auc < _MILD_SHIFT else 'clearly'} from training ones: "
            f"{figure}. Cross-validation may then miss the leaderboard.",
            "Look for the cause in the pictures, such as size, light or source, and augment or crop it away. "
            f"{self.folder.likeness} ranks the training rows by their likeness to the test set: prefer runs "
            "that do well on the first.",
        ]
        groups = self.competition.groups
        if groups is not None and (groups[self.competition.test] == "").all():
            sentences.append("Test rows have no task.group, so images of one group may have raised the AUC.")
        return sentences

    def _suspect(self, row: int, given: str, likelier: str, doubt: float, about: str) -> Picture:
        target, picture = target_for(self.competition.task), photos.small(self.shards.image(row))
        if target.has_masks:
            oof = self.runs[next(iter(self.suspects.runs))].take(self.competition.ids[[row]])
            picture = target.overlay(picture, self.competition.labels[row], oof.values[0], None)
        head = f"{about}: " * (len(target.task.outputs) > 1 and not (target.has_classes or target.has_spread))
        return self._picture(row, head + given, f"{likelier} (doubt {doubt:.2f})", picture)

    def _picture(self, row: int, caption: str, remark: str = "", image: np.ndarray | None = None) -> Picture:
        source = photos.data_url(self.shards.image(row) if image is None else image)
        return Picture(source=source, id=self.competition.ids[row], caption=caption, remark=remark)

    def _label_of(self, row: int) -> str:
        competition = self.competition
        if competition.labels.unlabelled[row] or self._parts[row] == "test":
            return str(self._parts[row])
        labels = competition.labels[row]
        return target_for(competition.task).captions(labels, labels)[0]

    def _held_out(self, oof: Predictions) -> HeldOut:
        at = pd.Index(self.competition.ids[self._training]).get_indexer(oof.ids)
        return HeldOut(at[at >= 0], oof.values[np.flatnonzero(at >= 0)])

    def _untied(self, pairs: np.ndarray) -> int:
        """How many training rows have a copy outside their group."""
        sets = links.components(len(self.competition.ids), pairs)[: len(self.groups)]
        return int((pd.Series(self.groups).groupby(sets).transform("nunique") > 1).sum())

    @cached_property
    def _rows(self) -> np.ndarray:
        return np.flatnonzero(self.shards.usable)

    @cached_property
    def _training(self) -> np.ndarray:
        return self._rows[self._parts[self._rows] == "train"]

    @cached_property
    def _is_compared(self) -> np.ndarray:
        """Extra data is known to come from elsewhere."""
        return self._parts[self._rows] != "extra"

    @cached_property
    def _parts(self) -> np.ndarray:
        sizes = [
            len(rows) for rows in (self.competition.train, self.competition.extra, self.competition.test)
        ]
        return np.repeat(["train", "extra", "test"], sizes)

    @cached_property
    def _features(self) -> np.ndarray:
        return standardised(self.embeddings)

    @cached_property
    def _kernel(self) -> np.ndarray:
        return kernel_features(self._features)

    @cached_property
    def _ties(self) -> np.ndarray:
        """A number that each row shares with its group and its copies, so that neither vouches for it."""
        pairs = links.sharing(self.groups), links.sharing(self.competition.groups), self.copies.pairs
        return links.components(len(self.competition.ids), np.concatenate(pairs))

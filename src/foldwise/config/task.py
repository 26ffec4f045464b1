"""Keys under `task` and `folds`."""

import pkgutil
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from foldwise.config.heads import Bounds, Kind, ScoredHead
from foldwise.config.images import HookedImages, ImageOptions
from foldwise.config.masks import MaskConfig
from foldwise.config.section import Many, Section, Spec
from foldwise.core.errors import InputError
from foldwise.core.plugins import is_plugin, plugin_file
from foldwise.core.signed_urls import unsigned

Splitter = Literal[
    "foldwise",
    "KFold",
    "StratifiedKFold",
    "GroupKFold",
    "StratifiedGroupKFold",
    "MultilabelStratifiedKFold",
]
Location = Annotated[str, AfterValidator(unsigned)]
Remap = dict[str, dict[str, str | None]]


class ExtraData(Section):
    """More labelled images, such as an earlier year's. They are trained on and never validated on."""

    root: Location | None = Field(
        None, description="The folder, zip file or URL that holds this data. The default is task.root."
    )
    train: Location | None = Field(
        None, description="Its table, under its root. Leave it out where there is a folder for each class."
    )
    train_images: Location | None = Field(
        None, description="Its images, under its root. The default is the folder that holds its ids."
    )
    columns: dict[str, str] = Field(
        default_factory=dict,
        description="For each of the competition's columns that goes by another name here, that name: "
        "{image_name: image}.",
    )
    remap: Remap = Field(
        default_factory=dict, description="Like task.remap, under the competition's column names."
    )


class Hooks(Section):
    """Your own functions for an odd competition, each as `file.py:function` or `package.module:function`."""

    tables: str | None = Field(
        None,
        description="`file.py:tidy`, called as `tidy(table, part)` on the training and the test table as "
        "DataFrames. It returns the table to use. See docs/labels.md.",
    )
    submission: str | None = Field(
        None,
        description="`file.py:shape`, called as `shape(predictions, sample)` on two DataFrames. It returns "
        "the submission.",
    )
    pixels: str | None = Field(
        None,
        description="Reads a row's pixels: `function(row, paths)` returns an array. See docs/volumes.md.",
    )


class TaskConfig(Section):
    competition: str | None = Field(
        None, description="The competition's slug. It is downloaded, or found on Kaggle's mount."
    )
    root: Location | None = Field(
        None, description="The data: a folder, a zip file or an fsspec URL. It wins over task.competition."
    )
    train: Location | None = Field(
        None,
        description="The training table (CSV or JSON) under the root, or a folder of images or TFRecords "
        "that hold their labels. Inferred by default.",
    )
    test: Location | None = Field(
        None, description="The test rows' table, for their metadata. The default is test.csv, if it exists."
    )
    sample_submission: Location | None = Field(
        None, description="The table that gives the test ids and the submission's shape. Inferred by default."
    )
    train_images: Location | None = Field(
        None,
        description="The training images' folder or container. The default is the folder with their ids.",
    )
    test_images: Location | None = Field(None, description="The same for the test images.")
    id: str | None = Field(None, description="The column that names each image. Inferred by default.")
    target: Many[str] = Field((), description="The label column, or a list of them. Inferred by default.")
    classes: Many[str] = Field(
        (),
        description="Every label that the target column may hold: [negative, positive] for a binary task, "
        "and grades from the lowest. The default is the labels that it does hold.",
    )
    separator: str | None = Field(
        None, min_length=1, description="What stands between several labels in a cell. Inferred by default."
    )
    pattern: re.Pattern[str] | None = Field(
        None,
        description="For labels in the training files' names: a regular expression whose named groups "
        "become columns, as `(?P<label>cat|dog)`.",
    )
    long: str | None = Field(
        None, description="In tables with a row for each image and label, the column that names the label."
    )
    answer: Many[str] = Field(
        (), description="Images that agree in these columns are scored and submitted as one row."
    )
    reduce: Literal["mean", "max"] = Field(
        "mean", description="How the predictions for the images of one task.answer become one."
    )
    group: str | None = Field(
        None,
        description="Rows that share this column's value stay in one fold. "
        "dicom:PatientID takes the value from that tag of each image's header.",
    )
    kind: Kind | None = Field(
        None,
        description="Inferred by default, from the labels, the sample submission and the metric. See "
        "docs/labels.md and docs/masks.md.",
    )
    metric: Spec | None = Field(None, description="The competition's metric. The default follows the kind.")
    bounds: Bounds | None = Field(
        None, description="The range of an amount, as [0, 100]. It is then learned by cross-entropy."
    )
    new_label: str | None = Field(
        None,
        min_length=1,
        description="In identification, the answer for an individual that no training row names.",
    )
    top_k: int | None = Field(
        None,
        ge=0,
        description="How many of a row's likeliest classes its predictions keep; 0 is all. The default is 20 "
        "where rows times classes pass ten million and the metric allows it.",
    )
    heads: dict[str, ScoredHead] = Field(
        default_factory=dict,
        description="Several labels of their own kinds, by name, as `{root: multiclass, age: regression}`. "
        "A name with a * makes a head of each column that it fits. See docs/labels.md.",
    )
    remap: Remap = Field(
        default_factory=dict,
        description='Values to replace, as {column: {old: new}}. "*" stands for every other value. '
        "A label replaced by null drops its row.",
    )
    duplicates: Many[Location] = Field(
        (),
        description="Tables under the root in which each row lists ids of one picture; these stay in one "
        "fold. A name with a * may match no file.",
    )
    extra: Many[ExtraData] = Field((), description="More training data. See docs/folds.md.")
    images: ImageOptions = ImageOptions()
    masks: MaskConfig = MaskConfig()
    hooks: Hooks = Hooks()
    on_missing: Literal["error", "skip"] = Field(
        "error", description="What to do about a missing or unreadable image. A skipped one is always listed."
    )

    @property
    def has_masks(self) -> bool:
        """Only its Target knows, and targets live above the config."""
        return bool(self.kind and pkgutil.resolve_name("foldwise.targets:kinds")()[self.kind].has_masks)

    @property
    def image_options(self) -> ImageOptions:
        """`images`, with the pixels hook and the text of its file."""
        if not (hook := self.hooks.pixels):
            return self.images
        keys = self.images.model_dump(exclude_defaults=True)
        if not is_plugin(hook):
            raise InputError(f"task.hooks.pixels: {hook} names no function.", "Write it as file.py:function.")
        if not (file := plugin_file(hook)):
            return HookedImages(**keys, hook=hook)
        if not file.is_file():
            raise InputError(f"task.hooks.pixels: there is no file {file}.", "Put it beside the config.")
        return HookedImages(**keys, hook=hook.rpartition(":")[2], source=file.read_text(encoding="utf-8"))


class FoldsConfig(Section):
    count: int = Field(5, ge=2, description="How many folds to make.")
    seed: int | None = Field(
        0,
        ge=0,
        description="Another seed gives another split. With null, a library's does not shuffle.",
    )
    method: Splitter = Field(
        "foldwise",
        description="Who makes a fresh deal: foldwise, or that splitter of scikit-learn or "
        "iterative-stratification, on the table in its own order.",
    )
    deal: int = Field(
        1, ge=1, description="Rows keep their folds when the table changes. Raise this to deal them afresh."
    )
    hash_distance: int | None = Field(
        None,
        ge=0,
        le=16,
        description="Keep images in one fold when their perceptual hashes differ in at most this many bits; "
        "8 finds resized and recompressed copies. With the default, null, no image is read.",
    )
    drop_duplicates: bool = Field(
        False, description="Of each set of duplicates, train and validate on only the first by id."
    )
    file: Path | None = Field(
        None,
        description="Your own folds: a table with the id column and a fold for each row, or -1 for a row "
        "that is never validated on. It replaces folds.count and folds.seed.",
    )
    column: str | None = Field(
        None, description='The column of folds.file to use. The default has "fold" in its name.'
    )
    allow_leaks: bool = Field(
        False, description="Accept a folds.file or folds.method that splits a group or a set of duplicates."
    )

    @property
    def how_to_deal_afresh(self) -> str:
        return f"To deal afresh, set folds.deal={self.deal + 1}; earlier runs then no longer share the folds."

    @model_validator(mode="after")
    def _fits_method(self) -> Self:
        if self.file and self.method != "foldwise":
            raise ValueError("folds.file and folds.method both choose the folds, so leave out one")
        if self.seed is None and self.method == "foldwise":
            raise ValueError("folds.seed may be null only with a library's folds.method")
        return self

"""RSNA's long form: a row for each image and label, with the id written IMAGE_LABEL."""

import numpy as np
import pandas as pd

from foldwise.data.readers import is_image
from foldwise.data.tables.table import Table

_ROWS_LOOKED_AT = 5_000
_MOST_LABELS = 200


def split_ids(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each row's image number, the images, each row's label number, and the labels."""
    image_of, images = pd.factorize(np.array([text.rpartition("_")[0] for text in ids], object))
    label_of, labels = pd.factorize(np.array([text.rpartition("_")[2] for text in ids], object), sort=True)
    return image_of, images, label_of, labels


def looks_long(ids: np.ndarray) -> bool:
    """Whether the ids end in a few words after an underscore, and most images come with most of them."""
    endings = {text.rpartition("_")[2] for text in ids[:_ROWS_LOOKED_AT]}
    if len(endings) > _MOST_LABELS or any(is_image(word) or word.isdigit() for word in endings):
        return False
    some_images = {text.rpartition("_")[0] for text in ids[:20]} - {""}
    enough = len(some_images) * max(1, len(endings) / 2)
    # An image's rows usually come together. Only if they do not is the whole table searched.
    return any(
        len({text for text in rows if text.rpartition("_")[0] in some_images}) > enough
        for rows in (ids[:_ROWS_LOOKED_AT], ids)
    )


def widen(table: Table, id_column: str, values: np.ndarray) -> tuple[Table, np.ndarray, tuple[str, ...]]:
    """One row an image: its table, its labels and their names. `values` is the label of each long row."""
    image_of, images, label_of, names = split_ids(table[id_column])
    table.refuse(id_column, (images == "")[image_of], "is not written IMAGE_LABEL", "Correct it.")
    labels = np.full((len(images), len(names)), np.nan, np.float32)
    labels[image_of, label_of] = values
    table.refuse(
        id_column,
        labels[image_of, label_of] != values,
        "is given again with another label",
        "Remove the row that is wrong.",
    )
    wide = table.take(np.unique(image_of, return_index=True)[1]).with_column(id_column, images)
    absent = np.isnan(labels)
    if absent.any():
        # A label that most images lack is a typo, and its own rows are the ones to show.
        rare = absent.mean(axis=0) > 0.5
        table.refuse(id_column, rare[label_of], "ends in a label that most images lack", "Correct it.")
        label = int(absent.any(axis=0).argmax())
        wide.refuse(id_column, absent[:, label], f'has no row for "{names[label]}"', "Add the row.")
    return wide, labels, tuple(names)

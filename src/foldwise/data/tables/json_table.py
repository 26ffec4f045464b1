"""JSON as a table: a list of rows, or COCO's lists of images and annotations."""

import json
from typing import Any

import pandas as pd

from foldwise.core.errors import InputError, some

_SHAPES = 'It should be a list with an object for each row, or have COCO\'s "images" and "annotations".'


def read_json(data: bytes, name: str) -> pd.DataFrame:
    """Text, as `csv.read_table` gives it. The index counts the rows or images from 1."""
    try:
        content = json.loads(data, parse_float=str, parse_int=str, parse_constant=str)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON ({error}).", "Fetch or save it again.") from error
    if not isinstance(content, dict):
        return _frame(content, name)
    if "images" not in content:
        raise InputError(f"{name} holds {some(content, 8) or 'nothing'}.", _SHAPES)
    images = _frame(content["images"], name)
    if not content.get("annotations"):
        return images
    notes, key = _frame(content["annotations"], name), "image_id" if "image_id" in images else "id"
    if key not in images or "image_id" not in notes:
        raise InputError(f"{name}: its annotations do not name their images by image_id.", _SHAPES)
    if len(strays := notes["image_id"][~notes["image_id"].isin(images[key])]):
        raise InputError(
            f"{name} has annotations for images that it lacks: {some(strays, 3)}.", "Remove them."
        )
    own = [column for column in notes if column not in ("id", "image_id", *images)]
    notes = notes.set_index("image_id")[own]
    if not notes.index.is_unique:  # Several annotations of an image are a list of its labels.
        notes = notes.groupby(level=0).agg(lambda cells: " ".join(dict.fromkeys(cells)))
    return pd.concat([images, notes.reindex(images[key], fill_value="").set_axis(images.index)], axis=1)


def _frame(rows: Any, name: str) -> pd.DataFrame:
    if not isinstance(rows, list) or not rows or not all(isinstance(row, dict) for row in rows):
        raise InputError(f"{name} holds no list of rows.", _SHAPES)
    names = dict.fromkeys(key for row in rows for key in row)
    columns = {key: [_text(row.get(key)) for row in rows] for key in names}
    return pd.DataFrame(columns, range(1, len(rows) + 1), dtype=object)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_text, value))
    return value.strip() if isinstance(value, str) else "" if value is None else json.dumps(value)

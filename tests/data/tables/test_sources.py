"""Labels in names, TFRecords, JSON and long tables; answers of several images; hooks."""

import json

import numpy as np
import pandas as pd
import pytest
from pictures import tfrecord
from sessions import prepare
from tabletop import load, submitted

from foldwise import InputError
from foldwise.config import load_config

LONG = {"id": "id", "long": "what", "target": "v"}
VIEWS = {"id": "id", "target": "y", "answer": "who"}
RECORDS = tfrecord(
    [{"id": b"a", "image": b"x", "y": 0.1, "n": 2**64 - 3}, {"id": b"b", "image": b"x", "y": 2.5}]
)
IMAGES = [{"id": 1, "file_name": "a.jpg"}, {"id": 2, "file_name": "b.jpg"}]


def coco(*pairs):
    notes = [{"id": 9 + at, "image_id": image, "category_id": kind} for at, (image, kind) in enumerate(pairs)]
    return {"t.json": json.dumps({"images": IMAGES, "annotations": notes})}


@pytest.mark.parametrize(
    ("files", "task", "ids", "labels"),
    [
        (
            {"train/b_1.jpg": b"", "train/a_0.jpg": b""},
            {"pattern": r"_(?P<y>\d)"},
            "a_0.jpg b_1.jpg",
            [[0], [1]],
        ),
        ({"r/0.tfrec": RECORDS}, {"train": "r", "target": "y", "kind": "regression"}, "a b", [[0.1], [2.5]]),
        (
            coco((2, 5), (1, 7)),
            {"train": "t.json", "id": "file_name", "target": "category_id"},
            "a.jpg b.jpg",
            [[0, 1], [1, 0]],
        ),
        (
            coco((2, 5), (1, 7), (1, 5)),
            {"train": "t.json", "id": "id", "target": "category_id"},
            "1 2",
            [[1, 1], [1, 0]],
        ),
        ({"train.csv": "id,what,v / b,q,4 / a,p,1 / a,q,2 / b,p,3"}, LONG, "a b", [[1, 2], [3, 4]]),
        (
            {"train.csv": "id,what,v / b,q,4 / a,p,1 / a,q,2"},
            LONG | {"heads": {"?": "regression"}},
            "a b",
            [[1, 2], [np.nan, 4]],
        ),
    ],
)
def test_labels_are_read_where_they_are(tmp_path, files, task, ids, labels):
    competition = load(tmp_path, files, **task)
    assert list(competition.ids) == ids.split()
    np.testing.assert_allclose(competition.labels[:], labels)


def test_other_features_of_records_are_columns(tmp_path):
    assert list(load(tmp_path, {"r/0.tfrec": RECORDS}, train="r", target="y").columns["n"]) == ["-3", ""]


def test_a_long_test_table_says_which_head_each_row_asks_for(tmp_path):
    files = {
        "train.csv": "id,p,q / a,x,u / b,y,v / c,z,w",
        "test.csv": "row,id,what / 1,t,q / 2,t,p",
        "sample_submission.csv": "row,target / 2,0 / 1,0",
    }
    task = {"id": "id", "long": "what", "heads": {"p": None, "q": None}}
    assert submitted(tmp_path, files, [[0, 0, 1, 1, 0, 0]], **task) == "row,target / 2,z / 1,u"


@pytest.mark.parametrize("sample", [{}, {"sample_submission.csv": "who,y / r,0 / s,0"}])
def test_an_answer_is_named_by_its_columns(tmp_path, sample):
    files = {"train.csv": "id,who,y / a,p,0 / b,p,0 / c,q,1", "test.csv": "id,who / t,r / u,r / v,s"} | sample
    assert submitted(tmp_path, files, [[0.25], [0.25], [0.5]], **VIEWS) == "who,y / r,0.25 / s,0.5"


def test_an_answer_joins_the_groups_that_it_spans(tmp_path):
    files = {"train.csv": "id,who,site,y / a,p,1,0 / b,p,2,0 / c,q,2,1 / d,r,,1 / e,s,,0"}
    assert pd.factorize(load(tmp_path, files, group="site", **VIEWS).groups)[0].tolist() == [0, 0, 0, 1, 2]


@pytest.mark.parametrize(
    ("files", "task", "message"),
    [
        ({"train/a.jpg": b""}, {"pattern": r"_(?P<y>\d)"}, '"a.jpg" does not fit task.pattern'),
        ({"train/a.jpg": b""}, {"pattern": "(a)"}, "no named group"),
        ({"train/a.jpg": b""}, {"pattern": "(a"}, "task.pattern"),
        ({"r/0.tfrec": RECORDS[:-9]}, {"train": "r"}, "damaged or cut short"),
        ({"t.json": "[{"}, {"train": "t.json"}, "not valid JSON"),
        (coco((1, 5), (3, 7)), {"train": "t.json"}, "images that it lacks: 3"),
        (
            coco((1, 5)),
            {"train": "t.json", "id": "id", "target": "category_id"},
            "row 2: category_id is empty",
        ),
        ({"train.csv": "id,what,v / a,p,1 / a,p,2"}, LONG, "row 2: .* given again"),
        (
            {"train.csv": "id,what,v / a,p,1 / a,q,2 / b,p,3"},
            LONG | {"kind": "regression"},
            "row 4: q is empty",
        ),
        ({"train.csv": "id,y / a,0 / b,1"}, {"long": "what"}, 'no column "what"'),
        ({"train.csv": "id,who,y / a,p,0 / b,p,1"}, VIEWS, "row 3: .* another label than"),
        ({"train.csv": "id,who,y / a,p,0 / b,,1"}, VIEWS, "row 3: who is empty"),
        (
            {
                "train.csv": "id,y / a,0 / b,1",
                "test.csv": "id,who / t,r / u,r",
                "sample_submission.csv": "who,y / r,0",
            },
            {"id": "id"},
            r"several images(.|\n)*task.answer",
        ),
    ],
)
def test_a_mistake_is_named(tmp_path, files, task, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, files, **task)


@pytest.mark.parametrize(
    ("key", "body", "message"),
    [
        ("tables", "a.nothing", r"task.hooks.tables failed on train.csv \(AttributeError"),
        ("tables", "None", "returned a NoneType"),
        ("submission", "a[['id']]", "returned no column y"),
        ("submission", "a[:1]", 'id "008" is not among the rows'),
        ("submission", "a.assign(y=a.y / 0)", "NaN or infinity"),
    ],
)
def test_a_hook_that_cannot_work_is_refused_with_the_tables(tmp_path, key, body, message):
    files = {"train.csv": "id,y / a,0 / b,1", "sample_submission.csv": "id,y / 007,0 / 008,0"}
    with pytest.raises(InputError, match=message):
        load(
            tmp_path,
            files | {"h.py": f"hook = lambda a, b: {body}".encode()},
            hooks={key: f"{tmp_path}/h.py:hook"},
        )


def test_a_hook_that_changes_nothing_changes_nothing(tmp_path):
    files = {
        "train.csv": "id,n,big,y / 007,,12345678901234567891,0.25 / 8,3,,1e-05",
        "h.py": "same = lambda a, b: a",
    }
    task = {"id": "id", "target": "y"}
    assert (
        load(tmp_path, files, hooks={"tables": f"{tmp_path}/h.py:same"}, **task).key
        == load(tmp_path, {}, **task).key
    )


@pytest.mark.parametrize(
    ("name", "rows", "outputs", "groups"),
    [
        ("aptos", 3662, 1, 3662),
        ("petfinder", 9912, 1, 9912),
        ("csiro", 357, 5, 357),
        ("rsna-breast", 54706, 1, 11913),
    ],
)
def test_the_real_tables(shared, tmp_path, name, rows, outputs, groups):
    (root := tmp_path / "root").mkdir()
    for path in (shared / "layouts" / name).glob("*.csv"):
        (root / path.name).symlink_to(path)
    overrides = [f"task.root={root}", f"paths.data={tmp_path}", "task.test=null"]
    competition, table = prepare(load_config(name, overrides))
    assert (len(table.folds), len(competition.task.outputs), len(set(table.groups))) == (
        rows,
        outputs,
        groups,
    )

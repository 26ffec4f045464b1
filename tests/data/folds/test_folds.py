import pickle
import shutil
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from sessions import prepare
from tabletop import config_for, lay_out

import foldwise
from foldwise import InputError
from foldwise.config import load_config

ROWS = [f"i{n:02},p{n // 3},{'abc'[n % 7 % 3]}" for n in range(60)]
TRAIN = " / ".join(["id,who,y", *ROWS])


def make(root, files=None, folds=None, **task):
    lay_out(root, {"train.csv": TRAIN} | (files or {}))
    return config_for(root, folds, **({"group": "who", "target": "y"} | task))


def fold_file(root, fold_of, header="id,fold"):
    rows = (f"i{n:02},{fold_of(n)}" for n in reversed(range(60)))
    return str(lay_out(root, {"mine/folds.csv": " / ".join([header, *rows])}) / "mine/folds.csv")


def test_the_verb_writes_and_prints_the_folds(tmp_path, capsys):
    result = foldwise.folds(make(tmp_path))
    written = pd.read_csv(result["path"])
    assert list(written) == ["id", "fold"] and written["fold"].value_counts().tolist() == [12] * 5
    assert (written.groupby(written.index // 3)["fold"].nunique() == 1).all()
    said = capsys.readouterr().out
    assert all(words in said for words in ("kind: multiclass", "fold 4", "class c", "%"))


@pytest.mark.parametrize("group", ["who", None])
def test_row_order_changes_nothing(tmp_path, group):
    shuffled = " / ".join(["id,who,y", *np.random.default_rng(0).permutation(ROWS)])
    _, first = prepare(make(tmp_path / "a", group=group))
    _, second = prepare(make(tmp_path / "b", {"train.csv": shuffled}, group=group))
    assert first.path.read_text() == second.path.read_text() and first.key == second.key


def test_folds_are_kept_until_their_inputs_change(tmp_path, capsys):
    _, first = prepare(make(tmp_path))
    capsys.readouterr()
    _, again = prepare(make(tmp_path))
    assert capsys.readouterr().out == "" and pickle.loads(pickle.dumps(again)).key == first.key
    _, other = prepare(make(tmp_path, folds={"seed": 1}))
    assert other.key != first.key and other.path != first.path and first.path.is_file()


def test_an_edited_file_is_set_aside_and_not_trusted(tmp_path, capsys):
    _, table = prepare(make(tmp_path))
    original = table.path.read_text()
    table.path.write_text("my edit")
    prepare(make(tmp_path))
    assert table.path.read_text() == original and "folds.file=" in capsys.readouterr().out
    assert next(table.path.parent.glob("edited-*")).read_text() == "my edit"


def test_a_split_covers_every_row_once(tmp_path):
    _, table = prepare(make(tmp_path))
    for fold in range(5):
        assert sorted(np.concatenate(table.split(fold))) == list(range(60))
    assert (len(table.split(None).train), len(table.split(None).valid)) == (60, 0)
    with pytest.raises(InputError, match="from 0 to 4"):
        table.split(5)


def test_a_rare_class_is_named_and_too_few_groups_are_refused(tmp_path, capsys):
    prepare(make(tmp_path, {"train.csv": f"{TRAIN} / x,p0,rare / z,p0,rare"}))
    assert (
        'Too rare for 5 folds, so some folds validate on none: "rare" (2 rows in 1 group)'
        in capsys.readouterr().out
    )
    with pytest.raises(InputError, match="only 20 groups"):
        prepare(make(tmp_path, folds={"count": 21}))


def test_regression_is_stratified_by_range(tmp_path):
    train = " / ".join(["id,y", *(f"i{n},{n * n}.5" for n in range(100))])
    competition, table = prepare(make(tmp_path, {"train.csv": train}, group=None))
    tenth = np.sqrt(competition.labels[:, 0]).astype(int) // 10
    assert (pd.crosstab(tenth, table.folds) == 2).all().all()


@pytest.mark.parametrize("header", ["", "first,second / "])
def test_listed_duplicates_join_their_groups_and_are_reported(tmp_path, capsys, header):
    files = {
        "copies.csv": f"{header}i00.jpg,i30.jpg / i03,t / i59,t / i10,gone",
        "sample_submission.csv": "id,y / t,a",
    }
    config = make(tmp_path, files, duplicates="copies.csv")
    result, (_, table) = foldwise.folds(config), prepare(config)
    assert len(set(table.groups[[0, 1, 2, 30, 31, 32]])) == len(set(table.groups[[3, 59]])) == 1
    assert table.folds[0] == table.folds[32] and len(set(table.groups)) == 18
    assert result["duplicates"] == {"sets": 2, "train_and_test": 1, "conflicting_labels": 1}
    assert "conflicting labels: 1 (i00 = i30)" in capsys.readouterr().out
    assert len(pd.read_csv(Path(result["path"]).with_name("duplicates.csv"))) == 5


def test_an_id_written_with_and_without_its_extension_is_one_image(tmp_path):
    competition, table = prepare(make(tmp_path, {"train.csv": f"{TRAIN} / i00.jpg,p19,a"}, group=None))
    assert list(competition.ids[:2]) == ["i00", "i00.jpg"]
    assert table.groups[0] == table.groups[1] and len(set(table.groups)) == 60


def test_a_list_of_duplicates_must_exist_and_hold_ids(tmp_path):
    with pytest.raises(InputError, match="no such table"):
        prepare(make(tmp_path, duplicates="copies.csv"))
    with pytest.raises(InputError, match="holds none of the competition's ids"):
        prepare(make(tmp_path, {"copies.csv": "a,b / c,d"}, duplicates="copies.csv"))


def test_dropped_duplicates_neither_train_nor_validate(tmp_path):
    config = make(tmp_path, {"copies.csv": "i30,i00"}, {"drop_duplicates": True}, duplicates="copies.csv")
    _, table = prepare(config)
    assert list(np.flatnonzero(table.folds < 0)) == [30]
    assert all(30 not in table.split(fold).train for fold in (*range(5), None))


def test_hashed_duplicates_stay_together_and_keep_extra_copies_out(tmp_path):
    random = np.random.default_rng(0)
    for folder in ("train", "old"):
        (tmp_path / folder).mkdir()
    for n in range(60):
        blobs = cv2.resize(
            random.integers(0, 255, (6, 6, 3), np.uint8), (96, 96), interpolation=cv2.INTER_CUBIC
        )
        cv2.imwrite(str(tmp_path / f"train/i{n:02}.png"), blobs)
    cv2.imwrite(
        str(tmp_path / "train/i40.png"), cv2.resize(cv2.imread(str(tmp_path / "train/i01.png")), (80, 80))
    )
    shutil.copy(tmp_path / "train/i07.png", tmp_path / "old/x.png")
    extra = [{"train": "old/labels.csv"}]
    config = make(tmp_path, {"old/labels.csv": "id,y / x,a"}, {"hash_distance": 8}, group=None, extra=extra)
    _, table = prepare(config)
    assert table.groups[1] == table.groups[40] and len(set(table.groups)) == 59
    assert [fold for fold in range(5) if 60 not in table.split(fold).train] == [table.folds[7]]


def test_extra_rows_train_only_where_they_cannot_leak(tmp_path):
    _, alone = prepare(make(tmp_path))
    files = {"old.csv": "id,who,y / free,new,a / i30.jpg,,a / same_patient,p0,b"}
    _, table = prepare(make(tmp_path, files, extra=[{"train": "old.csv"}]))
    assert (table.folds == alone.folds).all() and table.key != alone.key
    barred = [[fold for fold in range(5) if row not in table.split(fold).train] for row in (60, 61, 62)]
    assert barred == [[], [table.folds[30]], [table.folds[0]]]
    assert len(table.split(None).train) == 63


def test_imported_folds_are_joined_by_id_and_numbered_from_zero(tmp_path):
    file = fold_file(tmp_path, lambda n: -1 if n == 0 else f"{n // 21 + 1}.0", "ID,kfold")
    _, table = prepare(make(tmp_path, folds={"file": file}))
    assert table.count == 3 and table.folds.tolist() == [-1] + [n // 21 for n in range(1, 60)]
    assert [0 in table.split(fold).train for fold in range(3)] == [False, True, True]


def test_imported_folds_that_leak_are_refused_unless_the_user_insists(tmp_path, capsys):
    file = fold_file(tmp_path, lambda n: n % 2)
    with pytest.raises(InputError, match='"i00" in fold 0 and "i01" in fold 1 share the group "p0"'):
        prepare(make(tmp_path, folds={"file": file}))
    with pytest.raises(InputError, match="tied by duplicates"):
        prepare(
            make(tmp_path, {"copies.csv": "i04,i05"}, {"file": file}, group=None, duplicates="copies.csv")
        )
    _, table = prepare(make(tmp_path, folds={"file": file, "allow_leaks": True}))
    assert len(table.split(0).train) == 30 and "leaks" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,fold / i00,0 / i01,1", "no fold for 58 of 60"),
        ("id,fold / i00,0 / i00,1", "row 3.*another fold"),
        ("id,fold / i00,0.5", "not a whole number"),
        ("id,fold / ,0 / ,1", "row 2: id is empty"),
        ("id / i00 / i01", "has only the column"),
        ("id,a,b / i00,0,1", "folds.column"),
    ],
)
def test_a_mistake_in_imported_folds_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        prepare(make(tmp_path, {"mine/f.csv": text}, {"file": str(tmp_path / "mine/f.csv")}))


def test_the_triple_stratified_folds_import(shared, tmp_path):
    root = shared / "melanoma"
    folds = [f"folds.file={root / 'train_cdeotte.csv'}", "folds.column=tfrecord"]
    _, table = prepare(load_config("melanoma", [f"task.root={root}", f"paths.data={tmp_path}", *folds]))
    assert table.count == 15 and (table.folds >= 0).sum() == 32_692

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from tabletop import config_for, lay_out, load

from foldwise import InputError
from foldwise.data.tables import load_test
from foldwise.session import Session

LONG = "ID,Label / ID_b_any,0 / ID_a_any,1 / ID_a_epidural,1 / ID_b_epidural,0"
MANY_NUMBERS = "id,age / " + " / ".join(f"p{n},{n}" for n in range(30))


@pytest.mark.parametrize(
    ("train", "sample", "kind", "outputs", "labels"),
    [
        ("id,y / b,0 / a,1.0", "id,y / t,0", "binary", "y", [[1], [0]]),
        ("id,y / a,1.000e+00 / b,0E+00", "id,y / t,0", "binary", "y", [[1], [0]]),
        ("id,y / a,TRUE / b,FALSE", "id,y / t,0", "binary", "y", [[1], [0]]),
        ("id,y / a,cat / b,dog", "id,cat / t,0.5", "binary", "y", [[1], [0]]),
        ("id,y / a,cat / b,dog", "id,y / t,cat", "multiclass", "cat|dog", [[1, 0], [0, 1]]),
        ("id,y / a,10 / b,2.0 / c,1", "id,y / t,1", "multiclass", "1|2|10", np.eye(3)[::-1]),
        (
            "id,y / a,Sugar beet / b,Maize",
            "id,y / t,Maize",
            "multiclass",
            "Maize|Sugar beet",
            [[0, 1], [1, 0]],
        ),
        ("id,by,breed / a,me,x / b,me,y", "id,x,y,z / t,0,0,0", "multiclass", "x|y|z", np.eye(3)[:2]),
        ("id,p,q / a,1,0 / b,0,1", "id,p,q / t,0,0", "multiclass", "p|q", [[1, 0], [0, 1]]),
        ("id,p,q / a,1,1 / b,0,0", "id,p,q / t,0,0", "multilabel", "p|q", [[1, 1], [0, 0]]),
        (
            "id,y / a,q p / b,p / c,q / d,",
            "id,y / t,p",
            "multilabel",
            "p|q",
            [[1, 1], [1, 0], [0, 1], [0, 0]],
        ),
        (LONG, "ID,Label / ID_t_any,0.5", "multilabel", "any|epidural", [[1, 1], [0, 0]]),
        ("id;y / a;0,5 / b;2 / c;3", "id,y / t,0", "regression", "y", [[0.5], [2], [3]]),
        ("id,w,h / a,3,4 / b,5,6", "id,w,h / t,0,0", "regression", "w|h", [[3, 4], [5, 6]]),
        (MANY_NUMBERS, "id,age / t,31.5", "regression", "age", None),
    ],
)
def test_a_bare_root_is_enough(tmp_path, train, sample, kind, outputs, labels):
    competition = load(tmp_path, {"train.csv": train, "sample_submission.csv": sample})
    assert (competition.task.kind, "|".join(competition.task.outputs)) == (kind, outputs)
    assert competition.inferred["kind"] == kind
    assert np.isnan(competition.labels[competition.test]).all() and len(competition.test) == 1
    if labels is not None:
        np.testing.assert_array_equal(competition.labels[competition.train], labels)


@pytest.mark.parametrize(
    ("files", "key"),
    [
        ({"train.csv": MANY_NUMBERS}, "task.kind"),
        ({"train.csv": "id,y / a,mild / b,very mild / c,bad"}, "task.kind"),
        ({"train.csv": "id,colour,size / a,red,S / b,red,L"}, "task.target"),
        ({"train.csv": "left,right,y / a,c,0 / b,d,1"}, "task.id"),
        ({"train_a.csv": "id,y / a,0", "train_b.csv": "id,y / a,0"}, "task.train"),
        ({"train.csv": "id,y / a,0 / b,1", "small/a.png": b"", "large/a.png": b""}, "task.train_images"),
    ],
)
def test_only_a_real_ambiguity_is_asked_about(tmp_path, files, key):
    with pytest.raises(InputError) as caught:
        load(tmp_path, files)
    assert f"Set {key} to" in caught.value.remedy


@pytest.mark.parametrize(
    ("train", "task", "message"),
    [
        ("id,y / a,0 / b,1", {"target": "yy"}, 'no column "yy"'),
        ("id,y / a,0 / b,1", {"group": "patient"}, 'no column "patient"'),
        ("id,y / a,0 / b,1", {"train": "trian.csv"}, 'Did you mean "train.csv"'),
        ("id,y / a,0 / b,1", {"metric": "acuracy"}, 'Did you mean "accuracy"'),
        ("id,y", {}, "has no rows"),
        ("id,y / a,0 / ,1", {"id": "id"}, "row 3: id is empty"),
        ("id,y / a,0 / b,1 / c,", {}, "row 4: y is empty"),
        ("id,y / a,x / b,z / c,nan", {}, 'row 4: y "nan" is not a label'),
        ("id,y / a,0 / b,1 / c,2", {"kind": "binary"}, 'row 4: y "2" is not 0 or 1'),
        ("id,y / a,0 / b,1 / c,7", {"classes": [0, 1, 2]}, 'row 4: y "7" is not one of the classes'),
        ("id,y / a,rust / b,Rust / c,rust / d,scab", {}, 'row 3: y "Rust" differs from "rust"'),
        (MANY_NUMBERS + " / z,four", {"kind": "multiclass"}, 'row 32: age "four" is not a number'),
        ("id,p,q / a,1,1 / b,0,1", {"kind": "multiclass"}, "row 2: a multiclass row needs exactly one 1"),
        ("id,p,q / a,1,0 / b,0,2", {"target": ["p", "q"]}, 'row 3: q "2" is not 0 or 1'),
        ("id,y / a,0 / b,1 / a,1", {}, 'rows 2 and 4: the id "a" is repeated with a conflicting label'),
        ("id,y,who / a,0,p / b,1,p / a,0,q", {"group": "who"}, "conflicting who"),
        (LONG + " / ID_a_any,0", {}, "is given again with another label"),
        (LONG + " / ID_c_any,0", {}, 'row 6: ID "ID_c" has no row for "epidural"'),
        ("id,y / a,rust scab / b,rust / c,Rust", {"kind": "multilabel"}, 'row 4: y "Rust" differs'),
        ("id,y / a, / b,", {"kind": "multilabel"}, "row 2: y is empty"),
        ("id,y / a,0 / b,1 / Total,1", {}, "row 4.*is a sum"),
        ("id,y / a,x / b,x", {}, "nothing to learn"),
    ],
)
def test_a_mistake_is_named(tmp_path, train, task, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, {"train.csv": train}, **task)


def test_a_sample_that_does_not_fit_fails_before_training(tmp_path):
    files = {"train.csv": "id,y / a,x / b,z", "sample_submission.csv": "id,p,q,r / t,0,0,0"}
    with pytest.raises(InputError, match="asks for p, q, r"):
        load(tmp_path, files)


def test_the_key_follows_content_and_not_form(tmp_path):
    task = {"id": "id", "target": "y", "group": "who"}
    clean = load(tmp_path / "clean", {"train.csv": "id,y,who / 007,0,5 / b,1,"}, **task)
    saved = load(tmp_path / "saved", {"train.csv": ";Y;ID;Who / 0;1,0;b;NaN / 1;0;007;5.0 / 2;1;b;"}, **task)
    other = load(tmp_path / "other", {"train.csv": "id,y,who / 007,1,5 / b,0,"}, **task)
    assert clean.key == saved.key != other.key
    assert list(saved.ids) == ["007", "b"] and list(saved.folders[0].lines) == [3, 2]
    assert any("1 repeated" in warning for warning in saved.warnings)


def test_image_folders_are_found_by_their_ids(tmp_path):
    files = {"train.csv": "id,y / 1,0 / 2,1", "sample_submission.csv": "id,y / 1,0 / 2,0"}
    images = ("train/1.dcm", "train/2.dcm", "jpeg/train/a/1.jpg", "jpeg/train/b/2.jpg", "jpeg/test/1.jpg")
    competition = load(tmp_path, files | dict.fromkeys(images, b""))
    assert [folder.path for folder in competition.folders] == ["jpeg/train", "jpeg/test"]


def test_tfrecords_are_the_last_resort(tmp_path):
    files = {"train.csv": "id,y / 1,0 / 2,1", "test_records/0.tfrec": b"", "train_records/0.tfrec": b""}
    assert load(tmp_path, files).folders[0].path == "train_records"


def test_ids_that_end_in_a_side_are_images_when_the_files_exist(tmp_path):
    files = {"train.csv": "id,y / 1_left,0 / 1_right,1 / 2_left,0 / 2_right,0", "train/1_left.jpg": b""}
    assert load(tmp_path, files).task.kind == "binary"


@pytest.mark.parametrize("top", ["", "train/", "seg_train/seg_train/"])
def test_a_folder_for_each_class(tmp_path, top):
    images = [
        f"{top}cat/1.jpg",
        f"{top}dog/1.jpg",
        f"{top}dog/.hidden.jpg",
        f"{top}dog/notes.txt",
        "test/9.jpg",
    ]
    competition = load(tmp_path, dict.fromkeys(images, b""))
    assert list(competition.ids) == ["cat/1.jpg", "dog/1.jpg", "9.jpg"]
    assert competition.task.outputs == ("cat", "dog") and list(competition.test) == [2]
    assert [folder.path for folder in competition.folders] == [top.rstrip("/") or ".", "test"]


@pytest.mark.parametrize("name", ["val", "valid", "seg_validation", "Val_images"])
def test_a_validation_folder_is_not_dropped_in_silence(tmp_path, name):
    files = {f"{top}/{label}/{top}.jpg": b"" for top in ("train", name) for label in ("cat", "valley")}
    (warning,) = load(tmp_path, files).warnings
    assert f"task.extra=[{{train_images: {name}}}]" in warning
    assert not load(tmp_path, files, extra=[]).warnings
    both = load(tmp_path, files, extra=[{"train_images": name}])
    assert (len(both.train), len(both.extra), both.warnings) == (2, 2, ())


@pytest.mark.parametrize("top", ["", "train/"])
def test_a_class_is_not_taken_for_a_validation_folder(tmp_path, top):
    assert not load(tmp_path, {f"{top}{label}/1.jpg": b"" for label in ("valid", "invalid")}).warnings


def test_tables_inside_a_wrapping_folder_or_a_zip(tmp_path):
    plain = load(tmp_path / "a", {"comp/stage_2_train.csv": LONG, "comp/stage_2_train/ID_a.dcm": b""})
    assert plain.folders[0].path == "comp/stage_2_train"
    archive = shutil.make_archive(str(tmp_path / "b"), "zip", tmp_path / "a")
    assert Session(config_for(Path(archive))).competition.key == plain.key
    (tmp_path / "c").mkdir()
    with zipfile.ZipFile(tmp_path / "c" / "train.csv.zip", "w") as zipped:
        zipped.write(tmp_path / "a/comp/stage_2_train.csv", "train.csv")
    assert load(tmp_path / "c", {}).key == plain.key


def test_test_rows_get_their_metadata_by_id_and_need_no_training_table(tmp_path):
    files = {
        "train.csv": "id,sex,y / a,f,0 / b,m,1",
        "test.csv": "id,sex / u.jpg,m / t.jpg,f",
        "sample_submission.csv": "id,y / t,0 / u,0",
    }
    competition = load(tmp_path, files)
    assert list(competition.columns["sex"]) == ["f", "m", "f", "m"]
    (tmp_path / "train.csv").unlink()
    alone = load_test(config_for(tmp_path).task, str(tmp_path), competition.task)
    assert list(alone.ids) == ["t", "u"] and list(alone.columns["sex"]) == ["f", "m"]


def test_a_likely_group_is_pointed_out_until_the_user_decides(tmp_path):
    files = {"train.csv": "id,patient,y / " + " / ".join(f"i{n},p{n // 2},{n % 2}" for n in range(40))}
    assert "task.group=patient" in load(tmp_path, files).warnings[0]
    assert load(tmp_path, files, group=None).warnings == ()


def test_extra_data_is_renamed_and_remapped(tmp_path):
    lay_out(tmp_path / "2019", {"truth.csv": "image,dx / x,MEL / y,NV / z,UNK", "photos/x.jpg": b""})
    extra = {
        "root": "../2019",
        "columns": {"id": "image", "target": "dx", "diagnosis": "dx"},
        "remap": {"target": {"MEL": 1, "UNK": None, "*": 0}, "diagnosis": {"MEL": "melanoma"}},
    }
    files = {"train.csv": "id,diagnosis,sex,target / a,nevus,f,0 / b,melanoma,m,1"}
    competition = load(tmp_path / "2020", files, extra=[extra], remap={"diagnosis": {"nevus": "NV"}})
    assert list(competition.ids[competition.extra]) == ["x", "y"]
    assert competition.labels[:].ravel().tolist() == [0, 1, 1, 0]
    assert competition.columns.to_dict("list") == {
        "diagnosis": ["NV", "melanoma", "melanoma", "NV"],
        "sex": ["f", "m", "", ""],
    }
    assert (competition.folders[1].root, competition.folders[1].path) == (str(tmp_path / "2019"), "photos")


def test_extra_data_without_the_group_draws_a_warning(tmp_path):
    files = {"train.csv": "id,who,y / a,p,0 / b,q,1", "old.csv": "id,person,y / c,p,1"}
    (warning,) = load(tmp_path, files, group="who", extra=[{"train": "old.csv"}]).warnings
    assert 'old.csv has no column "who"' in warning


def test_extra_data_may_be_a_folder_for_each_class_and_must_use_known_labels(tmp_path):
    files = {"train.csv": "id,y / a,0 / b,1 / c,2", "old/cbb/1.jpg": b"", "old/cmd/1.jpg": b""}
    with pytest.raises(InputError, match=r'"cmd" is not one of the classes(.|\n)*remap'):
        load(tmp_path, files, extra=[{"train_images": "old", "remap": {"y": {"cbb": 0}}}])
    competition = load(tmp_path, files, extra=[{"train_images": "old", "remap": {"y": {"cbb": 0, "cmd": 2}}}])
    assert competition.labels[competition.extra].argmax(axis=1).tolist() == [0, 2]


@pytest.mark.parametrize("others", ["abc", "ab", "012"])
def test_a_huge_label_gets_a_short_refusal(tmp_path, others):
    rows = [f"i{n},{others[n % len(others)]}" for n in range(120)]
    with pytest.raises(InputError, match=r"row 122.*2,000,000 characters") as refusal:
        load(tmp_path, {"train.csv": " / ".join(["id,y", *rows, "x," + "z" * 2_000_000])})
    assert len(str(refusal.value)) < 500

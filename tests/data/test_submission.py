import numpy as np
import pytest
from tabletop import config_for, lay_out, load, submitted

from foldwise import InputError
from foldwise.artifacts.predictions import Predictions
from foldwise.data.submission import check_submission, write_submission

BINARY, PETS = "id,y / a,0 / b,1", "id,y / a,cat / b,dog"
CLASSES, NAMES = "id,y / a,0 / b,1 / c,2", "id,y / a,p q / b,p / c,q"
LONG = "ID,Label / a_any,1 / a_sub,0 / b_any,0 / b_sub,0"
ONE, TWO, THREE = [[0.25], [0.75]], [[0.25, 0.75], [0.625, 0.5]], [[0.125, 0.25, 0.625], [0.5, 0.375, 0.125]]


@pytest.mark.parametrize(
    ("train", "sample", "task", "values", "expected"),
    [
        (BINARY, "Id,Y / u,0 / t,0", {}, ONE, "Id,Y / u,0.75 / t,0.25"),
        (BINARY, "y,id / 0,u / 0,t", {"metric": "f1", "id": "id"}, ONE, "y,id / 1,u / 0,t"),
        (BINARY, "id,0,1 / t,0,0 / u,0,0", {"kind": "binary"}, ONE, "id,0,1 / t,0.75,0.25 / u,0.25,0.75"),
        (PETS, "id,y / t,cat / u,cat", {"kind": "binary"}, ONE, "id,y / t,cat / u,dog"),
        (PETS, "id,y / t,0.5 / u,0.5", {}, ONE, "id,y / t,0.25 / u,0.75"),
        (PETS, "id,y / t,0.5 / u,0.5", {"kind": "multiclass"}, TWO, "id,y / t,0.75 / u,0.5"),
        (CLASSES, "id,y / t,0 / u,0", {}, THREE, "id,y / t,2 / u,0"),
        (CLASSES, "id,y / t,0 1 / u,0 1", {}, THREE, "id,y / t,2 1 / u,0 1"),
        (CLASSES, "id,c2,c0,c1 / t,.3,.3,.3", {}, THREE[:1], "id,c2,c0,c1 / t,0.625,0.125,0.25"),
        (CLASSES, "id,0,1,2 / t,1,0,0", {"metric": "log_loss"}, THREE[:1], "id,0,1,2 / t,0.125,0.25,0.625"),
        ("id,p,q / a,1,0 / b,0,1", "id,label / t,p / u,p", {}, TWO, "id,label / t,q / u,p"),
        ("id,p,q / a,1,1 / b,0,1", "id,q,p / t,0,0 / u,0,0", {}, TWO, "id,q,p / t,0.75,0.25 / u,0.5,0.625"),
        ("id,p,q / a,1,1 / b,0,1", "id,q,p / t,0,0 / u,0,0", {"metric": "f1"}, TWO, "id,q,p / t,1,0 / u,1,1"),
        (NAMES, "id,y / t,p / u,p", {"metric": "f1"}, TWO, "id,y / t,q / u,p q"),
        (LONG, "ID,Label / t_sub,0.5 / t_any,0.5", {}, TWO[:1], "ID,Label / t_sub,0.75 / t_any,0.25"),
        (CLASSES, "id,y / 007,0", {"kind": "regression"}, [[-1.5]], "id,y / 007,-1.5"),
        (CLASSES, "id,y / t,0", {"kind": "regression", "metric": "kappa"}, [[1.7]], "id,y / t,2"),
    ],
)
def test_a_submission_takes_the_samples_shape(tmp_path, train, sample, task, values, expected):
    assert (
        submitted(tmp_path, {"train.csv": train, "sample_submission.csv": sample}, values, **task) == expected
    )


def test_thresholds_choose_the_names(tmp_path):
    files = {"train.csv": NAMES, "sample_submission.csv": "id,y / t,p / u,p"}
    assert submitted(tmp_path, files, TWO, [0.2, 0.6], metric="f1") == "id,y / t,p q / u,p"


def test_with_no_sample_it_is_laid_out_like_the_training_table(tmp_path):
    files = dict.fromkeys(["train/cat/1.jpg", "train/dog/1.jpg", "test/t.jpg", "test/u.jpg"], b"")
    assert submitted(tmp_path, files, TWO) == "image,label / t.jpg,dog / u.jpg,cat"


@pytest.mark.parametrize(
    ("ids", "values", "message"),
    [("t", [[0.5]], '"u" has no prediction'), ("tu", [[0.5], [np.nan]], '"u" has a prediction that is NaN')],
)
def test_bad_predictions_leave_the_old_file_alone(tmp_path, ids, values, message):
    task = load(tmp_path, {"train.csv": BINARY, "sample_submission.csv": "id,y / t,0 / u,0"}).task
    path = lay_out(tmp_path, {"out/old.csv": "kept"}) / "out/old.csv"
    predictions = Predictions(np.array(list(ids), object), np.array(values))
    with pytest.raises(InputError, match=message):
        write_submission(config_for(tmp_path).task, str(tmp_path), task, predictions, None, path)
    assert path.read_text() == "kept\n"


@pytest.mark.parametrize(
    ("train", "answers", "message"),
    [
        (BINARY, "id,target / t,0 / u,0", "has the columns id, target"),
        (BINARY, "y,id / 0,t / 0,u", "has the columns y, id"),
        (BINARY, ",id,y / 0,t,0 / 1,u,0", "not plain CSV"),
        (BINARY, "id;y / t;0 / u;0", "not plain CSV"),
        (BINARY, "id,y / t,0", "It lacks u"),
        (BINARY, "id,y / t,0 / v,0", 'row 3: id "v" is not in sample_submission.csv'),
        (BINARY, "id,y / t,0 / t,0", 'row 3: id "t" is repeated'),
        (BINARY, "id,y / u,0 / t,0", "out of the order"),
        (BINARY, "id,y / t,0 / u,nan", 'row 3: y "nan" is not a number'),
        (BINARY, "id,y / t,0 / u,", "row 3: y is empty"),
        (BINARY, "id,y / t,0 / u,1.5", "not between 0 and 1"),
        (CLASSES, "id,y / t,0 / u,3", "not among the classes"),
        (CLASSES, "id,y / t,0 / u,", "row 3: y is empty"),
    ],
)
def test_the_check_refuses_what_kaggle_would(tmp_path, train, answers, message):
    task = load(tmp_path, {"train.csv": train, "sample_submission.csv": "id,y / t,0 / u,0"}).task
    (tmp_path / "train.csv").unlink()
    lay_out(tmp_path, {"out/good.csv": "id,y / t,1 / u,0", "out/bad.csv": answers})
    check_submission(config_for(tmp_path).task, str(tmp_path), task, tmp_path / "out/good.csv")
    with pytest.raises(InputError, match=message):
        check_submission(config_for(tmp_path).task, str(tmp_path), task, tmp_path / "out/bad.csv")

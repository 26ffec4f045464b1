import io
import shutil
from pathlib import Path

import pandas as pd
import pytest
from sessions import ledger_of
from stand_in import PAGE, Reply, after_acting, instead, refusal

import foldwise
from foldwise import FoldwiseError, InputError
from foldwise.artifacts.blends import BlendRecord
from foldwise.config import load_config
from foldwise.session import Session

CSV = Path("submissions/toy.csv")


@pytest.fixture(autouse=True)
def answers(kaggle, config, competition, tmp_path):
    """A submission that has all but two of its 11 rows right."""
    config["task"]["root"] = str(competition)
    table = pd.read_csv(io.BytesIO(kaggle.solution))
    table.loc[:1, "label"] = "red"
    CSV.parent.mkdir()
    table.to_csv(CSV, index=False)
    return table


def ledger(config):
    return [(entry.status, entry.public_score) for entry in ledger_of(config)]


def test_the_score_is_awaited_and_recorded(kaggle, config):
    kaggle.pending_polls = 3
    assert foldwise.submit(config, message="first try")["public_score"] == 0.81818
    assert ledger(config) == [("complete", 0.81818)]
    assert kaggle.submissions[0]["description"].startswith("first try")
    assert kaggle.storage["blob0"] == CSV.read_bytes()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda table: table[1:], "lacks test0000.png"),
        (lambda table: table.rename(columns={"label": "Label"}), "columns"),
        (lambda table: table.assign(label=None), "row 2: label is empty"),
    ],
)
def test_a_bad_file_never_leaves(kaggle, config, answers, spoil, words):
    spoil(answers).to_csv(CSV, index=False)
    with pytest.raises(InputError, match=words):
        foldwise.submit(config)
    assert not kaggle.calls


def test_an_identical_file_is_sent_again_only_when_told(kaggle, config):
    foldwise.submit(config)
    CSV.with_stem("twin").write_bytes(CSV.read_bytes())
    for name in ("toy", "twin"):
        with pytest.raises(InputError, match=r"(?s)already sent.*0.81818.*--again"):
            foldwise.submit(config, f"name={name}")
    assert kaggle.count("PUT") == 1
    foldwise.submit(config, again=True)
    assert ledger(config) == [("complete", 0.81818)] * 2


@pytest.mark.parametrize(
    ("method", "reply", "words"),
    [
        ("PUT", Reply(status=503), "upload of .* failed"),
        ("PUT", Reply(status=403), "upload of .* failed"),
        ("PUT", Reply(status=308), "upload of .* failed"),
        ("CreateSubmission", Reply({"ref": 0, "message": "Could not submit"}), "Could not submit"),
        ("CreateSubmission", refusal(400, "Your team has used its daily allowance"), "daily allowance"),
        ("CreateSubmission", refusal(403, "Submissions have been disabled"), "have been disabled"),
        ("CreateSubmission", Reply({"code": 400, "message": "Only notebooks"}), "Only notebooks"),
        ("StartSubmissionUpload", refusal(403, "You must accept the rules"), "Accept the rules"),
    ],
)
def test_a_failure_shows_its_reason_and_does_not_block_the_next_try(kaggle, config, method, reply, words):
    kaggle.faults[method] = [instead(reply)] * (20 if method == "PUT" else 1)
    with pytest.raises(FoldwiseError, match=words):
        foldwise.submit(config)
    kaggle.faults.clear()
    assert (kaggle.submissions, ledger(config)) == ([], [])
    assert kaggle.count(method) == 1 or method == "PUT"
    assert foldwise.submit(config)["status"] == "complete"


@pytest.mark.parametrize("lost", [{"cut": 3}, {"status": 502}, {"body": PAGE}, {"cut": 0, "stall": True}])
def test_a_lost_answer_never_makes_a_second_submission(kaggle, config, lost):
    kaggle.faults["CreateSubmission"] = [after_acting(**lost)]
    impatient = ["kaggle.timeout_seconds=6"] * ("stall" in lost)
    assert foldwise.submit(config, *impatient)["public_score"] == 0.81818
    assert (kaggle.count("PUT"), kaggle.count("CreateSubmission")) == (1, 1)


@pytest.mark.parametrize(
    "fault", [after_acting(status=502), instead(Reply(status=502))], ids=["took", "did not"]
)
def test_after_an_outage_the_next_command_asks_before_it_sends(kaggle, config, fault):
    kaggle.faults |= {"CreateSubmission": [fault], "ListSubmissions": [instead(Reply(status=502))] * 6}
    with pytest.raises(FoldwiseError, match="502"):
        foldwise.submit(config)
    assert ledger(config) == [("sending", None)]
    foldwise.submit(config)
    assert (len(kaggle.submissions), ledger(config)) == (1, [("complete", 0.81818)])


def test_429_repeats_the_request_and_not_the_upload(kaggle, config):
    kaggle.faults["CreateSubmission"] = [instead(refusal(429, "Slow down"))] * 2
    foldwise.submit(config)
    assert (kaggle.count("PUT"), len(kaggle.submissions)) == (1, 1)


def test_a_submission_that_ends_in_error(kaggle, config):
    kaggle.solution += b"extra.png,red\n"
    with pytest.raises(FoldwiseError, match="must have 12 rows"):
        foldwise.submit(config)
    assert ledger(config) == [("error", None)]
    with pytest.raises(InputError, match="was rejected"):
        foldwise.submit(config)


def test_a_slow_score_is_fetched_later_from_any_page(kaggle, config):
    kaggle.pending_polls = 1000
    assert foldwise.submit(config, "kaggle.wait_minutes=1")["status"] == "pending"
    kaggle.pending_polls = 0
    kaggle.submissions += [{"ref": n, "status": "COMPLETE", "publicScore": "0.1"} for n in range(500, 545)]
    assert foldwise.submit(config)["public_score"] == 0.81818
    assert kaggle.count("PUT") == 1


def test_repeating_a_command_with_again_only_fetches_its_score(kaggle, config):
    foldwise.submit(config)
    kaggle.pending_polls = 1
    assert foldwise.submit(config, "kaggle.wait_minutes=0", again=True)["status"] == "pending"
    assert foldwise.submit(config, "kaggle.wait_minutes=0", again=True)["status"] == "complete"
    assert len(kaggle.submissions) == 2


def test_with_no_data_here_the_test_table_is_fetched_for_the_check(kaggle, config, answers):
    sample = answers.rename(columns={"image_id": "row"}).assign(row=range(11))
    kaggle.files["test.csv"] = answers[["image_id"]].assign(row=range(11)).to_csv(index=False).encode()
    kaggle.files["sample_submission.csv"] = kaggle.solution = sample.to_csv(index=False).encode()
    sample.to_csv(CSV, index=False)
    task = Session(load_config(config)).competition.task
    BlendRecord(key="", task=task, method="mean", members=[], score=None).save(CSV.with_suffix(".json"))
    assert foldwise.submit(config, "task.root=null", "task.test=test.csv")["public_score"] == 1
    assert not kaggle.count("DownloadDataFiles")


def test_with_no_test_rows_it_names_the_key_for_a_code_competition(kaggle, config, competition):
    shutil.copytree(competition, "hidden", ignore=shutil.ignore_patterns("test*", "s*.csv"))
    Path("hidden/sample_submission.csv").write_text("image_id,label\n")
    CSV.unlink()
    with pytest.raises(InputError, match=r"(?s)no test rows.*kaggle\.code_competition"):
        foldwise.submit(config, "task.root=hidden")
    assert not kaggle.calls and not Path("data/runs").exists()


def test_complete_with_an_empty_score(kaggle, config):
    listed = {"submissions": [{"ref": 101, "status": "COMPLETE", "publicScore": ""}]}
    kaggle.faults["ListSubmissions"] = [instead(Reply(listed))]
    foldwise.submit(config)
    assert ledger(config) == [("complete", None)]


def test_without_a_competition_or_a_key_nothing_is_tried(kaggle, config, monkeypatch):
    with pytest.raises(InputError, match=r"task\.competition is not set"):
        foldwise.submit(config, "task.competition=null")
    monkeypatch.delenv("KAGGLE_KEY")
    with pytest.raises(InputError, match="no Kaggle API key"):
        foldwise.submit(config)
    assert not kaggle.calls

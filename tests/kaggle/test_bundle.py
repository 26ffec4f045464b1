import io
import json
import os
import runpy
import subprocess
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kaggle_tree import (
    GPU_PYTHON,
    mount,
    needs_gpu_image,
    read_tree,
    run_in_gpu_image,
    run_twice_in_one_kernel,
)
from sessions import ledger_of
from stand_in import KEY, SLUG, USER, Reply, instead
from toy import CLASSES

import foldwise
from foldwise import FoldwiseError, InputError
from foldwise.artifacts.blends import BlendRecord
from foldwise.kaggle import notebooks
from foldwise.kaggle.offline.rehearsal import run_offline

CSV = Path("submissions/toy.csv")
SHIPPED = Path(__file__).parents[2] / "notebooks" / "inference.ipynb"


@pytest.fixture
def blend(trained, kaggle, competition, tmp_path):
    """Both runs, for a sample that asks for probabilities: labels would hide a small difference."""
    sample = pd.read_csv(competition / "solution.csv")[["image_id"]].assign(**dict.fromkeys(CLASSES, 0.25))
    kaggle.files["sample_submission.csv"] = sample.to_csv(index=False).encode()
    trained["task"]["root"] = str(mount(tmp_path / "copy", kaggle.files, {}) / "input/competitions" / SLUG)
    trained["ensemble"] = {"members": ["toy", "small"], "method": "mean", "weights": [2, 1]}
    return trained


def packed(config, *overrides):
    return {"bundle": read_tree(Path(foldwise.bundle(config, *overrides)["path"]))}


def assert_reproduced(root):
    ours, theirs = (pd.read_csv(path, index_col=0) for path in (CSV, root / "working/submission.csv"))
    assert ours.std().min() > 1e-3
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-5, rtol=0)


@needs_gpu_image
def test_the_bundle_reproduces_the_submission_with_the_gpu_images_packages(blend, kaggle, tmp_path):
    absent = (
        "import importlib.util as u; assert not any(map(u.find_spec, ['torch_xla', 'kaggle', 'foldwise']))"
    )
    subprocess.run([GPU_PYTHON, "-I", "-c", absent], check=True)
    test_only = {name: data for name, data in kaggle.files.items() if not name.startswith("train")}
    root = mount(tmp_path / "kaggle", test_only, packed(blend), old_layout=True)
    run_in_gpu_image(notebooks.render("inference", PACK="foldwise-bundle-*.pack"), root)
    assert_reproduced(root)
    assert not kaggle.calls


def test_the_shipped_notebook_runs_twice_in_one_kernel(blend, kaggle, tmp_path):
    root = mount(tmp_path / "kaggle", kaggle.files, packed(blend))
    for printed in run_twice_in_one_kernel(SHIPPED.read_text(), root):
        assert "11 images in" in printed
    assert_reproduced(root)


@pytest.fixture
def infer(blend, kaggle, tmp_path, monkeypatch):
    """Runs the bundle in this process, on the files in `kaggle.files`."""

    def run(*overrides):
        root = mount(tmp_path / "no-kaggle", kaggle.files, packed(blend, *overrides))
        (pack,) = root.rglob("*.pack")
        monkeypatch.setattr("tempfile.tempdir", str(root / "scratch"))
        unpack = runpy.run_path(str(pack))["unpack"]
        unpack.__globals__["_make_importable"] = lambda *_: None
        result = foldwise.infer(unpack(pack, root / "working"))
        os.chdir(tmp_path)
        return result, pd.read_csv(result["submission"], index_col=0)

    return run


def enlarge(kaggle, count):
    ids = [f"hidden{number}.png" for number in range(count)]
    kaggle.files |= {
        f"test_images/{id_}": kaggle.files[f"test_images/test{n % 11:04}.png"] for n, id_ in enumerate(ids)
    }
    sample = pd.DataFrame({"image_id": ids} | dict.fromkeys(CLASSES, 0.25))
    kaggle.files["sample_submission.csv"] = sample.to_csv(index=False).encode()


def test_each_image_is_decoded_once_for_all_members_and_views(infer, kaggle, monkeypatch):
    from foldwise.data.readers.reader import Reader

    read, seen = Reader.stack, []
    monkeypatch.setattr(Reader, "stack", lambda *arguments: seen.append(arguments) or read(*arguments))
    enlarge(kaggle, 70)
    result, table = infer()
    assert len(seen) == result["predicted"] == 70
    np.testing.assert_allclose(table, pd.read_csv(CSV, index_col=0).iloc[np.arange(70) % 11], atol=1e-5)


def test_several_devices_share_every_chunk(infer, kaggle, monkeypatch):
    batches = Counter()
    patch_predict(monkeypatch, lambda step, _: batches.update([step.device]))
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    enlarge(kaggle, 150)
    result, table = infer()
    assert result["device"] == "CPU, 2 cores, fp32"
    first, second = batches.values()
    assert first / second in (3 / 2, 2 / 3)  # Five batches: two whole chunks, and one for the first alone.
    np.testing.assert_allclose(table, pd.read_csv(CSV, index_col=0).iloc[np.arange(150) % 11], atol=1e-5)


def test_unreadable_images_cost_only_their_own_rows(infer, kaggle, capsys):
    kaggle.files["test_images/test0001.png"] = b"not an image"
    del kaggle.files["test_images/test0004.png"]
    result, table = infer()
    assert result["unreadable"] == ["test0001.png", "test0004.png"]
    assert "2 unreadable images" in capsys.readouterr().out
    local = pd.read_csv(CSV, index_col=0)
    np.testing.assert_allclose(table.drop(result["unreadable"]), local.drop(result["unreadable"]), atol=1e-5)
    assert table.notna().all(axis=None)


def patch_predict(monkeypatch, before):
    from foldwise.inference.predict import EvalStep

    predict = EvalStep.start

    def patched(self, images, flips, columns):
        before(self, len(images) * len(flips))
        return predict(self, images, flips, columns)

    monkeypatch.setattr(EvalStep, "start", patched)


# 160 images take 160 * (2 * 2 + 2 * 10) seconds in full, 160 * 4 with one view, and 160 with one model.
@pytest.mark.parametrize(
    ("seconds", "dropped", "predicted"),
    [
        (5000, [], 160),
        (2400, ["views"], 160),
        (1150, ["views", "the member small"], 160),
        (900, ["views", "the member small", "models of toy", "keep the fallback"], 96),
    ],
)
def test_under_a_deadline_views_go_then_members(
    infer, kaggle, monkeypatch, capsys, seconds, dropped, predicted
):
    spent = []
    patch_predict(monkeypatch, lambda _, passes: spent.append(passes))
    for module in ("foldwise.commands.infer", "foldwise.kaggle.offline.inference"):
        monkeypatch.setattr(f"{module}.monotonic", lambda: float(sum(spent)))
    enlarge(kaggle, 160)
    result, table = infer(f"kaggle.rerun_hours={seconds / 3600}")
    said = "".join(line for line in capsys.readouterr().out.splitlines() if "dropping" in line)
    assert [
        w for w in ("views", "the member small", "models of toy", "keep the fallback") if w in said
    ] == dropped
    assert sum(spent) <= seconds
    assert (result["predicted"], len(table)) == (predicted, 160)


def fail_in_small(predictor, _):
    if predictor.spec.image_size == 24:
        raise RuntimeError("CUDA out of memory")


def test_a_failure_stops_the_visible_run_after_the_fallback_is_written(infer, monkeypatch, tmp_path):
    patch_predict(monkeypatch, fail_in_small)
    with pytest.raises(RuntimeError, match="out of memory"):
        infer()
    fallback = pd.read_csv(tmp_path / "no-kaggle/working/submission.csv", index_col=0)
    assert len(fallback) == 11 and np.allclose(fallback.sum(axis=1), 1)


def test_the_rerun_outlives_a_failing_member(infer, monkeypatch):
    monkeypatch.setenv("KAGGLE_IS_COMPETITION_RERUN", "1")
    patch_predict(monkeypatch, fail_in_small)
    result, table = infer()
    assert result["dropped"] == ["the member small"]
    np.testing.assert_allclose(table, pd.read_csv("data/runs/toy/test.csv", index_col=0), atol=1e-5)


def test_the_rerun_keeps_what_it_has_when_every_member_fails(infer, kaggle, monkeypatch):
    seen = []

    def fail_on_the_second_chunk(model, _):
        seen.append(model)
        if seen.count(seen[0]) > 1:
            raise RuntimeError("CUDA out of memory")

    monkeypatch.setenv("KAGGLE_IS_COMPETITION_RERUN", "1")
    patch_predict(monkeypatch, fail_on_the_second_chunk)
    enlarge(kaggle, 35)
    result, table = infer()
    assert "out of memory" in result["failure"]
    assert len(table) == 35 and len(table.drop_duplicates()) > 11


def test_a_rehearsal_predicts_unseen_ids_and_projects(blend, kaggle):
    result = foldwise.rehearse(blend, "task.competition=null", f"kaggle.hidden_images={10**12}")
    ids = pd.read_csv(result["submission"]).image_id
    assert len(ids) == result["predicted"] == 100 and not result["unreadable"]
    assert not any(f"test_images/{id_}" in kaggle.files for id_ in ids)
    assert result["projected_memory"] > result["peak_memory"]
    assert not result["fits"] and "the member small" in result["would_drop"]
    assert not kaggle.calls


@pytest.mark.parametrize("namespace", [True, False])
def test_a_rehearsal_has_no_network_no_key_and_no_torch_xla(kaggle, tmp_path, monkeypatch, namespace):
    if not namespace:
        monkeypatch.setattr("foldwise.core.host.without_network", tuple)
    reach = f"import urllib.request as r; r.urlopen('{kaggle.url}/storage/all.zip')"
    for script in (reach, "import os; os.environ['KAGGLE_KEY']", "import torch_xla"):
        assert run_offline(script, tmp_path) == 1
    assert run_offline("pass", tmp_path) == 0
    assert not kaggle.calls


def test_the_rerun_starts_without_the_kaggle_client(tmp_path):
    source = str(Path(foldwise.__file__).parents[1])
    script = f"import sys; sys.path.insert(0, {source!r}); import foldwise.commands.infer"
    assert run_offline(script, tmp_path) == 0


def test_a_blend_that_cannot_be_rerun_is_refused(blend):
    files = {"oof": "data/runs/small/oof.csv", "test": "data/runs/small/test.csv"}
    foldwise.ensemble(blend, f"ensemble.members={json.dumps(['toy', files])}")
    with pytest.raises(InputError, match="made of CSV files"):
        foldwise.bundle(blend)
    foldwise.ensemble(blend)
    Path("data/runs/small/fold1-seed0/model.safetensors").unlink()
    with pytest.raises(InputError, match=r"fold1-seed0/model\.safetensors is missing"):
        foldwise.bundle(blend)


@pytest.fixture
def code_competition(trained, kaggle):
    kaggle.run_notebook = lambda kernel: {"submission.csv": kaggle.solution}
    return trained | {"kaggle": {"code_competition": True}}


def test_a_code_competition_gets_a_private_offline_notebook(code_competition, kaggle):
    Path(".env").write_text(f"KAGGLE_KEY={KEY}")
    result = foldwise.submit(code_competition)
    (kernel,), ((dataset, files),) = kaggle.kernels, kaggle.datasets.items()
    assert kernel["isPrivate"] and kaggle.requests("CreateDataset")[0]["isPrivate"]
    assert (kernel["enableInternet"], kernel["machineShape"]) == (False, "NvidiaTeslaT4")
    assert (kernel["competitionDataSources"], kernel["datasetDataSources"]) == ([SLUG], [f"{USER}/{dataset}"])
    assert sorted(Path(name).suffix for name in files) == [".pack", ".safetensors", ".safetensors"]
    (pack,) = (zipfile.ZipFile(io.BytesIO(data)) for name, data in files.items() if name in kernel["text"])
    assert not any(KEY.encode() in data for data in (*files.values(), *map(pack.read, pack.namelist())))
    assert (result["notebook"], result["public_score"]) == (f"{kernel['slug']}/1", 1.0)
    assert result["cv_score"] == BlendRecord.load(CSV.with_suffix(".json")).score
    with pytest.raises(InputError, match="already sent"):
        foldwise.submit(code_competition)
    assert (kaggle.count("SaveKernel"), kaggle.count("CreateSubmission")) == (1, 0)


@pytest.mark.parametrize("refusals", [0, 5])
def test_a_changed_bundle_becomes_the_next_version(code_competition, kaggle, refusals):
    foldwise.submit(code_competition)
    kaggle.faults["GetDatasetStatus"] = [instead(Reply(status=404))] * refusals
    assert foldwise.submit(code_competition, "kaggle.rerun_hours=2")["notebook"].endswith("/2")
    assert (len(kaggle.datasets), kaggle.count("CreateDatasetVersion")) == (1, 1)


def test_a_notebook_that_fails_on_the_visible_set_costs_no_submission(code_competition, kaggle):
    def fail(kernel):
        raise ImportError("No module named 'einops'")

    kaggle.run_notebook = fail
    with pytest.raises(FoldwiseError, match=r"(?s)No module named 'einops'.*Nothing was submitted"):
        foldwise.submit(code_competition)
    assert not kaggle.submissions and not ledger_of(code_competition)


def test_from_download_to_a_score(kaggle, trained):
    """The run is already trained, on the same files from another folder."""
    trained["task"]["root"] = None
    blend = foldwise.run(trained)
    assert {name for name, _ in kaggle.calls} == {"DownloadDataFiles", "GET"}
    result = foldwise.submit(trained)
    right = pd.read_csv(CSV).label == pd.read_csv(io.BytesIO(kaggle.solution)).label
    assert result["public_score"] == pytest.approx(right.mean(), abs=1e-5)
    (entry,) = ledger_of(trained)
    run_key = json.loads(Path("data/runs/toy/run.json").read_text())["key"]
    assert (entry.public_score, entry.cv_score, entry.config_key) == (
        result["public_score"],
        blend["score"],
        run_key,
    )


def test_an_edited_file_does_not_inherit_the_cv_score(trained):
    foldwise.ensemble(trained)
    pd.read_csv(CSV).assign(label=["red", "blue"] * 5 + ["red"]).to_csv(CSV, index=False)
    assert foldwise.submit(trained)["cv_score"] is None

import io
import json
import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from kaggle_tree import PLUGIN, mount, needs_gpu_image, read_tree, run_in_gpu_image, run_twice_in_one_kernel
from stand_in import KEY, SLUG, Reply, instead, refusal

import foldwise
from foldwise import FoldwiseError, InputError
from foldwise.artifacts.runs import RunFolder
from foldwise.config import load_config
from foldwise.kaggle.remote_config import pack_config

RUN = Path("data/runs/toy")


def really_run(kaggle, root, runner):
    """Have the stand-in execute what is pushed, on the datasets that were uploaded."""
    printed = []

    def run(kernel):
        printed.append(runner(kernel["text"], mount(root, kaggle.files, kaggle.datasets)))
        return read_tree(root / "working")

    kaggle.run_notebook = run
    return printed


def sent(kaggle):
    """What is in the uploaded pack."""
    (files,) = kaggle.datasets.values()
    (pack,) = (zipfile.ZipFile(io.BytesIO(data)) for name, data in files.items() if name.endswith(".pack"))
    return {name: pack.read(name) for name in pack.namelist()}


def test_a_laptop_with_no_data_trains_on_kaggle_and_submits(kaggle, config, competition, tmp_path):
    """The notebook is really run, twice in one kernel, with a plug-in and folds that only the laptop has."""
    printed = really_run(kaggle, tmp_path / "kaggle", run_twice_in_one_kernel)
    Path("net.py").write_text(PLUGIN)
    folds = pd.read_csv(competition / "train.csv")[["image_id"]].assign(fold=[0] * 21 + [1] * 24)
    folds.to_csv("mine.csv", index=False)
    config["model"]["name"], config["folds"]["file"] = f"{tmp_path}/net.py:tiny", "mine.csv"
    config["kaggle"] = {"accelerator": "cpu", "timeout_seconds": 1800}

    result = foldwise.kernel(config, fold=0)
    ((first, second),) = printed
    assert "Device:" in first and "Device:" not in second and "submissions/toy.csv" in second
    assert list(pd.read_csv(RUN / "oof.csv").image_id) == list(folds.image_id[:21])
    assert not list(Path("data").rglob("*.png"))

    assert foldwise.submit(config)["cv_score"] == result["score"]
    assert (kaggle.count("DownloadDataFiles"), kaggle.count("DownloadDataFile")) == (0, 1)

    weights = (RUN / "fold0-seed0/model.safetensors").stat()
    assert foldwise.train(config, fold=0)["folds"][0]["fold"] == 0
    assert (RUN / "fold0-seed0/model.safetensors").stat().st_mtime_ns == weights.st_mtime_ns


@needs_gpu_image
def test_the_gpu_images_packages_train_from_local_weights(kaggle, config, tmp_path):
    import timm
    from safetensors.torch import save_file

    save_file(timm.create_model("test_resnet").state_dict(), tmp_path / "start+1.safetensors")
    really_run(kaggle, tmp_path / "kaggle", run_in_gpu_image)
    config["model"]["pretrained"] = str(tmp_path / "start+1.safetensors")
    config["kaggle"] = {"accelerator": "cpu", "timeout_seconds": 1800}
    assert len(pd.read_csv(foldwise.kernel(config, fold=1)["submission"])) == 11


@pytest.fixture
def outputs(_trained, kaggle, config):
    """What a notebook that trained the run "toy" leaves. The stand-in returns it without running anything."""
    config["shards"] = {"size": 40}
    files = read_tree(_trained) | {"result.json": b"{}"}
    kaggle.run_notebook = lambda kernel: dict(files)
    return files


def run_files(files):
    return {name: data for name, data in files.items() if name.startswith(f"{RUN}/") and "/." not in name}


def test_by_default_it_is_a_private_tpu_notebook_and_only_the_run_comes_back(kaggle, config, outputs):
    foldwise.kernel(config)
    (kernel,) = kaggle.kernels
    assert (kernel["machineShape"], kernel["isPrivate"], kernel["competitionDataSources"]) == (
        "TpuV5E8",
        True,
        [SLUG],
    )
    assert "dockerImage" not in kernel
    assert json.loads(sent(kaggle)["config.yaml"])["device"] == {"kind": "tpu"}
    assert run_files(read_tree(Path())) == run_files(outputs)
    assert kaggle.count("GET") == len(run_files(outputs)) + 1
    kaggle.calls.clear()
    foldwise.kernel(config)
    assert not kaggle.calls


def test_a_second_command_follows_the_first_ones_notebook(kaggle, config, outputs):
    with pytest.raises(FoldwiseError, match="still queued"):
        foldwise.kernel(config, "kaggle.wait_minutes=0")
    with pytest.raises(FoldwiseError, match="still running, with another config"):
        foldwise.kernel(config, "train.epochs=9")
    foldwise.kernel(config)
    assert kaggle.count("SaveKernel") == 1 and (RUN / "run.json").is_file()


def test_a_notebook_that_ended_unwatched_is_fetched_before_the_next_is_pushed(kaggle, config, outputs):
    with pytest.raises(FoldwiseError, match="still queued"):
        foldwise.kernel(config, "kaggle.wait_minutes=0", fold=0)
    kaggle.kernels[0]["states"] = ["COMPLETE"]
    with pytest.raises(InputError, match=r"differs in train\.epochs"):
        foldwise.kernel(config, "train.epochs=9")
    assert run_files(read_tree(Path())) == run_files(outputs)
    assert foldwise.kernel(config, fold=0)["version"] == 1
    assert foldwise.kernel(config, fold=1)["version"] == 2
    assert "runs/toy/fold0-seed0/result.json" in sent(kaggle)


def test_a_notebook_that_trained_nothing_does_not_tie_the_name_to_its_config(kaggle, config, outputs):
    finished = dict(outputs)
    outputs.clear()
    outputs[f"{RUN}/run.json"] = finished["data/runs/small/run.json"]
    kaggle.faults["GetKernelSessionStatus"] = [instead(Reply({"status": "ERROR"}))]
    with pytest.raises(FoldwiseError, match="Correct that"):
        foldwise.kernel(config, "train.image_size=24")
    outputs |= finished
    foldwise.kernel(config)
    assert run_files(read_tree(Path())) == run_files(finished)


def test_an_expired_link_does_not_lose_a_failed_notebooks_checkpoints(kaggle, config, outputs):
    kaggle.GetKernelSessionStatus = lambda _: {"status": "ERROR"}
    kaggle.faults["GET"] = [instead(refusal(400, "ExpiredToken"))]
    for words in ("fetches the rest", "goes on from"):
        with pytest.raises(FoldwiseError, match=words):
            foldwise.kernel(config)
    assert kaggle.count("SaveKernel") == 1 and run_files(read_tree(Path())) == run_files(outputs)


@pytest.mark.parametrize(("members", "there"), [([], {"stack": "linear"}), (["toy", "small"], None)])
def test_the_notebook_stacks_as_the_config_says_if_it_has_every_member(config, members, there):
    config["ensemble"] = {"stack": "linear"} | ({"members": members} if members else {})
    assert pack_config(load_config(config), RunFolder(RUN), None).settings.get("ensemble") == there


def test_a_timm_folder_on_kaggles_mount_keeps_its_name(config):
    config["model"]["name"] = name = "local-dir:/kaggle/input/datasets/ada/weights"
    assert pack_config(load_config(config), RunFolder(RUN), None).settings["model"]["name"] == name


def test_a_run_that_ran_out_of_time_goes_along_with_the_next_notebook(kaggle, config, outputs):
    finished = dict(outputs)
    del outputs[f"{RUN}/fold1-seed0/result.json"]
    outputs |= {"result.json": b'{"stopped": "Out of time."}', f"{RUN}/fold1-seed0/resume/state": b"half way"}
    assert "Run the same command" in foldwise.kernel(config)["stopped"]
    kaggle.run_notebook = lambda kernel: finished
    assert foldwise.kernel(config)["version"] == 2
    assert sent(kaggle)["runs/toy/fold1-seed0/resume/state"] == b"half way"
    assert run_files(read_tree(Path())) == run_files(finished)


@pytest.mark.parametrize(
    ("method", "answer", "words"),
    [
        ("SaveKernel", {"error": "Maximum weekly TPU quota reached"}, "weekly TPU quota"),
        ("SaveKernel", {"versionNumber": 1, "invalidCompetitionSources": [SLUG]}, f"could not attach {SLUG}"),
        ("CreateDataset", {"status": "error", "error": "Storage quota exceeded"}, "Storage quota"),
        ("CreateDataset", {"status": "error"}, "did not take the dataset"),
    ],
)
def test_returned_errors_are_errors(kaggle, config, outputs, method, answer, words):
    kaggle.faults[method] = [instead(Reply(answer))]
    with pytest.raises(FoldwiseError, match=words):
        foldwise.kernel(config)
    assert not kaggle.kernels
    foldwise.kernel(config)
    assert kaggle.count("CreateDataset") == (1 if method == "SaveKernel" else 2)


def test_a_push_whose_answer_is_lost_is_not_repeated(kaggle, config, outputs):
    kaggle.faults["SaveKernel"] = [instead(Reply(status=502))]
    with pytest.raises(FoldwiseError, match="may have started"):
        foldwise.kernel(config)
    assert kaggle.count("SaveKernel") == 1


def test_a_datasets_failed_upload_is_tried_again(kaggle, config, outputs):
    kaggle.faults["PUT"] = [instead(Reply(status=503))]
    foldwise.kernel(config)
    assert kaggle.count("CreateDataset") == 1 and "config.yaml" in sent(kaggle)


def test_the_folds_that_rows_have_here_go_along(kaggle, config, outputs, competition):
    folds = pd.read_csv(foldwise.folds(config, f"task.root={competition}")["path"])
    foldwise.kernel(config)
    deal = json.loads(sent(kaggle)["runs/toy/deal.json"])
    assert deal["ids"] == [list(ids) for _, ids in folds.groupby("fold")["image_id"]]


def test_a_failed_notebook_shows_its_log(kaggle, config):
    kaggle.run_notebook = lambda kernel: 1 / 0
    with pytest.raises(FoldwiseError, match=r"(?s)A cell raised an error.*division by zero"):
        foldwise.kernel(config)


def test_a_notebook_that_was_deleted_is_not_followed_for_ever(kaggle, config, outputs):
    gone = instead(refusal(404, "Not found"))
    kaggle.faults |= {"GetKernelSessionStatus": [gone] * 6, "ListKernelSessionOutput": [gone] * 2}
    with pytest.raises(FoldwiseError, match="no longer has it"):
        foldwise.kernel(config)
    assert foldwise.kernel(config)["version"] == 2


def test_an_output_cannot_land_outside(kaggle, config, outputs):
    outputs[f"{RUN}/../../../../../../evil.txt"] = b"evil"
    with pytest.raises(FoldwiseError, match="would land outside"):
        foldwise.kernel(config)
    assert not list(Path().rglob("evil.txt"))


def test_another_configs_run_is_never_overwritten(kaggle, config, outputs, _trained):
    with pytest.raises(FoldwiseError, match="still queued"):
        foldwise.kernel(config, "kaggle.wait_minutes=0")
    shutil.copytree(_trained / "data/runs/small", RUN)
    before = read_tree(RUN)
    for fold in (None, 0):
        with pytest.raises(InputError, match="The notebook's run is kept"):
            foldwise.kernel(config, fold=fold)
        assert read_tree(RUN) == before
    RUN.rename(RUN.with_name("other"))
    foldwise.kernel(config)
    assert run_files(read_tree(Path())).items() >= run_files(outputs).items()
    assert kaggle.count("SaveKernel") == 1


def test_what_the_competition_lacks_goes_along(kaggle, config, outputs, _trained, tmp_path, monkeypatch):
    raw = Path(foldwise.download(config)["root"])
    (raw / "2020_duplicates.csv").write_text("a,b\n")
    shutil.copytree(raw / "test_images", tmp_path / "earlier/red")
    (tmp_path / "earlier/.env").write_text(KEY)
    Path("my_losses.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    shutil.copytree(_trained / "data/runs/small", "data/runs/small")
    config["task"] |= {"duplicates": "*duplicates.csv", "extra": {"root": str(tmp_path / "earlier")}}
    foldwise.kernel(config, "train.loss=my_losses:soft", "train.init_from=small")
    files = sent(kaggle)
    task = json.loads(files["config.yaml"].replace(b"${FOLDWISE_HOME}/", b""))["task"]
    assert (task["train"], task["train_images"]) == ("train.csv", "train_images")
    assert files[task["duplicates"][0]] == b"a,b\n"
    assert {
        f"{task['extra'][0]['root']}/red/test0000.png",
        "code/my_losses.py",
        "runs/small/run.json",
    } <= set(files)


def test_an_edited_training_table_goes_along(kaggle, config, outputs):
    table = Path(foldwise.download(config)["root"], "train.csv")
    table.write_text(table.read_text().replace("blue", "teal"))
    foldwise.kernel(config)
    assert table.read_bytes() in sent(kaggle).values()


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["train.batch_size=12"], "Use 8 or 16"),
        (["task.competition=null", "task.root=."], "cannot see this machine's data"),
        (["model.pretrained=gone.safetensors"], "no such file"),
        (["train.init_from=gone"], 'the run "gone"'),
        (["augment.transforms=HorizontalFlap"], "HorizontalFlip"),
        (["model.name=resnet81"], "timm has no model"),
        (["model.name=leaky.py:tiny"], "holds your Kaggle key"),
    ],
)
def test_mistakes_are_caught_before_anything_is_sent(kaggle, config, overrides, words):
    Path("leaky.py").write_text(f"{PLUGIN}\nKEY = {KEY!r}")
    with pytest.raises(InputError, match=words):
        foldwise.kernel(config, *overrides)
    assert not kaggle.calls

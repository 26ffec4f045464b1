"""The whole verb, with a tiny untrained network."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from made_up import write_run
from miniatures_masks import miniature
from scenes import cropped, scene
from toy import toy_config
from workbench import work_here

import foldwise
from foldwise.artifacts.audits import AuditRecord
from foldwise.config import load_config
from foldwise.config.audit import AuditConfig
from foldwise.core.files import digest_of
from foldwise.session import Session

CLASSES = ["blue", "<b>green</b>", "=red()"]
OFFLINE = "audit.model=null"


def tinted(seed, channel):
    image = scene(seed, 64) // 2
    image[..., channel] += 120
    return image


def write_planted(root):
    """Test ids start again from 0, and test images are dark. t4 has the wrong label, as has a copy of t1."""
    train = {f"t{row}": (tinted(row, row % 3), CLASSES[row % 3]) for row in range(45)}
    train["t4"] = train["t4"][0], CLASSES[2]
    train["=flip"] = train["t0"][0][:, ::-1], CLASSES[0]
    train["turn"] = np.rot90(train["t1"][0]), CLASSES[0]
    test = {f"t{row}": (tinted(100 + row, row % 3) // 2, CLASSES[0]) for row in range(14)}
    test["t9"] = cropped(train["t2"][0]), CLASSES[0]
    for part, table, rows in (("train", "train.csv", train), ("test", "sample_submission.csv", test)):
        (root / f"{part}_images").mkdir(parents=True)
        for name, (image, _) in rows.items():
            cv2.imwrite(str(root / f"{part}_images" / f"{name}.png"), np.ascontiguousarray(image))
        labels = [label for _, label in rows.values()]
        pd.DataFrame({"image_id": list(rows), "label": labels}).to_csv(root / table, index=False)
    return root


def contents(root):
    return {path: digest_of(path) for path in root.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    work = tmp_path_factory.mktemp("audit")
    config, before = toy_config(write_planted(work / "root"), work), contents(work / "root")
    config["loader"] = {"workers": 0}
    with pytest.MonkeyPatch.context() as patch:
        work_here(patch)
        result = foldwise.audit(config, OFFLINE)
    assert contents(work / "root") == before
    return config, result


def test_wrong_labels_come_first_and_stay_text(audited):
    table = pd.read_csv(audited[1]["suspects"], index_col="image_id")
    assert len(table) == 47
    assert "'=flip" in table.index
    assert table[["given", "likelier"]][:2].T.to_dict("list") == {
        "t4": ["'=red()", "<b>green</b>"],
        "turn": ["blue", "<b>green</b>"],
    }


def test_the_copies_are_listed_and_the_folds_read_them(audited):
    config, result = audited
    assert pd.read_csv(result["copies"], keep_default_na=False).to_numpy().tolist() == [
        ["'=flip", "t0", "flipped", "train and train", "labels agree"],
        ["t1", "turn", "turned", "train and train", "labels differ"],
        ["t2", "test/t9", "cropped", "train and test", ""],
    ]
    counts = {"train_and_test": 1, "conflicting_labels": 1}
    assert result["pairs"] == {"all": 3, **counts}
    listed = load_config(config, [f"task.duplicates={result['copies']}", "folds.deal=2"])
    assert foldwise.folds(listed)["duplicates"] == {"sets": 3, **counts}
    session = Session(listed)
    groups, folds = (
        pd.Series(of, session.competition.ids[:47]) for of in (session.folds.groups, session.folds.folds)
    )
    assert groups.nunique() == 45
    assert folds[["=flip", "t1"]].tolist() == folds[["t0", "turn"]].tolist()


def test_a_darker_test_set_is_told_apart(audited):
    shift = json.loads(json.dumps(audited[1]))["shift"]
    assert shift["auc"] > 0.5 + shift["noise"]
    assert len(pd.read_csv(shift["path"])) == 47


def test_its_page_and_the_report_show_all_three(audited):
    config, result = audited
    for path in (result["path"], foldwise.report(config, "name=another")["path"]):
        page = Path(path).read_text()
        for anchor, pictures in {"suspects": 2, "copies": 6, "shift": 16}.items():
            section = page.partition(f'<section id="{anchor}">')[2].partition("</section>")[0]
            assert section.count('src="data:image/jpeg') == pictures
        assert "&lt;b&gt;green" in page and "<b>green" not in page
        assert "Copies with different labels: 1 (t1 = turn)" in page
        assert "has changed" not in page


def test_the_report_says_when_the_data_has_changed_since(audited, tmp_path):
    config, _ = audited
    root = shutil.copytree(config["task"]["root"], tmp_path / "root")
    cv2.imwrite(str(root / "train_images" / "t3.png"), tinted(999, 0))
    assert (
        "The data has changed since" in Path(foldwise.report(config, f"task.root={root}")["path"]).read_text()
    )


def test_a_damaged_audit_is_left_out_of_the_report(audited, tmp_path, capsys):
    (tmp_path / "audits" / "toy").mkdir(parents=True)
    (tmp_path / "audits" / "toy" / "audit.json").write_text("{")
    assert (
        'id="suspects"' not in Path(foldwise.report(audited[0], f"paths.data={tmp_path}")["path"]).read_text()
    )
    assert "left out of the report: the audit toy" in capsys.readouterr().out


def test_without_its_backbone_the_configs_own_stands_in_and_a_good_run_helps(
    toy_root, tmp_path, monkeypatch, capsys
):
    work_here(monkeypatch)
    root = shutil.copytree(toy_root, tmp_path / "root")
    table = pd.read_csv(root / "train.csv")
    table.assign(label=table["label"].sample(frac=1, random_state=0).to_numpy()).to_csv(
        root / "train.csv", index=False
    )
    (root / "train_images" / table["image_id"][0]).write_text("damaged")
    config = load_config(toy_config(root, tmp_path), ["task.on_missing=skip", "loader.workers=0"])
    write_run(config, "good", skill=6)
    write_run(config, "blind", skill=0)
    result = foldwise.audit(config, f"audit.model=local-dir:{tmp_path}/absent")
    assert "cannot be used, so test_resnet stands in" in capsys.readouterr().out
    assert (result["backbone"], result["runs"], result["pairs"]["all"]) == ("test_resnet", ["good"], 0)
    assert sorted(pd.read_csv(result["suspects"])["image_id"]) == sorted(table["image_id"][1:])
    assert foldwise.folds(config, f"task.duplicates={result['copies']}")["duplicates"]["sets"] == 0


def test_a_mistake_in_the_folds_is_not_blamed_on_the_backbone(toy_root, tmp_path, capsys):
    with pytest.raises(foldwise.InputError, match=r"absent\.csv"):
        foldwise.audit(toy_config(toy_root, tmp_path), "task.duplicates=absent.csv")
    assert "stands in" not in capsys.readouterr().out


def test_masks_are_judged_by_a_run(tmp_path, monkeypatch, capsys):
    work_here(monkeypatch)
    config = miniature("salt", tmp_path, OFFLINE, "loader.workers=0")
    assert pd.read_csv(foldwise.audit(config)["suspects"]).empty
    assert "masks are judged by a trained run" in capsys.readouterr().out
    foldwise.train(config, fold=0)
    assert len(pd.read_csv(foldwise.audit(config)["suspects"])) == 6
    assert "or an out-of-fold prediction: 6." in capsys.readouterr().out
    foldwise.train(config)
    result = foldwise.audit(config)
    assert result["runs"] == [config.name]
    assert len(pd.read_csv(result["suspects"])) == 12


def test_large_data_is_seen_smaller_on_a_cpu():
    sizes = [AuditConfig().size_for(images, on_cpu=True) for images in (1_000, 10_000, 100_000)]
    assert sizes == [224, 112, 56]
    assert AuditConfig().size_for(100_000, on_cpu=False) == 224
    assert AuditConfig(image_size=448).size_for(100_000, on_cpu=True) == 448


def test_a_stored_audit_opens():
    record = AuditRecord.load(Path(__file__).parents[1] / "formats" / "format2" / "audit.json")
    assert [picture.id for picture in record.copies.pictures["Pairs"]] == ["t1", "turn"]

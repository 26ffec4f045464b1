"""Every shipped recipe, from its real table layout to a submission, with a tiny network and tiny images."""

import cv2
import numpy as np
import pandas as pd
import pytest
import timm

import foldwise
from foldwise.config import load_config

SMALL = (
    "train={epochs: 1, batch_size: 8, image_size: 32}",
    "folds.count=2",
    "loader.workers=0",
    "device.kind=cpu",
)


def write_images(folder, names):
    folder.mkdir(parents=True)
    for name in names:
        pixels = np.random.default_rng(list(name.encode())).integers(0, 255, (40, 48, 3), dtype=np.uint8)
        cv2.imwrite(str(folder / f"{name.removesuffix('.jpg')}.jpg"), pixels)


def write_cassava(root):
    for part, table, names in (("train", "train", range(20)), ("test", "sample_submission", range(90, 93))):
        rows = pd.DataFrame({"image_id": [f"{n}.jpg" for n in names], "label": [n % 5 for n in names]})
        write_images(root / f"{part}_images", rows.image_id)
        rows.to_csv(root / f"{table}.csv", index=False)


def lesions(prefix, count, diagnoses):
    return pd.DataFrame(
        {
            "image_name": f"{prefix}_{n}",
            "patient_id": "-1" if prefix == "OLD" else f"{prefix}_P{n // 3}",
            "sex": ["male", "female", ""][n % 3],
            "age_approx": n * 5 if n % 7 else None,
            "anatom_site_general_challenge": ["torso", "head/neck"][n % 2],
            "diagnosis": diagnoses[n % 4],
            "target": int(n % 4 == 0),
        }
        for n in range(count)
    )


def write_melanoma(root, old):
    train, test = (
        lesions(p, n, ["melanoma", "nevus", "unknown", "solar lentigo"]) for p, n in (("A", 24), ("B", 3))
    )
    earlier = lesions("OLD", 8, ["MEL", "NV", "BKL", "BCC"])
    for folder, rows in ((root / "jpeg/train", train), (root / "jpeg/test", test), (old / "train", earlier)):
        write_images(folder, rows.image_name)
    train.to_csv(root / "train.csv", index=False)
    earlier.to_csv(old / "train.csv", index=False)
    test.drop(columns=["diagnosis", "target"]).to_csv(root / "test.csv", index=False)
    test[["image_name"]].assign(target=0).to_csv(root / "sample_submission.csv", index=False)


def run_small(name, root):
    model = "test_vit" if "vit" in load_config(name).model.name else "tiny:Tiny"
    result = foldwise.run(name, *SMALL, f"task.root={root}", f"model={{name: '{model}', pretrained: false}}")
    submission, sample = pd.read_csv(result["submission"]), pd.read_csv(root / "sample_submission.csv")
    assert list(submission) == list(sample) and submission.iloc[:, 0].equals(sample.iloc[:, 0])
    return result


def test_the_cassava_winners_parts_and_their_blend(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_cassava(tmp_path / "cassava")
    parts = load_config("cassava-blend").ensemble.members
    for part in parts:
        run_small(part, tmp_path / "cassava")
    assert run_small("cassava-blend", tmp_path / "cassava")["weights"] == pytest.approx(
        dict.fromkeys(parts, 1 / 3), abs=1e-3
    )


@pytest.mark.parametrize("name", ["melanoma-diagnosis", "melanoma-triple"])
def test_the_melanoma_recipes(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_melanoma(tmp_path / "melanoma", tmp_path / "isic2019")
    assert pd.read_csv(run_small(name, tmp_path / "melanoma")["submission"]).target.nunique() == 3


@pytest.mark.parametrize("name", ["cassava", "cassava-vit", "cassava-effnet", "melanoma", "melanoma-triple"])
def test_timm_knows_the_real_model(name):
    assert timm.get_pretrained_cfg(load_config(name).model.name).has_weights

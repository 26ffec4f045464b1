"""A few dozen rows in the real layouts of the competitions whose labels are unusual.

Each writer takes the root, and returns its sample submission. Pictures show their label as a tint.
"""

import json

import numpy as np
import pandas as pd
from pictures import dicom, encoded, tfrecord, write_files

TRAIN, TEST = range(24), range(100, 106)


def photo(tint, seed, width=40, form="JPEG"):
    pixels = np.random.default_rng(seed).integers(0, 90, (40, width, 3), dtype=np.uint8)
    pixels[..., tint % 3] += 150
    return encoded(pixels, form)


def table(root, name, columns):
    root.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(columns).to_csv(root / name, index=False)
    return pd.read_csv(root / name, dtype=str)


def sample(root, columns):
    return table(root, "sample_submission.csv", columns)


def petals(root):
    for size in (192, 224):
        for part, rows in (("train", TRAIN[:16]), ("val", TRAIN[16:]), ("test", TEST)):
            labels = [{} if part == "test" else {"class": [0, 57, 103][n % 3] if n else 4} for n in rows]
            records = [{"id": b"%09x" % n, "image": photo(n, n)} | labels[at] for at, n in enumerate(rows)]
            name = f"tfrecords-jpeg-{size}x{size}/{part}/00-{size}x{size}-{len(rows)}.tfrec"
            write_files(root, {name: tfrecord(records)})
    return sample(root, {"id": [f"{n:09x}" for n in TEST], "label": 0})


def dogs_cats(root):
    write_files(root, {f"train/{('cat', 'dog')[n % 2]}.{n // 2}.jpg": photo(n % 2, n) for n in TRAIN})
    write_files(root, {f"test/{n}.jpg": photo(n % 2, 99 + n) for n in range(1, 13)})
    return sample(root, {"id": range(1, 13), "label": 0.5})


def herbarium(root):
    kinds = [[0, 7, 15504][n % 3] if n else 12 for n in TRAIN]
    ids = [f"{kind:05}__{n:03}" for n, kind in enumerate(kinds)]
    train = [{"file_name": f"{one[:3]}/{one[3:5]}/{one}.jpg", "image_id": one, "license": 0} for one in ids]
    test = [{"file_name": f"000/test-{n:06}.jpg", "image_id": str(n), "license": 0} for n in range(6)]
    notes = [
        {"category_id": k, "genus_id": k // 10, "image_id": one} for k, one in zip(kinds, ids, strict=True)
    ]
    content = {
        "annotations": notes[::-1],
        "images": train,
        "categories": [{"category_id": k} for k in set(kinds)],
    }
    write_files(root, {"train_metadata.json": json.dumps(content).encode()})
    write_files(root, {"test_metadata.json": json.dumps(test).encode()})
    for part, rows, start in (("train", train, 0), ("test", test, 99)):
        write_files(
            root / f"{part}_images", {row["file_name"]: photo(n, start + n) for n, row in enumerate(rows)}
        )
    return sample(root, {"Id": range(6), "Predicted": 0})


def aptos(root):
    for part, rows in (("train", TRAIN), ("test", TEST)):
        write_files(root / f"{part}_images", {f"{n:012x}.png": photo(n, n, form="PNG") for n in rows})
    grades = [n % 3 if n else 4 for n in TRAIN]
    table(root, "train.csv", {"id_code": [f"{n:012x}" for n in TRAIN], "diagnosis": grades})
    return sample(root, table(root, "test.csv", {"id_code": [f"{n:012x}" for n in TEST]}).assign(diagnosis=0))


def petfinder(root):
    for part, rows in (("train", TRAIN), ("test", TEST)):
        write_files(root / part, {f"{n:032x}.jpg": photo(n, n) for n in rows})
        columns = {"Id": [f"{n:032x}" for n in rows], "Subject Focus": 0, "Group": [n % 2 for n in rows]}
        scores = {"Pawpularity": [1 + n % 3 * 38 + n for n in rows]} if part == "train" else {}
        table(root, f"{part}.csv", columns | scores)
    return sample(root, {"Id": columns["Id"], "Pawpularity": 67.75})


def csiro(root):
    names = ["Dry_Clover_g", "Dry_Dead_g", "Dry_Green_g", "Dry_Total_g", "GDM_g"]
    for part, rows in (("train", TRAIN), ("test", TEST)):
        write_files(root / part, {f"ID{n}.jpg": photo(n, n, width=80) for n in rows})
        cells = [
            {"sample_id": f"ID{n}__{name}", "image_path": f"{part}/ID{n}.jpg", "target_name": name}
            | (
                {"Pre_GSHH_NDVI": n / 30, "Height_Ave_cm": n % 5, "target": 100.5 * at + n % 3}
                if n < 99
                else {}
            )
            for n in rows
            for at, name in enumerate(names)
        ]
        written = table(root, f"{part}.csv", cells)
    return sample(root, {"sample_id": written["sample_id"], "target": 0.0})


def rsna_breast(root):
    for part, rows in (("train", range(32)), ("test", range(100, 108))):
        cells = []
        for n in rows:
            patient, side, cancer = 10000 + n // 4, "LR"[n // 2 % 2], int(n // 2 % 3 == 0)
            pixels = np.random.default_rng(n).integers(0, 4000, (48, 32), dtype=np.uint16)
            pixels[8:40, 4:28] |= 0xE00 * cancer
            write_files(root / f"{part}_images", {f"{patient}/{5000 + n}.dcm": dicom(pixels)})
            own = (
                {"cancer": cancer, "biopsy": cancer}
                if part == "train"
                else {"prediction_id": f"{patient}_{side}"}
            )
            cells.append(
                {"site_id": 2, "patient_id": patient, "image_id": 5000 + n, "laterality": side} | own
            )
        written = table(root, f"{part}.csv", cells)
    return sample(root, {"prediction_id": written["prediction_id"].unique(), "cancer": 0.021168})


WRITERS = {
    writer.__name__.replace("_", "-"): writer
    for writer in (petals, dogs_cats, herbarium, aptos, petfinder, csiro, rsna_breast)
}

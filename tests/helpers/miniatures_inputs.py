"""A few rows of each competition whose inputs are not one photo, in its real layout. Keyed by its config."""

import numpy as np
import pandas as pd
from scans import write_png, write_series, write_slide

TRAIN, TEST = 12, 3
PARTS = {"train": range(TRAIN), "test": range(TRAIN, TRAIN + TEST)}


def noise(row, *shape, dtype=np.uint8):
    return np.random.default_rng(row).integers(0, 200, shape).astype(dtype)


def write_tables(root, labelled, table="train.csv", test=(), answer=None):
    """`labelled` has every row, with its id first and its label last. `test` names test.csv's columns."""
    frame = pd.DataFrame(labelled)
    frame[:TRAIN].to_csv(root / table, index=False)
    if test:
        frame[TRAIN:][list(test)].to_csv(root / "test.csv", index=False)
    sample = frame[TRAIN:].iloc[:, :1].assign(**{answer or frame.columns[-1]: 0})
    sample.to_csv(root / "sample_submission.csv", index=False)


def each_row():
    return [(part, row) for part, rows in PARTS.items() for row in rows]


def digits(root):
    pixels = pd.DataFrame(noise(0, TRAIN + TEST, 784)).add_prefix("pixel")
    pd.DataFrame({"label": np.arange(TRAIN) % 4}).join(pixels).to_csv(root / "train.csv", index=False)
    pixels[TRAIN:].to_csv(root / "test.csv", index=False)
    pd.DataFrame({"ImageId": range(1, TEST + 1), "Label": 0}).to_csv(
        root / "sample_submission.csv", index=False
    )


def seti(root):
    ids = [f"{row % 3}a{row:010x}" for _, row in each_row()]
    for part, row in each_row():
        (folder := root / part / ids[row][0]).mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{ids[row]}.npy", noise(row, 6, 39, 32, dtype=np.float16) / 50 - 2)
    write_tables(root, [{"id": id_, "target": row % 2} for row, id_ in enumerate(ids)], "train_labels.csv")


def hpa(root):
    for part, row in each_row():
        for colour, plane in zip(("red", "green", "blue", "yellow"), noise(row, 4, 40, 40), strict=True):
            write_png(root / part / f"{row:08x}-bbc3_{colour}.png", plane)
    rows = [{"Id": f"{row:08x}-bbc3", "Target": ("16 0", "7 1 2 0", "5")[row % 3]} for _, row in each_row()]
    write_tables(root, rows, answer="Predicted")


def recursion(root):
    rows = []
    for part, row in each_row():
        experiment, plate, well = f"HEPG2-{row // 3 + 1:02}", row % 2 + 1, f"B{row + 2:02}"
        place = {"experiment": experiment, "plate": plate, "well": well}
        rows.append({"id_code": f"{experiment}_{plate}_{well}", **place, "sirna": 500 + row % 3})
        for site, channel in np.ndindex(2, 6):
            name = f"{experiment}/Plate{plate}/{well}_s{site + 1}_w{channel + 1}.png"
            write_png(root / part / name, noise(row + channel, 32, 32))
    write_tables(root, rows, test=("id_code", "experiment", "plate", "well"))


def panda(root):
    for part, row in each_row():
        slide = np.full((256, 1280, 3), 255, np.uint8)
        slide[64:128, row * 64 :][:, :128] = noise(row, 64, 128, 3)
        write_slide(root / f"{part}_images/a{row:031x}.tiff", slide, tile=(128, 128))
    rows = [
        {
            "image_id": f"a{row:031x}",
            "data_provider": "radboud",
            "gleason_score": "3+3",
            "isup_grade": row % 6,
        }
        for _, row in each_row()
    ]
    write_tables(root, rows, test=("image_id", "data_provider"))


def rsna_brain(root):
    for part, row in each_row():
        for number, name in enumerate(("FLAIR", "T1w", "T1wCE", "T2w")):
            slices = noise(row, 1 + (row + number) % 2, 24 + 8 * number, 24, dtype=np.uint16) * 9
            write_series(root / part / f"{row:05}" / name, slices)
    rows = [{"BraTS21ID": f"{row:05}", "MGMT_value": row % 2} for _, row in each_row()]
    write_tables(root, rows, "train_labels.csv")


def adrenal(root):
    for part, row in each_row():
        (root / part).mkdir(exist_ok=True)
        np.savez_compressed(
            root / part / f"{row:07}a.npz", volume=(noise(row, 16, 16, 16) > 150) * np.uint8(255)
        )
    write_tables(root, [{"id": f"{row:07}a", "mass": row % 2} for _, row in each_row()])


WRITERS = {
    write.__name__.replace("_", "-"): write
    for write in (digits, seti, hpa, recursion, panda, rsna_brain, adrenal)
}
OVERLAY = [
    *("model.name=test_resnet", "model.pretrained=false", "folds.count=2", "device.kind=cpu"),
    *("train.image_size=32", "train.epochs=1", "train.batch_size=4", "loader.workers=0"),
]


def miniature(name, folder, *overrides):
    """The shipped config, made small, on its miniature under `folder`."""
    from foldwise.config import load_config

    (root := folder / "competition").mkdir()
    WRITERS[name](root)
    paths = [f"task.root={root}", f"paths.data={folder}/data", f"paths.submissions={folder}/submissions"]
    return load_config(name, [*OVERLAY, *paths, *overrides])

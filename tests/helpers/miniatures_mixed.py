"""A few rows in the real layouts of the competitions whose inputs and labels are both unusual.

Each writer takes the root, and returns its sample submission.
"""

import numpy as np
import pandas as pd
from miniatures_inputs import noise
from miniatures_labels import photo, sample, table
from scans import write_series

PARTS = {"train": range(12), "test": range(100, 103)}
VOTES = [f"{kind}_vote" for kind in ("seizure", "lpd", "gpd", "lrda", "grda", "other")]
CONDITIONS = [
    f"{condition}_{level}"
    for condition in (
        "spinal_canal_stenosis",
        *(f"{side}_neural_foraminal_narrowing" for side in ("left", "right")),
        *(f"{side}_subarticular_stenosis" for side in ("left", "right")),
    )
    for level in ("l1_l2", "l2_l3", "l3_l4", "l4_l5", "l5_s1")
]


def bengali(root, pixels=137 * 236):
    labels = [
        (f"Train_{n}", (15, 159)[n % 2] if n else 22, n % 3 * 4, n % 2 * 5, "ক") for n in PARTS["train"]
    ]
    columns = ["image_id", "grapheme_root", "vowel_diacritic", "consonant_diacritic", "grapheme"]
    table(root, "train.csv", pd.DataFrame(labels, columns=columns))
    for part, rows in PARTS.items():
        for number, some in enumerate(np.array_split(rows, 2)):
            frame = pd.DataFrame(noise(some[0], len(some), pixels)).rename(columns=str)
            frame.insert(0, "image_id", [f"{part.title()}_{n}" for n in some])
            frame.to_parquet(root / f"{part}_image_data_{number}.parquet")
    asked = [
        {"row_id": f"Test_{n}_{name}", "image_id": f"Test_{n}", "component": name}
        for n in PARTS["test"]
        for name in sorted(columns[1:4])
    ]
    return sample(root, {"row_id": table(root, "test.csv", asked)["row_id"], "target": 0})


def isic2024(root):
    """One lesion is malignant, so one fold trains on none."""
    import h5py

    for part, rows in PARTS.items():
        ids = [f"ISIC_{n:07}" for n in rows]
        columns = {
            "isic_id": ids,
            "patient_id": [f"IP_{n // 2:07}" for n in rows],
            "age_approx": [40 + n % 7 * 5 if n % 5 else None for n in rows],
            "sex": [("male", "female", None)[n % 3] for n in rows],
            "anatom_site_general": "posterior torso",
            **dict.fromkeys(["clin_size_long_diam_mm", "tbp_lv_H", "tbp_lv_deltaLBnorm"], np.sqrt(rows)),
        }
        labels = {"target": [int(n == 3) for n in rows]} if part == "train" else {}
        table(root, f"{part}-metadata.csv", columns | labels)
        with h5py.File(root / f"{part}-image.hdf5", "w") as file:
            for n, id_ in zip(rows, ids, strict=True):
                file[id_] = np.bytes_(photo(n, n))
    return sample(root, {"isic_id": ids, "target": 0.3})


def hms(root):
    """Two EEGs share each training spectrogram, and nobody votes for the last class."""
    for part, rows in PARTS.items():
        (folder := root / f"{part}_spectrograms").mkdir(parents=True)
        for n in rows[::2] if part == "train" else rows:
            power = noise(n, 320 if part == "train" else 300, 400, dtype=np.float32)
            power[5 * n : 5 * n + 9] = np.nan
            bands = pd.DataFrame(power).add_prefix("LL_")
            bands.insert(0, "time", 1 + 2 * bands.index)
            bands.to_parquet(folder / f"{900 + n}.parquet")
    windows = [
        {"eeg_id": 4_000_000_000 + n, "eeg_sub_id": sub, "eeg_label_offset_seconds": 6.0 * sub}
        | {"spectrogram_id": 900 + n // 2 * 2, "spectrogram_sub_id": n % 2 * 3 + sub}
        | {"spectrogram_label_offset_seconds": n % 2 * 20.0 + 6 * sub, "label_id": 10 * n + sub}
        | {"patient_id": n // 4, "expert_consensus": "Seizure"}
        | dict(zip(VOTES, [3, sub, n % 2, n % 3, int(n == 0), 0], strict=True))
        for n in PARTS["train"]
        for sub in range(1 + n % 3)
    ]
    table(root, "train.csv", windows)
    test = [{"spectrogram_id": 900 + n, "eeg_id": 3_000_000_000 + n, "patient_id": n} for n in PARTS["test"]]
    return sample(root, {"eeg_id": table(root, "test.csv", test)["eeg_id"]} | dict.fromkeys(VOTES, 1 / 6))


def rsna_lumbar(root):
    """Series are short, one study lacks a series and one has a spare, and most heads never see Severe."""
    for part, rows in PARTS.items():
        series = []
        for n in rows:
            kinds = ["Sagittal T2/STIR", "Sagittal T1", "Axial T2", "Axial T2"][n % 100 == 1 : 3 + (n == 2)]
            for at, kind in enumerate(kinds):
                study, id_ = 4_000_000 + n, 2_448_190_000 + 10 * n + at
                slices = noise(id_, 1 + at % 2, 24 + 8 * at, 24, dtype=np.uint16)
                write_series(root / f"{part}_images/{study}/{id_}", slices, names=["1.dcm", "2.dcm"])
                series.append({"study_id": study, "series_id": id_, "series_description": kind})
        table(root, f"{part}_series_descriptions.csv", series)
    grades = np.random.default_rng(0).choice(["Normal/Mild", "Moderate", ""], (12, 25), p=[0.7, 0.2, 0.1])
    grades[0, 3], grades[:, 0] = "Severe", "Normal/Mild"
    studies = {"study_id": [4_000_000 + n for n in PARTS["train"]]}
    table(root, "train.csv", studies | dict(zip(CONDITIONS, grades.T, strict=True)))
    ids = [f"{4_000_000 + n}_{name}" for n in PARTS["test"] for name in sorted(CONDITIONS)]
    return sample(root, {"row_id": ids} | dict.fromkeys(["normal_mild", "moderate", "severe"], 1 / 3))


def write_scans(folder, patients):
    """Noise, of a slice or two."""
    for n, patient in enumerate(patients):
        slices = noise([len(patients), n], 1 + n % 2, 16, 16, dtype=np.uint16) * 7
        write_series(
            folder / patient, slices, names=["1.dcm", "2.dcm"], RescaleIntercept=-1024, RescaleSlope=1
        )


def osic(root):
    """FVC falls by 10 a week. One patient is measured twice in a week."""
    for part, rows in (("train", range(6)), ("test", range(100, 102))):
        visits = [
            {"Patient": f"ID{n:023}", "Weeks": n % 7 - 4 + since, "FVC": 2000 + n % 5 * 300 - 10 * since}
            | {"Percent": 70 - since / 4, "Age": 60 + n % 9, "Sex": "Male", "SmokingStatus": "Ex-smoker"}
            for n in rows
            for since in ((0, 8, 30, 60, 60)[: 4 + (n == 0)] if part == "train" else (0,))
        ]
        write_scans(root / part, patients := table(root, f"{part}.csv", visits)["Patient"].unique())
    ids = [f"{patient}_{week}" for week in range(-12, 134) for patient in patients]
    return sample(root, {"Patient_Week": ids, "FVC": 2000, "Confidence": 100})


WRITERS = {
    writer.__name__.replace("_", "-"): writer for writer in (bengali, isic2024, hms, rsna_lumbar, osic)
}

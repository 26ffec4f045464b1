"""The hooks of osic.yaml. A row is a later visit, and knows only what the patient's first visit tells."""

import numpy as np
import pandas as pd

# The sample asks for 146 weeks a patient, and each row reads a scan. So these are predicted, and joined up.
WEEKS_SINCE = [1, 8, 20, 40, 60, 100]
FIRST = {"Weeks": "first_week", "FVC": "first_fvc", "Percent": "first_percent"}


def visits(table: pd.DataFrame, part: str) -> pd.DataFrame:
    first = table.sort_values("Weeks", kind="stable").drop_duplicates("Patient").rename(columns=FIRST)
    if part == "train":
        rows = table[["Patient", "Weeks", "FVC"]].merge(first).query("Weeks > first_week")
        rows = rows.assign(weeks_since=rows.pop("Weeks") - rows.first_week)
        rows = rows.assign(change=rows.pop("FVC") - rows.first_fvc)
    else:
        rows = first.merge(pd.DataFrame({"weeks_since": WEEKS_SINCE}), how="cross")
    # Some patients were measured twice in a week, so visits go by their number.
    number = rows.groupby("Patient").cumcount() + 1
    return rows.assign(visit=rows.Patient + "_" + number.astype(str)).reset_index(drop=True)


def every_week(predictions: pd.DataFrame, sample: pd.DataFrame) -> pd.DataFrame:
    asked = sample.Patient_Week.str.rsplit("_", n=1, expand=True)
    patients, answers = predictions.sort_values("weeks_since").groupby("Patient"), []
    for patient, weeks in asked[1].astype(int).groupby(asked[0]):
        own = patients.get_group(patient)
        known = own.first_week + own.weeks_since
        fvc, sigma = (np.interp(weeks, known, y) for y in (own.first_fvc + own.change, own.change_sigma))
        answers.append(sample.loc[weeks.index].assign(FVC=fvc, Confidence=sigma))
    return pd.concat(answers)

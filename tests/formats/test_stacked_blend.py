"""format2/stacked/ holds a blend and a bundle of format 3, whose stacker has trees. Never write it again."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.artifacts.blends import BlendRecord
from foldwise.core.csv import read_table
from foldwise.kaggle.offline.records import BundleRecord

HERE = Path(__file__).parent / "format2/stacked"


def opened(kind, name):
    return kind.loads(gzip.decompress((HERE / name).read_bytes()), HERE / name)


def test_the_stored_stacker_gives_the_stored_submission():
    blend, bundle = opened(BlendRecord, "blend.json.gz"), opened(BundleRecord, "bundle.json.gz")
    assert blend.stacker == bundle.stacker and blend.stacker.models[0].trees
    assert blend.stacking.columns == ("size", "site", "patient")
    members = {
        run.name: pd.read_csv(HERE / f"{run.name}.csv", index_col=0).to_numpy() for run in bundle.members
    }
    values = bundle.combiner(members).on(read_table(HERE / "test.csv")).predict(list(members.values()))
    np.testing.assert_allclose(values, pd.read_csv(HERE / "submission.csv", index_col=0), atol=1e-6)

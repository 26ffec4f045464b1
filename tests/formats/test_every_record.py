"""Every record has a sample of the format that is written today, so a later release can prove it opens."""

import gzip
import json
import pkgutil
import re
from pathlib import Path

import pytest

import foldwise

HERE, SOURCE = Path(__file__).parent, Path(foldwise.__file__).parent
RUN = "format2/toy/data/runs/toy"
SAMPLES = {
    "AuditRecord": "format2/audit.json",
    "BlendRecord": "format2/stacked/blend.json.gz",
    "BundleRecord": "format2/stacked/bundle.json.gz",
    "Deal": "format2/folds/deal.json",
    "DeviceChoices": "format2/choices/shortcuts.json",
    "DownloadRecord": "format2/kaggle/download.json",
    "Estimate": "format2/cache/estimate.json",
    "FitResult": f"{RUN}/fold0-seed0/result.json",
    "FoldsRecord": "format1/data/folds/3a8144f689b17464/folds.json",
    "InferenceRecord": "format2/kaggle/inference.json",
    "Ledger": "format1/submissions/ledger.json",
    "ModelSpec": "format2/heads/spec.json",
    "Origin": f"{RUN}/fold0-seed0/origin.json",
    "PackedImages": "format2/cache/images.json",
    "Plan": "format2/auto/plan.json",
    "Position": "format2/position.json",
    "PredictionRecord": f"{RUN}/predictions.json",
    "Pushed": "format2/kaggle/pushed.json",
    "Receipt": f"{RUN}/fold0-seed0/oof.json",
    "RecordIndex": "format2/cache/tfrecord.json",
    "RunRecord": f"{RUN}/run.json",
    "ShardIndex": "format2/volumes/shards/index.json",
    "ShardRecord": "format2/volumes/shards/0000.json",
    "SplitRecord": "format2/choices/split.json",
    "TagValues": "format2/cache/tag.json",
    "TrialRecord": "format2/sweep/trial.json",
    "_Published": "format2/kaggle/dataset.json",
}
# Read from the source, since some modules import only where their hardware's library is installed.
MODULES = {
    name: ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts)
    for path in sorted(SOURCE.rglob("*.py"))
    for name in re.findall(r"^class (\w+)\(Record\)", path.read_text(encoding="utf-8"), re.M)
}


def test_no_record_lacks_a_sample():
    assert MODULES.keys() == SAMPLES.keys()


@pytest.mark.parametrize("name", SAMPLES)
def test_the_sample_is_of_todays_format_and_loses_no_field(name):
    kind, path = pkgutil.resolve_name(f"{MODULES[name]}:{name}"), HERE / SAMPLES[name]
    text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    stored, written = json.loads(text), json.loads(kind.loads(text, path).dumps())
    assert stored["format"] == kind.FORMAT, "keep this sample, and add one of the new format"
    assert stored.keys() <= written.keys()

"""What a checkpoint of format 2 says of a network with several heads. The sample is never regenerated."""

from pathlib import Path

import numpy as np
import pytest

from foldwise.modeling.spec import ModelSpec
from foldwise.targets import metric_for


def test_stored_heads_still_mean_the_same():
    spec = ModelSpec.load(Path(__file__).parent / "format2" / "heads" / "spec.json")
    assert spec.task.outputs == ("grade", "share", "size", "size_sigma")
    values = spec.head.predictions(np.zeros((1, len(spec.head.names))))
    assert values[0] == pytest.approx([2, 15, 4, 2 * np.log(2)])
    assert metric_for(spec.task).needs_decisions

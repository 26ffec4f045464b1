"""format2/probe/ holds a probe with a table column, and its cached embeddings. Never write it again."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from foldwise.artifacts.embeddings import EmbeddingCache
from foldwise.artifacts.origin import Origin
from foldwise.modeling.checkpoint import load_network

STORED = Path(__file__).with_name("format2") / "probe"


def test_the_checkpoints_head_gives_the_same_from_the_cached_embeddings(tmp_path):
    network, spec = load_network(STORED / "model.safetensors")
    oof = pd.read_csv(STORED / "oof.csv")
    rows = oof.image_id.str[5:9].astype(int).to_numpy()
    cache = EmbeddingCache(shutil.copytree(STORED / "embeddings", tmp_path / "embeddings"), 8)
    features = cache.read(Origin.inside(STORED / "model.safetensors").held_out.pixels)
    columns = spec.metadata.encode(pd.DataFrame({"age": rows % 3 * 10 + rows}).astype(str))
    logits = network.classifier(torch.from_numpy(features), torch.from_numpy(columns)).detach().numpy()
    np.testing.assert_allclose(spec.head.predictions(logits), oof[spec.head.names], atol=1e-5)

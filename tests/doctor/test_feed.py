from types import SimpleNamespace

import numpy as np
import pytest
from miniatures_masks import miniature

from foldwise.data.augment.masks import MaskPipeline
from foldwise.device.peers import Peers
from foldwise.doctor import feed, sample, trial
from foldwise.runtime.heartbeat import Heartbeat
from foldwise.session import Session


@pytest.mark.parametrize("packed", [False, True])
def test_each_image_is_timed_with_its_own_masks(tmp_path, monkeypatch, packed):
    config = miniature("salt", tmp_path, "loader.workers=0")
    session, seen, real = Session(config), [], MaskPipeline.augment
    if packed:
        session.shard_store.ensure()
    monkeypatch.setattr(sample, "_IMAGES", 6)
    monkeypatch.setattr(feed, "_ROUND_SECONDS", 0.01)
    monkeypatch.setattr(feed, "_ENOUGH_IMAGES", 1)
    monkeypatch.setattr(MaskPipeline, "augment", lambda *a: seen.append(a[1:3]) or real(*a))
    images, _ = sample.trial_images(session.shard_store, tmp_path / "sample")
    context = SimpleNamespace(device=SimpleNamespace(peers=Peers()), heartbeat=Heartbeat())
    assert trial.time_feed(context, config.recipe, config.loader, images, False).images_per_second > 0

    masks = session.competition.labels.masks
    areas = {session.shards.image(row).tobytes(): masks[row, 0].area for row in session.competition.train}
    assert len(np.unique([own[0].area for _, own in seen])) > 1
    assert all(areas[image.tobytes()] == own[0].area for image, own in seen)

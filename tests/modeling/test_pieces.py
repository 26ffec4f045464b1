import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from foldwise.artifacts.task import Task
from foldwise.config import load_config
from foldwise.config.section import Spec
from foldwise.config.training import PredictConfig, TrainConfig
from foldwise.inference import tta
from foldwise.modeling.losses import Criterion, _tempered_softmax
from foldwise.modeling.mixing import draw_mix, mixed
from foldwise.modeling.spec import Metadata
from foldwise.targets import target_for
from foldwise.targets.matrix import Labels
from foldwise.training.schedule import rate_factor

LOGITS = torch.randn(6, 4, generator=torch.Generator().manual_seed(0)) * 3
LABELS = torch.tensor([0, 1, 2, 3, 1, 1])
TARGETS = functional.one_hot(LABELS).float()
WEIGHTS = torch.tensor([1.0, 2.0, 3.0, 0.5])


def losses(link="softmax", weights=None, logits=LOGITS, **train):
    return Criterion(TrainConfig(**train), link, 4, weights)(logits, TARGETS)


def test_cross_entropy_is_torchs():
    expected = functional.cross_entropy(LOGITS, LABELS, label_smoothing=0.1, reduction="none")
    torch.testing.assert_close(losses(label_smoothing=0.1), expected)
    torch.testing.assert_close(losses(label_smoothing=0.1, loss="torch.nn:CrossEntropyLoss"), expected)
    torch.testing.assert_close(
        losses(weights=WEIGHTS), functional.cross_entropy(LOGITS, LABELS, WEIGHTS, reduction="none")
    )


def test_binary_cross_entropy_is_torchs():
    expected = functional.binary_cross_entropy_with_logits(
        LOGITS, TARGETS, pos_weight=WEIGHTS, reduction="none"
    )
    torch.testing.assert_close(losses("sigmoid", WEIGHTS), expected.mean(1))


def test_focal_is_torchvisions():
    from torchvision.ops import sigmoid_focal_loss

    torch.testing.assert_close(
        losses("sigmoid", loss="focal"), sigmoid_focal_loss(LOGITS, TARGETS, alpha=-1).mean(1)
    )


def test_huber_is_torchs():
    expected = functional.huber_loss(LOGITS, TARGETS, reduction="none").mean(1)
    torch.testing.assert_close(losses("linear", loss="huber"), expected)


def test_bi_tempered_is_bounded_and_becomes_cross_entropy():
    torch.testing.assert_close(losses(loss={"name": "bi_tempered", "args": {"t1": 1, "t2": 1}}), losses())
    assert losses(loss="bi_tempered", logits=-1e4 * TARGETS).max() < 1 / (1 - 0.8)
    assert losses(loss="bi_tempered", logits=1e4 * TARGETS).abs().max() < 1e-3


@pytest.mark.parametrize("t", [1.05, 1.4, 2, 4])
@pytest.mark.parametrize("classes", [2, 5, 1000])
def test_the_tempered_softmax_sums_to_one(t, classes):
    logits = (
        torch.randn(8, classes, generator=torch.Generator().manual_seed(0))
        * torch.logspace(-2, 2, 8)[:, None]
    )
    torch.testing.assert_close(_tempered_softmax(logits, t).sum(1), torch.ones(8), atol=1e-4, rtol=0)


@given(st.integers(0, 10_000))
def test_labels_mix_by_the_share_of_the_pixels(seed):
    recipe = load_config({"train": {"mixup": 0.4, "cutmix": 1, "image_size": 16}}).recipe
    mix = draw_mix(recipe.train, recipe.input, np.random.default_rng(seed))
    labels = torch.eye(3)
    images, targets = mixed(torch.from_numpy(mix), labels[:, :, None, None].expand(3, 3, 16, 16), labels)
    torch.testing.assert_close(images.mean((2, 3)), targets)
    assert targets[1, 0] == pytest.approx(mix[0] + (mix[3] - mix[1]) * (mix[4] - mix[2]) / 256, abs=1e-6)


def test_the_eight_flips_are_the_squares_symmetries():
    image = torch.arange(9).view(1, 3, 3, 1)
    flips = tta.Views.of(PredictConfig(tta="dihedral")).flips
    views = [tta.flipped(image, torch.tensor(tta.bits(flip))) for flip in flips]
    turns = [torch.rot90(start, k, (1, 2)) for start in (image, image.flip(2)) for k in range(4)]
    assert sorted(view.flatten().tolist() for view in views) == sorted(
        turn.flatten().tolist() for turn in turns
    )
    assert views[0].equal(image) and views[1].equal(image.flip(2))


def test_cosine_warms_up_and_plateau_waits():
    cosine = [rate_factor(TrainConfig(epochs=3, warmup_epochs=1), step, 4, []) for step in range(12)]
    assert cosine[:5] == [0.2, 0.4, 0.6, 0.8, 1] and cosine[8] == pytest.approx(0.5) and 0 < cosine[-1] < 0.05
    plateau = TrainConfig(schedule="plateau", warmup_epochs=0, plateau_patience=1, plateau_factor=0.5)
    merits = [1, 2, 2, 1, 3, 3, 3]
    assert [rate_factor(plateau, 9, 1, merits[:n]) for n in range(8)] == [1, 1, 1, 1, 0.5, 0.5, 0.5, 0.25]


def test_missing_and_unseen_metadata_are_flagged():
    metadata = Metadata.fit(pd.DataFrame({"age": ["10", "30", ""], "sex": ["m", "f", ""]}))
    encoded = metadata.encode(pd.DataFrame({"age": ["40,0", "", "?"], "sex": ["f", "", "x"]}))
    assert encoded[:, :5].tolist() == [[2, 0, 1, 0, 0], [0, 1, 0, 0, 1], [0, 1, 0, 0, 1]]


def test_balanced_sampling_gives_each_class_the_same_total():
    task = Task(id="id", kind="binary", outputs=("y",), targets=("y",), metric=Spec(name="auc"))
    weights = target_for(task).sampling_weights(Labels.of(np.float32([[0], [0], [0], [1]])))
    assert weights[:3].sum() == pytest.approx(weights[3])

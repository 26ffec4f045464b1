import pytest
import torch
from torch.nn import functional

from foldwise.config.training import TrainConfig
from foldwise.core.errors import InputError
from foldwise.modeling.losses import Criterion

LOGITS = torch.randn(6, 4, generator=torch.Generator().manual_seed(0)) * 3
LABELS = torch.tensor([0, 1, 2, 3, 1, 1])
TARGETS = functional.one_hot(LABELS).float()
OVER_CLASSES = [
    *("torch.nn:CrossEntropyLoss", "torch.nn:NLLLoss", "torch.nn.functional:cross_entropy"),
    "timm.loss:SoftTargetCrossEntropy",
    {"name": "timm.loss:LabelSmoothingCrossEntropy", "args": {"smoothing": 0}},
]
OVER_OUTPUTS = [
    *("torch.nn:BCEWithLogitsLoss", "torch.nn:BCELoss"),
    {"name": "timm.loss:BinaryCrossEntropy", "args": {"smoothing": 0}},
    {"name": "torchvision.ops:sigmoid_focal_loss", "args": {"alpha": -1, "gamma": 0}},
]


def losses(loss, link, outputs=4):
    return Criterion(TrainConfig(loss=loss), link, outputs)(LOGITS[:, :outputs], TARGETS[:, :outputs])


@pytest.mark.parametrize("loss", OVER_CLASSES, ids=str)
def test_each_way_to_write_cross_entropy_gives_it(loss):
    torch.testing.assert_close(losses(loss, "softmax").mean(), functional.cross_entropy(LOGITS, LABELS))


@pytest.mark.parametrize("outputs", [1, 4])
@pytest.mark.parametrize("loss", OVER_CLASSES + OVER_OUTPUTS, ids=str)
def test_on_labels_of_yes_or_no_each_gives_binary_cross_entropy(loss, outputs):
    expected = functional.binary_cross_entropy_with_logits(LOGITS[:, :outputs], TARGETS[:, :outputs])
    torch.testing.assert_close(losses(loss, "sigmoid", outputs).mean(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["torch.nn:CrossEntropyLoss", "torch.nn.functional:cross_entropy"])
def test_a_list_of_weights_becomes_a_tensor(name):
    expected = functional.cross_entropy(LOGITS, LABELS, torch.tensor([1.0, 2, 3, 4]), reduction="none")
    torch.testing.assert_close(losses({"name": name, "args": {"weight": [1, 2, 3, 4]}}, "softmax"), expected)


@pytest.mark.parametrize(
    ("loss", "link"),
    [
        ("torch.nn:SoftMarginLoss", "sigmoid"),
        ("torch.nn:MSELoss", "sigmoid"),
        ("torch.nn:CrossEntropyLoss", "linear"),
        ("torch.nn:TripletMarginLoss", "sigmoid"),
        ("own_pieces:upside_down", "sigmoid"),
        ({"name": "torch.nn:L1Loss", "args": {"nope": 1}}, "linear"),
        ({"name": "torch.nn.functional:l1_loss", "args": {"nope": 1}}, "linear"),
        ({"name": "huber", "args": {"delta": 0}}, "linear"),
    ],
    ids=str,
)
def test_a_loss_that_would_learn_nothing_or_the_wrong_thing_is_refused(loss, link):
    with pytest.raises(InputError, match=r"^train\.loss"):
        losses(loss, link, 1)

"""Models, losses, optimizers and loggers as users write them, sound and unsound."""

import json

import torch
from tiny import Tiny
from torch import nn
from torch.nn import functional


class Wrapped(Tiny):
    """Returns its logits among other things, and has an auxiliary classifier."""

    def __init__(self, num_classes, form):
        super().__init__(num_classes)
        self.form, self.side = form, nn.Linear(3, num_classes)

    def forward(self, images):
        logits, colour = super().forward(images), images.mean((2, 3))
        if self.form == "dict":
            return {"maps": images, "aux": self.side(colour), "logits": logits}
        return (images, logits, self.side(colour)) if self.training else logits


class Normalised(Tiny):
    def __init__(self, num_classes, mean):
        super().__init__(num_classes)
        self.pretrained_cfg = {"mean": mean, "std": (0.5, 0.5, 0.5)}


class Detached(Tiny):
    def forward(self, images):
        return super().forward(images).detach()


class Tempered(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, logits, targets):
        return functional.cross_entropy(self.scale * logits, targets, reduction="none")


def without_gradient(logits, targets):
    return functional.cross_entropy(logits.detach(), targets, reduction="none")


def upside_down(logits, targets):
    return -functional.cross_entropy(logits, targets, reduction="none")


class Counting(torch.optim.SGD):
    """Keeps a count, or a list, outside its state_dict."""

    def __init__(self, groups, lr, listed=False):
        super().__init__(groups, lr)
        self.count, self.seen, self.listed = 0, [], listed

    def step(self):
        self.count += 1
        self.seen.append(None)
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad /= len(self.seen) if self.listed else self.count
        super().step()


class Lines:
    def __init__(self, curve, fails_at=None):
        self.file, self.fails_at = (curve.folder / f"{curve.fit}.jsonl").open("w"), fails_at

    def log(self, epoch, values):
        if epoch == self.fails_at:
            raise ConnectionError("gone")
        print(json.dumps(values), file=self.file, flush=True)

    def close(self):
        self.file.close()

"""Networks that cost next to nothing to train or compile, and faults to plant in them."""

import fcntl
import os
import signal
import sys
import termios
import time

import torch
from torch import nn


class Tiny(nn.Module):
    def __init__(self, num_classes, dropout=0.0, batchnorm=True, **_):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 8, 3, stride=2, bias=False),
            nn.BatchNorm2d(8) if batchnorm else nn.Identity(),
            nn.SiLU(),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Dropout(dropout),
            nn.Linear(8, num_classes) if num_classes else nn.Identity(),
        )

    def forward(self, images):
        return self.layers(images)


class Caching(Tiny):
    """Like LeViT, it derives a tensor from its weights once in eval mode, and forgets it in train()."""

    kept = None

    def train(self, mode=True):
        if mode:
            self.kept = None
        return super().train(mode)

    def forward(self, images):
        bias = 10 * self.layers[-1].bias
        if not self.training:
            bias = self.kept = bias if self.kept is None else self.kept
        return super().forward(images) + bias


class Noise(nn.Module):
    """Its features are a fingerprint of the image, and say nothing about it."""

    def __init__(self, num_classes, seed):
        super().__init__()
        random = torch.Generator().manual_seed(seed)
        self.register_buffer("mixture", 100 * torch.randn(3 * 8 * 8, 4, generator=random))
        self.head = nn.Linear(4, num_classes) if num_classes else nn.Identity()

    def forward(self, images):
        return self.head((images.flatten(1) @ self.mixture).sin())


class Faulty(Tiny):
    """With FAULT=kind@n in the environment, its n-th training step goes wrong."""

    steps = 0

    def forward(self, images):
        logits = super().forward(images)
        kind, _, at = os.environ.get("FAULT", "none@0").partition("@")
        self.steps += self.training
        return _strike(kind, logits) if self.training and self.steps == int(at) else logits


class Branching(Faulty):
    """One layer is never used, and one only for a batch with a red image, which a rank's may lack."""

    def __init__(self, num_classes, **arguments):
        super().__init__(num_classes, **arguments)
        self.never, self.rare = nn.Linear(2, 2), nn.Parameter(torch.zeros(num_classes))

    def forward(self, images):
        logits, is_red = super().forward(images), images[:, 0].mean((1, 2))[:, None] > 0.5
        return logits + is_red * self.rare if is_red.any() else logits


def _strike(kind, logits):
    if kind == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif kind == "kill-in-write":
        torch.save = _die_while_writing
    elif kind in ("SIGTERM", "SIGINT", "SIGKILL"):
        _signal_the_parent(signal.Signals[kind])
    elif kind == "hang":
        time.sleep(600)
    elif kind == "raise":
        raise RuntimeError("planted")
    return logits * float("nan") if kind == "nan" else logits


def _signal_the_parent(number):
    """Return when it has asked this worker to stop. If it is killed, the worker dies with it."""
    told, stop = [], signal.getsignal(signal.SIGTERM)
    signal.signal(signal.SIGTERM, lambda *given: told.append(stop(*given)))
    _wait_until(_all_is_heard)
    os.kill(os.getppid(), number)
    _wait_until(lambda: told)


def _all_is_heard():
    """Whether the parent has read what this worker sent it."""
    return not any(fcntl.ioctl(int(sys.argv[1]), termios.TIOCOUTQ, bytes(4)))


def _wait_until(condition):
    end = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.01)


def _die_while_writing(_, file):
    file.write(b"half a checkpoint")
    file.flush()
    _wait_until(_all_is_heard)
    os.kill(os.getppid(), signal.SIGKILL)
    os.kill(os.getpid(), signal.SIGKILL)


class Greedy(Tiny):
    """Asks for more memory than any machine has, when it is given more than `rows`."""

    def __init__(self, num_classes, rows, **arguments):
        super().__init__(num_classes, **arguments)
        self.rows = rows

    def forward(self, images):
        if len(images) > self.rows:
            images = images + images.new_empty(1 << 46).normal_().cumprod(0)[-1]
        return super().forward(images)


class Slow(Tiny):
    """Does one of the things that stall XLA."""

    def __init__(self, num_classes, habit):
        super().__init__(num_classes)
        self.habit, self.calls = habit, 0

    def forward(self, images):
        self.calls += self.training
        if self.habit == "fallback":
            images = images - images.median()
        elif self.habit == "transfer":
            images.sum().item()
        elif self.training:
            images = images[..., self.calls :]
        return super().forward(images)

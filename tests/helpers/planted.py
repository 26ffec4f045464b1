"""Tiny plug-ins, sound or with the habits that waste a TPU."""

import time

import torch
from torch import nn


class Middle(nn.Module):
    def forward(self, x):
        return x - x.median()


class Enlarge(nn.Module):
    def forward(self, x):
        return nn.functional.interpolate(x, size=(6, 6), mode="bicubic")


class Peek(nn.Module):
    def forward(self, x):
        self.all_reduce_max = x.max().item()
        return x


class Shrink(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += self.training
        return x[:, :, : 32 - min(self.calls, 3)]


class Slide(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += self.training
        return x[:, :, self.calls % 8 : self.calls % 8 + 24]


class Hoard(nn.Module):
    """Matrices of 4.8 GB an image, which only a compiler ever sees."""

    def forward(self, x):
        if not self.training:
            return x
        rows = x.flatten(1)[:, None].repeat(1, 49152, 1)
        square = rows @ rows.transpose(1, 2)
        return x * (square @ square @ square).mean()


class Poison(nn.Module):
    def forward(self, x):
        return x * torch.nan


def model(num_classes, before=(), after=()):
    def named(names):
        return [globals()[name]() for name in names]

    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, num_classes)]
    return nn.Sequential(*named(before), nn.Conv2d(3, 4, 8, 8), *named(after), *head)


def burn(seconds):
    def transform(image):
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            pass
        return image

    return transform

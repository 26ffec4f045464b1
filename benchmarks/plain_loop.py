"""One fold as a notebook trains it, with foldwise's recipe: AdamW, a warm-up, then a cosine."""

import math
from dataclasses import dataclass
from pathlib import Path

import timm
import torch
from torch import nn
from torch.utils.data import DataLoader

from benchmarks import notebook
from foldwise.config import Config


@dataclass(frozen=True)
class Fold:
    config: Config
    train: dict[Path, int]
    valid: dict[Path, int]

    def loaders(self) -> tuple[DataLoader, DataLoader]:
        size, batch = self.config.train.image_size, self.config.train.batch_size
        train = notebook.Photos(
            [*self.train], notebook.training_transforms(self.config), [*self.train.values()]
        )
        valid = notebook.Photos([*self.valid], notebook.centre_transforms(size), [*self.valid.values()])
        return notebook.loader(train, batch), notebook.loader(valid, batch, shuffle=False)

    def model(self) -> nn.Module:
        torch.manual_seed(self.config.train.seeds[0])
        model, classes = self.config.model, len({*self.train.values()})
        return timm.create_model(model.name, pretrained=bool(model.pretrained), num_classes=classes)

    def optimizer(
        self, model: nn.Module
    ) -> tuple[torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler]:
        recipe = self.config.train
        steps = math.ceil(len(self.train) / recipe.batch_size)
        warm, total = max(round(recipe.warmup_epochs * steps), 1), recipe.epochs * steps

        def factor(step: int) -> float:
            if step < warm:
                return (step + 1) / warm
            return (1 + math.cos(math.pi * (step - warm) / max(total - warm, 1))) / 2

        optimizer = torch.optim.AdamW(model.parameters(), recipe.lr, weight_decay=recipe.weight_decay)
        return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, factor)


def train(fold: Fold, folder: Path) -> float:
    """The last epoch's accuracy."""
    (train_loader, valid_loader), model = fold.loaders(), fold.model()
    optimizer, schedule = fold.optimizer(model)
    for _ in range(fold.config.train.epochs):
        model.train()
        for images, labels in train_loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            schedule.step()
        model.eval()
        with torch.inference_mode():
            right = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in valid_loader)
        torch.save(model.state_dict(), folder / "plain.pt")
    return right / len(fold.valid)

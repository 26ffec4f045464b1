"""The plain loop's fold, trained by Lightning."""

from pathlib import Path
from typing import Any

import lightning
from torch import Tensor, nn

from benchmarks.plain_loop import Fold


class Classifier(lightning.LightningModule):
    def __init__(self, fold: Fold) -> None:
        super().__init__()
        self.fold, self.model = fold, fold.model()

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        images, labels = batch
        return nn.functional.cross_entropy(self.model(images), labels)

    def validation_step(self, batch: tuple[Tensor, Tensor]) -> None:
        images, labels = batch
        self.log("accuracy", (self.model(images).argmax(1) == labels).float().mean(), batch_size=len(labels))

    def configure_optimizers(self) -> Any:
        optimizer, schedule = self.fold.optimizer(self.model)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def train(fold: Fold, folder: Path) -> float:
    """The last epoch's accuracy."""
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=fold.config.train.epochs,
        default_root_dir=folder,
        logger=False,
        enable_progress_bar=False,
        num_sanity_val_steps=0,
    )
    trainer.fit(Classifier(fold), *fold.loaders())
    return float(trainer.callback_metrics["accuracy"])

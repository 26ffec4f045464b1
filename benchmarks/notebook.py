"""The peers' loaders, each written as a good notebook would write it."""

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import albumentations as A
import cv2
import torch
from albumentations.pytorch import ToTensorV2
from torch.utils.data import DataLoader, Dataset

from foldwise.config import Config


class Photos(Dataset):
    """imread, albumentations, and a float32 Normalize."""

    def __init__(
        self, files: Sequence[Path], transforms: list[Any], labels: Sequence[int] | None = None
    ) -> None:
        self.files, self.labels = files, labels or [0] * len(files)
        self.transform = A.Compose([*transforms, A.Normalize(), ToTensorV2()])

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        image = cv2.cvtColor(cv2.imread(str(self.files[row])), cv2.COLOR_BGR2RGB)
        return self.transform(image=image)["image"], self.labels[row]


class TorchvisionPhotos(Dataset):
    """Crop and flip on uint8 tensors, which is v2's fast path. Normalising is left to the device."""

    def __init__(self, files: Sequence[Path], size: int) -> None:
        from torchvision.io import decode_image
        from torchvision.transforms import v2

        self.files, self.decode = files, decode_image
        self.transform = v2.Compose([v2.RandomResizedCrop(size), v2.RandomHorizontalFlip()])

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        return self.transform(self.decode(str(self.files[row]), mode="RGB")), 0


def training_transforms(config: Config) -> list[Any]:
    """The config's own augmentations, in albumentations."""
    size = {"RandomResizedCrop": {"size": (config.train.image_size,) * 2}}
    with warnings.catch_warnings(action="ignore"):  # It would like ShiftScaleRotate to be written as Affine.
        return [getattr(A, t.name)(**size.get(t.name, {}) | t.args) for t in config.augment.transforms]


def centre_transforms(size: int) -> list[Any]:
    return [A.SmallestMaxSize(size), A.CenterCrop(size, size)]


def loader(dataset: Dataset, batch_size: int, workers: int = 1, *, shuffle: bool = True) -> DataLoader:
    cv2.setNumThreads(0)
    return DataLoader(dataset, batch_size, shuffle, num_workers=workers, persistent_workers=workers > 0)


def ffcv_loader(files: Sequence[Path], store: Path, size: int, batch_size: int) -> Iterable[Any]:
    """Crop and flip from raw pixels, FFCV's fastest storage."""
    from ffcv.fields import RGBImageField
    from ffcv.fields.decoders import RandomResizedCropRGBImageDecoder
    from ffcv.loader import Loader, OrderOption
    from ffcv.transforms import RandomHorizontalFlip, ToTensor
    from ffcv.writer import DatasetWriter

    images = [(cv2.cvtColor(cv2.imread(str(file)), cv2.COLOR_BGR2RGB),) for file in files]
    DatasetWriter(str(store), {"image": RGBImageField("raw")}, num_workers=1).from_indexed_dataset(images)
    steps = [RandomResizedCropRGBImageDecoder((size, size)), RandomHorizontalFlip(), ToTensor()]
    return Loader(
        str(store),
        batch_size,
        num_workers=1,
        order=OrderOption.RANDOM,
        pipelines={"image": steps},
        drop_last=False,
    )

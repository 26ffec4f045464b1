"""A finished model: one safetensors file, with its ModelSpec in the header, and any gallery."""

import errno
import json
import tempfile
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from foldwise.artifacts.models import needs_squash
from foldwise.artifacts.origin import LONGEST_HEADER, Origin
from foldwise.core.errors import InputError
from foldwise.core.files import atomic
from foldwise.modeling.backbone import Weights
from foldwise.modeling.gallery import Gallery
from foldwise.modeling.network import Network, network_for
from foldwise.modeling.spec import ModelSpec

_SPEC = "foldwise"
_GALLERY = ("gallery.embeddings", "gallery.classes")


def save_checkpoint(
    path: Path,
    weights: Weights,
    spec: ModelSpec,
    origin: Origin | None = None,
    gallery: Gallery | None = None,
) -> None:
    """With its `origin`, any copy of the file knows which rows it has seen."""
    header = spec.dumps()
    if origin and len(text := origin.dumps()) < LONGEST_HEADER / 2:
        header = json.dumps(json.loads(header) | {"origin": json.loads(text)})
    if gallery:
        tensors = map(torch.from_numpy, (gallery.embeddings, gallery.classes))
        weights = weights | dict(zip(_GALLERY, tensors, strict=True))
    with atomic(path) as temporary:
        try:
            save_file({key: value.contiguous() for key, value in weights.items()}, temporary, {_SPEC: header})
        except SafetensorError as error:
            raise OSError(errno.ENOSPC if "os error" in str(error) else errno.EIO, str(error)) from error


def read_checkpoint(path: Path) -> tuple[Weights, ModelSpec]:
    try:
        with safe_open(path, "pt") as file:
            spec = ModelSpec.loads((file.metadata() or {})[_SPEC], path)
            return {key: file.get_tensor(key) for key in file.keys() if key not in _GALLERY}, spec  # noqa: SIM118
    except (SafetensorError, KeyError, FileNotFoundError) as error:
        raise InputError(
            f"{path} is missing, damaged, or not a foldwise checkpoint.",
            f"Restore it, or delete {path.parent} so that it is trained again.",
        ) from error


def read_gallery(path: Path) -> Gallery:
    with safe_open(path, "np") as file:
        return Gallery(*map(file.get_tensor, _GALLERY))


def load_network(path: Path) -> tuple[Network, ModelSpec]:
    """The trained network, on the CPU. It needs neither the internet nor the device that trained it."""
    weights, spec = read_checkpoint(path)
    if needs_squash(path):
        spec = spec.model_copy(update={"resize": "squash"})
    with tempfile.TemporaryDirectory() as folder:
        name = spec.model.name
        if spec.source is not None:
            Path(folder, "model.py").write_text(spec.source, encoding="utf-8")
            name = f"{Path(folder, 'model.py')}:{name.rpartition(':')[2]}"
        model = spec.model.model_copy(update={"name": name, "pretrained": False})
        network = network_for(spec.model_copy(update={"model": model}))
    network.load_state_dict(weights)
    return network.eval(), spec

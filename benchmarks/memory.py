"""Peak private memory of a whole run, from packing to the last validation batch."""

import csv
from functools import partial
from itertools import cycle
from pathlib import Path

from benchmarks import children
from benchmarks.harness import Bench, Result, Skip
from foldwise import train
from foldwise.config import Config, load_config
from foldwise.core import console
from foldwise.core.errors import InputError
from foldwise.core.records import key_of
from foldwise.device.plan import choose, environment

_CORES = 8


def eight_cores(bench: Bench) -> list[Result]:
    """On XLA's CPU devices, whose memory is the host's too. Tiny models keep that part small."""
    vit = {"depth": 1, "img_size": 32 if bench.quick else 128}
    return [*_beside_eight(bench, "test_resnet", {}), *_beside_eight(bench, "test_vit", vit)]


def _beside_eight(bench: Bench, model: str, arguments: dict[str, int]) -> list[Result]:
    device = f"device={{kind: xla-cpu, cores: {_CORES}}}"
    config = _config(bench, 40 if bench.quick else 320, device, f"model={{name: {model}, args: {arguments}}}")
    try:
        one_core = environment(choose(config.device).one_core(), sharing=_CORES)
    except InputError as error:
        raise Skip(error.problem.rstrip(".")) from error
    ours = _peak(config)
    ranks = [partial(_one_of_eight, config, rank) for rank in range(2 if bench.quick else _CORES)]
    theirs = children.run(ranks, one_core, watch_memory=True).peak_bytes
    beside = "8 processes that each hold the model and a loader"
    return [
        Result(
            f"peak private host memory, 8 cores, {model}",
            beside,
            ours / theirs,
            at_most=0.25,
            detail=_both(ours, theirs),
        )
    ]


def growth(bench: Bench) -> list[Result]:
    count = 40 if bench.quick else 400
    few, many = (_peak(_config(bench, images, "device.kind=cpu")) for images in (count, 10 * count))
    what, detail = (
        "private host memory, 10 times the images",
        f"{_both(many, few)}, for {10 * count:,} and {count}",
    )
    return [Result(what, "itself", many / few, at_most=1.1, detail=detail)]


def _one_of_eight(config: Config, rank: int) -> None:
    """A process of the usual TPU notebook, less its all-reduce, which XLA's CPU devices cannot do."""
    import timm
    import torch
    import torch_xla

    from benchmarks import notebook

    files = sorted(Path(str(config.task.root), "images").iterdir())[rank::_CORES]
    photos = notebook.Photos(files, notebook.training_transforms(config))
    device = torch_xla.device()
    model = timm.create_model(config.model.name, num_classes=3, **config.model.args).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    for images, labels in notebook.loader(photos, config.train.batch_size // _CORES):
        optimizer.zero_grad()
        with torch.autocast("xla", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
        torch_xla.sync(wait=True)


def _config(bench: Bench, count: int, *overrides: str) -> Config:
    """A competition of `count` links to the bean photos."""
    if not Path("/proc/self/smaps_rollup").exists():
        raise Skip("needs Linux's /proc/PID/smaps_rollup")
    photos = sorted(bench.need("beans/train_images").iterdir())
    root = bench.scratch / f"memory-{key_of(count, overrides)}"
    (root / "images").mkdir(parents=True)
    rows = [(f"{number}.jpg", number % 3) for number in range(count)]
    for (name, _), photo in zip(rows, cycle(photos), strict=False):
        (root / "images" / name).symlink_to(photo)
    with (root / "train.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("id", "label"), *rows])
    tree = {
        "task": {
            "root": str(root),
            "train_images": "images",
            "id": "id",
            "target": "label",
            "kind": "multiclass",
        },
        "model": {"name": "test_resnet", "pretrained": False},
        "train": {"epochs": 1, "batch_size": 64, "image_size": 32 if bench.quick else 128},
        "paths": {"data": str(root / "work")},
    }
    return load_config(tree, overrides)


def _peak(config: Config) -> int:
    return children.run([partial(train, config, fold=0)], watch_memory=True).peak_bytes


def _both(first: int, second: int) -> str:
    return f"{console.size(first)} and {console.size(second)}"

"""The audit on the beans, with wrong labels and copies planted in them."""

import shutil
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import foldwise
from benchmarks.harness import Bench, Result, Skip
from foldwise.audit.labels import find_suspects
from foldwise.audit.ridge import kernel_features, standardised
from foldwise.commands.audit import _embedded
from foldwise.config import Config, load_config
from foldwise.session import Session
from foldwise.targets import target_for
from foldwise.targets.matrix import Labels

_CHANGED = 42
_SEEDS = range(1000, 1020)
"""The audit was developed on seeds under 1000."""
_COPIES_OF_EACH = 12

Edit = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def _crop(image: np.ndarray, random: np.random.Generator, least: float, most: float) -> np.ndarray:
    """It keeps a share of each side from `least` to `most`, and is enlarged again."""
    size = np.array(image.shape[:2])
    kept = (size * random.uniform(least, most, 2)).astype(int)
    (top, left), (height, width) = random.integers(size - kept + 1), kept
    return cv2.resize(image[top : top + height, left : left + width], tuple(size[::-1]))


def _rotation(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    height, width = image.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), random.uniform(5, 30), 1.0)
    return cv2.warpAffine(image, matrix, (width, height))


def _worn(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    small = cv2.resize(image, None, fx=0.4, fy=0.4, interpolation=cv2.INTER_AREA)
    brighter = cv2.convertScaleAbs(small, alpha=random.uniform(0.8, 1.2))
    return cv2.imdecode(cv2.imencode(".jpg", brighter, [cv2.IMWRITE_JPEG_QUALITY, 40])[1], cv2.IMREAD_COLOR)


_EDITS: dict[str, Edit] = {
    "flips": lambda image, random: np.flip(image, random.integers(2)),
    "quarter turns": lambda image, random: np.rot90(image, random.integers(1, 4)),
    "rotations": _rotation,
    "crops": lambda image, random: _crop(image, random, 0.7, 0.95),
    "flipped crops": lambda image, random: _crop(image, random, 0.7, 0.95)[:, ::-1],
    "deep crops": lambda image, random: _crop(image, random, 0.5, 0.7),
    "small poor JPEGs": _worn,
}


def measure(bench: Bench) -> list[Result]:
    return [wrong_labels(bench), *copies(bench)]


def wrong_labels(bench: Bench) -> Result:
    """The peer is a logistic regression on the same embeddings, over five folds."""
    with redirect_stdout(StringIO()), Session(config := _config(bench, bench.need("beans"))) as session:
        frozen, embeddings = _embedded(session)
    if not bench.quick and frozen.config.model.name != config.audit.model:
        raise Skip(f"cannot get {config.audit.model}")
    rows, target = session.competition.train, target_for(session.competition.task)
    true, features = (
        session.competition.labels[rows].argmax(axis=1),
        kernel_features(standardised(embeddings)),
    )
    probe, hits = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=1000)), []
    for seed in _SEEDS[: 1 if bench.quick else None]:
        random, given = np.random.default_rng(seed), true.copy()
        changed = random.choice(len(rows), _CHANGED, replace=False)
        given[changed] = (given[changed] + random.integers(1, 3, _CHANGED)) % 3
        labels = Labels.of(np.eye(3, dtype=np.float32)[given])
        ours = find_suspects(target, labels, features[rows], session.folds.groups, {}).table.index
        theirs = cross_val_predict(probe, embeddings[rows], given, method="predict_proba")[
            rows, given
        ].argsort()
        hits.append([np.isin(order[:_CHANGED], changed).sum() for order in (ours, theirs)])
    spans = (f"{each.mean():.1f} ({each.min()} to {each.max()})" for each in np.transpose(hits))
    what = f"audit: of {_CHANGED} changed labels of the beans, among its first {_CHANGED}"
    detail = f"{' and '.join(spans)}, over {len(hits)} seeds"
    return Result(
        what, "a frozen probe", float(np.mean(hits, axis=0)[0]), "labels", at_least=35, detail=detail
    )


def copies(bench: Bench) -> list[Result]:
    """The whole command. Any other pair counts as false, though the beans may hold copies of their own."""
    root = Path(
        shutil.copytree(bench.need("beans"), bench.scratch / "planted", copy_function=shutil.copyfile)
    )
    planted = _plant(root, np.random.default_rng(_SEEDS[0]))
    with redirect_stdout(StringIO()):
        listed = pd.read_csv(foldwise.audit(_config(bench, root))["copies"])
    pairs = set(map(frozenset, zip(listed["id"], listed["copy"], strict=True)))
    found = Counter(edit for pair, edit in planted.items() if pair in pairs)
    detail = f"of {_COPIES_OF_EACH} each: {', '.join(f'{edit} {found[edit]}' for edit in _EDITS)}"
    return [
        Result("audit: planted copies found", "all", 100 * found.total() / len(planted), "%", detail=detail),
        Result("the same: other pairs listed", "none", len(pairs - planted.keys()), "pairs"),
    ]


def _plant(root: Path, random: np.random.Generator) -> dict[frozenset[str], str]:
    """Add edited copies to the training table. Returns each pair of ids with its edit."""
    for folder in (root, root / "train_images"):
        folder.chmod(0o755)
    table, planted = pd.read_csv(root / "train.csv"), {}
    added = table.sample(_COPIES_OF_EACH * len(_EDITS), random_state=random)
    for name, edit in zip(added["image_id"], list(_EDITS) * _COPIES_OF_EACH, strict=True):
        image = _EDITS[edit](cv2.imread(str(root / "train_images" / name)), random)
        cv2.imwrite(str(root / "train_images" / f"copy-{name}"), np.ascontiguousarray(image))
        planted[frozenset({name, f"copy-{name}"})] = edit
    added["image_id"] = "copy-" + added["image_id"]
    pd.concat([table, added]).to_csv(root / "train.csv", index=False)
    return planted


def _config(bench: Bench, root: Path) -> Config:
    settings = [f"task.root={root}", "device.kind=cpu", f"paths.data={bench.scratch / 'audit'}"]
    if bench.quick:
        settings += ["model={name: test_resnet, pretrained: false}", "audit={model: null, image_size: 32}"]
    return load_config("beans", settings)

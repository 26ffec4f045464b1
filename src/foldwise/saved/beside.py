"""Another run's config, as a command needs it to blend that run, compare it or learn from it."""

from foldwise.artifacts.runs import RunFolder
from foldwise.config import Config
from foldwise.saved.config import config_of


def on_this_machine(run: RunFolder, ours: Config) -> Config:
    theirs = config_of(run)
    shards = theirs.shards.model_copy(update={"folder": ours.shards.folder})
    return theirs.model_copy(update={"paths": ours.paths, "device": ours.device, "shards": shards})


def on_our_data(theirs: Config, ours: Config) -> Config:
    """Its recipe and its way of reading an image, with our tables and folds."""
    skips = "skip" in (theirs.task.on_missing, ours.task.on_missing)
    hooks = ours.task.hooks.model_copy(update={"pixels": theirs.task.hooks.pixels})
    task = ours.task.model_copy(
        update={"images": theirs.task.images, "hooks": hooks, "on_missing": "skip" if skips else "error"}
    )
    return theirs.model_copy(update={"task": task, "folds": ours.folds})


def under_either_root(theirs: Config, ours: Config) -> list[Config]:
    roots = dict.fromkeys([ours.task.root, theirs.task.root])
    return [theirs.model_copy(update={"task": theirs.task.model_copy(update={"root": r})}) for r in roots]


def has_same_rows(one: Config, other: Config) -> bool:
    ours, theirs = ((c.task, c.paths, c.model.metadata, c.train.label_columns) for c in (one, other))
    return ours == theirs

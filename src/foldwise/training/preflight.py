"""Find a mistake in the model, loss, optimizer, transforms or device before any image is packed."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from foldwise.config.recipe import Recipe
from foldwise.core import console
from foldwise.core.errors import ModelError
from foldwise.core.files import require_space
from foldwise.data.augment import Pipeline
from foldwise.data.competition import Competition
from foldwise.device.plan import check_batch
from foldwise.modeling.network import Network, network_for
from foldwise.modeling.optimizers import build_optimizer, parameter_groups
from foldwise.runtime.context import WorkerContext
from foldwise.training.fold_data import trial_data
from foldwise.training.loggers import check_loggers
from foldwise.training.state import criterion_for
from foldwise.training.trial_step import prove_step
from foldwise.training.unused import remarks

_COPIES_WHILE_TRAINING = 3 * 4
"""Three states at the moment of a save, each with the weights, their average and two moments."""
_DRAWS = 4
"""Of each image, so that a transform with a low probability is likely to run."""


def preflight(
    context: WorkerContext,
    recipe: Recipe,
    competition: Competition,
    fits: int,
    disk: Path,
    images: Sequence[np.ndarray] = (),
) -> tuple[str, int]:
    """`images` are a few as they will be stored. Returns the device's precision and core count."""
    device, pipeline = context.device, Pipeline(recipe.augment, recipe.input)
    check_batch(recipe.train.batch_size, device.cores)
    context.heartbeat.beat("fetching the model", slow=True)
    check_loggers(recipe.train.loggers)
    pipeline.check()
    for seed, image in enumerate([*images] * _DRAWS):
        pipeline.augment(image, seed, recipe.input.blank(1)[0])
    data = trial_data(recipe, competition)
    network, criterion = prove_step(recipe, data, competition, device)
    for remark in remarks(recipe, data, network, criterion):
        console.warn(remark)
    size = sum(tensor.nbytes for tensor in network.state_dict().values())
    require_space(disk, size * (fits + _COPIES_WHILE_TRAINING), "the checkpoints")
    return device.precision, device.cores


def check_recipe(context: WorkerContext, recipe: Recipe, competition: Competition) -> ModelError | None:
    """`try_recipe` in a worker. It returns what stops the model from running, which spares the worker."""
    context.heartbeat.beat("fetching the model", slow=True)
    try:
        try_recipe(recipe, competition)
    except ModelError as error:
        return error
    return None


def try_recipe(recipe: Recipe, competition: Competition) -> Network:
    """Build all that training would, so that a mistake is raised now."""
    Pipeline(recipe.augment, recipe.input).check()
    data = trial_data(recipe, competition)
    network, criterion = network_for(data.spec), criterion_for(recipe.train, data)
    build_optimizer(parameter_groups(network, recipe.train, criterion.parameters()), recipe.train)
    return network

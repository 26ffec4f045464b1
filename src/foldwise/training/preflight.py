"""Find a mistake in the model, loss, optimizer or device before any image is packed."""

from pathlib import Path

from foldwise.config.recipe import Recipe
from foldwise.core.files import require_space
from foldwise.data.augment import Pipeline
from foldwise.data.competition import Competition
from foldwise.device.plan import check_batch
from foldwise.modeling.losses import Criterion
from foldwise.modeling.network import Network, network_for
from foldwise.modeling.optimizers import build_optimizer, parameter_groups
from foldwise.runtime.context import WorkerContext
from foldwise.training.fold_data import trial_data

_COPIES_WHILE_TRAINING = 3 * 4
"""Three states at the moment of a save, each with the weights, their average and two moments."""


def preflight(
    context: WorkerContext, recipe: Recipe, competition: Competition, fits: int, disk: Path
) -> tuple[str, int]:
    """Returns the precision and the core count that the device turned out to have."""
    device = context.device
    check_batch(recipe.train.batch_size, device.cores)
    context.heartbeat.beat("fetching the model", slow=True)
    size = sum(tensor.nbytes for tensor in try_recipe(recipe, competition).state_dict().values())
    require_space(disk, size * (fits + _COPIES_WHILE_TRAINING), "the checkpoints")
    return device.precision, device.cores


def try_recipe(recipe: Recipe, competition: Competition) -> Network:
    """Build all that training would, so that a mistake is raised now."""
    Pipeline(recipe.augment, recipe.input).check()
    spec = trial_data(recipe, competition).spec
    Criterion(recipe.train, spec.head.link, len(spec.head.names))
    build_optimizer(parameter_groups(network := network_for(spec), recipe.train), recipe.train)
    return network

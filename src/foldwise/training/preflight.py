"""Find a mistake in the model, loss, optimizer or device before any image is packed."""

from foldwise.config import Config
from foldwise.core.files import require_space
from foldwise.data.augment import check_augment
from foldwise.data.competition import Competition
from foldwise.data.shards import stored_size
from foldwise.device.plan import check_batch
from foldwise.modeling.losses import Criterion
from foldwise.modeling.network import build_network
from foldwise.modeling.optimizers import build_optimizer
from foldwise.runtime.context import WorkerContext
from foldwise.training.fold_data import plan_lesson

_COPIES_WHILE_TRAINING = 3 * 4
"""Three states at the moment of a save, each with the weights, their average and two moments."""


def preflight(context: WorkerContext, config: Config, competition: Competition, fits: int) -> tuple[str, int]:
    """Returns the precision and the core count that the device turned out to have."""
    device = context.device
    check_batch(config.train.batch_size, device.cores)
    check_augment(config)
    context.heartbeat.beat("fetching the model", slow=True)
    rows = competition.train
    spec = plan_lesson(config, competition, stored_size(config), rows, rows[:0], competition.labels).spec
    Criterion(config.train, spec.head.link)
    network = build_network(config.model, spec.image_size, len(spec.head.names), spec.metadata.width)
    build_optimizer(network, config.train)
    size = sum(tensor.nbytes for tensor in network.state_dict().values())
    require_space(config.paths.data, size * (fits + _COPIES_WHILE_TRAINING), "the checkpoints")
    return device.precision, device.cores

"""What each kind of task means. A new kind is one more file here, with a Target. Nothing imports torch."""

from functools import cache

from foldwise.artifacts.task import Task
from foldwise.core import plugins
from foldwise.metrics.metric import Metric
from foldwise.targets.base import Target


@cache
def kinds() -> dict[str, type[Target]]:
    return {kind.name: kind for kind in plugins.implementations(Target, __name__)}


def target_for(task: Task) -> Target:
    return kinds()[task.kind](task)


def metric_for(task: Task) -> Metric:
    return target_for(task).metric

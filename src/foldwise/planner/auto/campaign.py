"""One command of `auto`, from its config to its last blend."""

from pathlib import Path
from typing import Any, NamedTuple

from foldwise.artifacts.blends import BlendRecord
from foldwise.blending.combine import stackers_in
from foldwise.blending.stacking.columns import obstacle, usable_columns
from foldwise.config import Config
from foldwise.config.recipe import dotted
from foldwise.core import console
from foldwise.core.errors import OutOfTime, some
from foldwise.core.files import locked
from foldwise.core.records import key_of
from foldwise.planner.auto.backbones import candidates, out_of_reach
from foldwise.planner.auto.clock import Clock, Overrun
from foldwise.planner.auto.costs import Forecaster
from foldwise.planner.auto.facts import Machine, Stated
from foldwise.planner.auto.loop import Planner
from foldwise.planner.auto.plan import Plan
from foldwise.planner.auto.prospects import Situation
from foldwise.planner.auto.stages import RealStages
from foldwise.planner.auto.submissions import write_constant
from foldwise.planner.auto.survey import Survey, in_words
from foldwise.session import Session

_SHAPES_NO_RESULT: dict[str, Any] = {
    **dict.fromkeys(("device", "loader", "paths", "kaggle", "ensemble", "sweep"), True),
    "task": {"root", "competition"},
    "shards": {"folder", "storage"},
    "train": {"hours", "checkpoint_minutes", "resume_from", "loggers"},
}
_STACKING_SHARE = 0.05


class Outcome(NamedTuple):
    session: Session
    record: BlendRecord | None
    """None while the submission is a constant answer."""
    constant_score: float | None
    configs: list[Path]
    """In the order in which to run them. The blend is the last."""


def run_auto(config: Config, budget: float, started: float, clock: Clock) -> Outcome:
    """`budget` is in seconds from `started`."""
    end = started + budget - min(1.5 + budget / 100, 60, budget / 5)  # For the workers' end and the output.
    with Session(config) as root, locked(folder := root.paths.auto(config.name), wait=False):
        machine, stated, path = Machine.of(config), Stated.of(config), folder / "plan.json"
        try:
            with clock.limit(end):
                session, plan = _open(root, path, machine, budget, clock)
                backbones = candidates(config.model, stated, plan.data, machine)
                absent = out_of_reach(backbones)
        except Overrun:
            problem = "The time ran out while the data was read. What is done is kept."
            raise OutOfTime(problem, "Run it again, or give it more hours.") from None
        console.say(in_words(plan.data))
        for backbone in (backbone for backbone in backbones if backbone.label in absent):
            console.say(f"Skipping {backbone.name}: it cannot be downloaded ({absent[backbone.label]}).")
        skipped = frozenset((label, frozen) for label in absent for frozen in (True, False))
        by_label = {backbone.label: backbone for backbone in backbones}
        start = Situation(plan.data, machine, by_label, budget, budget, stated, skipped=skipped)
        stages = RealStages(session, folder, plan.data, _stacking(session, start))
        stacks = bool(stages.blending or stackers_in(config.ensemble))
        (planner := Planner(plan, path, start, stages, clock, end, stacks)).run()
        record = stages.submitted()
        names = [trial.name for trial in planner.plan.trials if trial.done] + [config.name] * bool(record)
        configs = [path for path in map(stages.path_of, names) if path.is_file()]
        return Outcome(session, record, None if record else stages.constant_score, configs)


def _open(root: Session, path: Path, machine: Machine, budget: float, clock: Clock) -> tuple[Session, Plan]:
    """The stored plan if it is for this config and these labels, or else a new one."""
    config, stored = root.config, Plan.find(path)
    stated = key_of(
        dict(dotted(config.model_dump(mode="json", exclude_unset=True, exclude=_SHAPES_NO_RESULT)))
    )
    if stored and stored.stated == stated:
        (survey := Survey(config, root)).choose(stored.settings)
        if _labels_key(survey.session) == stored.labels:
            write_constant(survey.session)
            console.say(f"Going on with the plan in {path.parent}.")
            return survey.session, _as_on_disk(stored, root)
    if stored:
        console.say("The config or the labels have changed, so this is a new plan. The old one's runs stay.")
    (survey := Survey(config, root)).read_tables()
    write_constant(survey.session)
    data = survey.look(machine, budget, clock)
    plan = Plan(stated=stated, labels=_labels_key(survey.session), settings=survey.settings, data=data)
    plan.save(path)
    return survey.session, plan


def _labels_key(session: Session) -> str:
    competition = session.competition
    rows = slice(len(competition.ids) - len(competition.test))
    return key_of(competition.task, competition.ids[rows], competition.labels.take(rows))


def _as_on_disk(plan: Plan, session: Session) -> Plan:
    """Less the folds that have been deleted since."""
    for trial in plan.trials:
        folds = {result.fit.fold for result in session.paths.run(trial.name).results()} - {None}
        plan = plan.with_trial(trial.model_copy(update={"done": min(trial.done, len(folds))}))
    return plan


def _stacking(session: Session, now: Situation) -> dict[str, Any]:
    """A stacker takes the plain blend's place only where it is better beyond noise, so trying is safe."""
    if (
        now.stated.has("ensemble.stack")
        or now.stated.has("ensemble.columns")
        or obstacle(session.competition.task)
    ):
        return {}
    if not (columns := usable_columns(session.competition, session.truth, session.config.task.group)):
        return {}
    if Forecaster().blending(now.data, 3, now.folds, stacked=True) > _STACKING_SHARE * now.budget + 5:
        console.say(f"There is no time to stack on {some(columns)}.")
        return {}
    console.say(f"The blend will try to stack on {some(columns)}: both tables have them.")
    return {"ensemble.stack": True, "ensemble.columns": columns}

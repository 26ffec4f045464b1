"""`auto` on a made-up machine, whose clock moves only by the work that it is given."""

from contextlib import contextmanager
from dataclasses import dataclass, field

from foldwise.config.training import ModelConfig
from foldwise.core.errors import FoldwiseError, OutOfTime
from foldwise.planner.auto.backbones import candidates
from foldwise.planner.auto.clock import Clock, Overrun
from foldwise.planner.auto.costs import Forecaster, Timing
from foldwise.planner.auto.facts import DataProfile, Machine, Stated
from foldwise.planner.auto.loop import Planner, Standings
from foldwise.planner.auto.plan import Plan
from foldwise.planner.auto.prospects import Situation

CPU, GPU, TPU = Machine(), Machine("cuda", cpus=4), Machine("tpu", cores=8, cpus=96)
SECONDS_A_GMAC = {"cpu": 0.02, "cuda": 4e-4, "tpu": 1e-5}


def profile(rows, side, **fields):
    sizes = {"height": side, "width": side, "shorter_side": side, "read_seconds": 1e-4 + 4e-9 * side**2}
    return DataProfile(**{"rows": rows, "test_rows": rows // 4, "folds": 5, "outputs": 3} | sizes | fields)


LEAVES = profile(836, 500)
MASKS = profile(
    1600, 101, outputs=1, has_masks=True, has_classes=False, is_photo=False, empty_share=0.4, thickness=0.45
)
VOLUMES = profile(1200, 48, outputs=1, items=24, is_volume=True, is_photo=False)


def situation(data=LEAVES, machine=CPU, seconds=1200, stated=None, model=None, **fields):
    stated = stated or Stated()
    backbones = {each.label: each for each in candidates(model or ModelConfig(), stated, data, machine)}
    return Situation(data, machine, backbones, seconds, seconds, stated, **fields)


class StillClock(Clock):
    """It stands still until it is told to move, and sets workers no limit."""

    time, hard_limit = 0.0, None

    def now(self):
        return self.time

    @contextmanager
    def limit(self, until, grace=0.0):
        self.until, self.hard_limit = until, until + grace
        yield None


class Killed(BaseException):
    pass


@dataclass
class World:
    """Stages that only take time. Training takes `slowness` times what its timing would suggest."""

    start: Situation
    slowness: float = 1.0
    merit: object = lambda choice: 0.8
    hangs: object = lambda stage, choice: False
    broken: tuple = ()
    killed_at: float = float("inf")
    clock: StillClock = field(default_factory=StillClock)
    log: list = field(default_factory=list)
    """(time, stage, what)"""

    def play(self, path, plan=None):
        plan = plan or Plan(stated="", labels="", settings={}, data=self.start.data)
        self.planner = Planner(plan, path, self.start, self, self.clock, self.start.budget)
        self.planner.run()
        return self.planner.plan

    def did(self, stage):
        return [what for _, name, what in self.log if name == stage]

    def stop_at(self, deadline):
        pass

    def abort(self):
        self.log.append((self.clock.time, "abort", None))

    def name_for(self, choice, taken):
        return f"run{len(taken)}"

    def measure(self, now, choice):
        self._spend(4, "measure", choice)
        if choice.backbone in self.broken:
            raise FoldwiseError(f"{choice.backbone} is broken.")
        return self._timing(choice)

    def safe_flips(self, step):
        self._spend(self.start.budget / 50, "flips", None)
        return ("HorizontalFlip",)

    def pack(self, trial):
        self._spend(self.planner.now().packing(trial.choice), "pack", trial.choice)

    def train(self, trial, folds):
        now, choice = self.planner.now(), trial.choice
        cost = Forecaster([self._timing(choice)]).cost(
            now.recipes, now.backbones[choice.backbone], choice.frozen, now.input(choice)
        )
        seconds = self.slowness * now.seconds(choice, folds, trial.done, cost) - trial.spent
        self._spend(max(seconds, 1), "train", choice, (trial.name, folds))

    def blend(self, trials):
        folds = min(trial.done for trial in trials)
        seconds = Forecaster().blending(self.start.data, len(trials), folds)
        self._spend(1.2 * seconds, "blend", None, [(trial.name, trial.done) for trial in trials])
        return Standings({trial.name: self.merit(trial.choice) for trial in trials}, 0.3, 0.02)

    def _timing(self, choice):
        seen, kind = self.start.input(choice), self.start.machine.kind
        rate, compiling = SECONDS_A_GMAC[kind], 60.0 * (kind == "tpu")
        return Timing(
            choice.family, seen.height * seen.width, rate, 3 * rate * (not choice.frozen), 0.5, compiling
        )

    def _spend(self, seconds, stage, choice, what=None):
        clock = self.clock
        if clock.time + seconds > self.killed_at:
            raise Killed
        if self.hangs(stage, choice):
            clock.time = clock.hard_limit
            raise Overrun
        if clock.time + seconds > clock.until:
            clock.time = max(clock.until, clock.time)
            raise OutOfTime("Stopped before the time limit.")
        clock.time += seconds
        self.log.append((clock.time, stage, what or choice))

"""Whole commands on a made-up machine and clock."""

from pathlib import Path

import pytest
from simulated import CPU, GPU, LEAVES, MASKS, TPU, VOLUMES, Killed, World, profile, situation

from foldwise.core.errors import FoldwiseError, OutOfTime
from foldwise.planner.auto.plan import Plan

HOUR = 3600


@pytest.fixture
def path(tmp_path):
    return tmp_path / "plan.json"


@pytest.mark.parametrize(
    ("data", "machine", "seconds", "slowness"),
    [
        (LEAVES, CPU, 120, 1),
        (LEAVES, CPU, 1200, 1),
        (LEAVES, CPU, 1200, 3),
        (profile(200, 64), CPU, 300, 0.4),
        (MASKS, CPU, 1800, 1),
        (MASKS, CPU, 1800, 3),
        (VOLUMES, CPU, 1800, 1.5),
        (profile(100_000, 32), CPU, HOUR, 1),
        (profile(100_000, 600, folds=3), GPU, 9 * HOUR, 1.5),
        (profile(15, 6000, outputs=1, has_masks=True), GPU, 2 * HOUR, 1),
    ],
)
def test_it_submits_early_uses_the_time_and_ends_inside_it(path, data, machine, seconds, slowness):
    world = World(situation(data, machine, seconds), slowness)
    world.play(path)
    blends = [time for time, stage, _ in world.log if stage == "blend"]

    assert blends[0] < 0.4 * seconds
    assert 0.45 * seconds < blends[-1] <= world.clock.time <= seconds
    assert Plan.load(path) == world.planner.plan


@pytest.mark.parametrize("seconds", [900, 1200, 1500])
def test_the_last_minutes_are_not_spent_on_a_hopeless_run(path, seconds):
    assert min(trial.choice.size for trial in World(situation(seconds=seconds)).play(path).trials) >= 96


def test_the_first_run_corrects_the_forecast_for_the_next(path):
    def work(slowness):
        plan = World(situation(MASKS, CPU, 1800), slowness).play(path)
        main = plan.trials[1]
        assert main.done
        return main.choice.size**2 * main.choice.epochs

    assert work(2) < 0.7 * work(1)


def test_a_step_that_hangs_is_cut_off_and_the_rest_goes_on(path, capsys):
    world = World(situation(), hangs=lambda stage, choice: stage == "train" and choice.size > 224)
    plan = world.play(path)

    assert 1 <= len(world.did("abort")) <= 4
    assert "overran" in capsys.readouterr().out
    assert world.clock.time <= 1200
    assert world.did("blend")[-1] == [(trial.name, 5) for trial in plan.trials if trial.done]
    assert len(world.did("blend")[-1]) >= 3


def test_a_download_that_hangs_costs_only_that_backbone(path, capsys):
    world = World(situation(), hangs=lambda stage, c: stage == "measure" and c.backbone == "convnext-tiny")
    used = {trial.choice.backbone for trial in world.play(path).trials if trial.done}

    assert used == {"resnet18", "dinov2-small"}
    assert "Skipping convnext-tiny" in capsys.readouterr().out


def test_with_no_backbone_left_it_trains_from_scratch(path):
    plan = World(situation(), broken=("resnet18", "convnext-tiny", "dinov2-small")).play(path)
    assert {trial.settings["model.pretrained"] for trial in plan.trials} == {False}
    assert plan.trials[-1].done


def test_if_every_model_fails_that_is_the_error(path):
    with pytest.raises(FoldwiseError, match="resnet10 is broken"):
        World(start := situation(), broken=tuple(start.backbones)).play(path)


def test_a_signal_ends_the_command_and_not_just_the_step(path):
    class Signalled(World):
        def train(self, trial, folds):
            raise OutOfTime("Stopped as asked.")

    with pytest.raises(OutOfTime, match="as asked"):
        Signalled(situation()).play(path)


def test_after_a_kill_it_finishes_the_run_that_it_had_begun(path):
    first = World(situation(VOLUMES, CPU, 1800), killed_at=900)
    with pytest.raises(Killed):
        first.play(path)
    begun = (stored := Plan.load(path)).trials[-1]
    assert 0 < begun.done < begun.wanted

    second = World(situation(VOLUMES, CPU, 1800))
    second.play(path, stored)
    assert second.did("train")[0] == (begun.name, begun.done + 1)
    assert (begun.name, begun.wanted) in second.did("train")
    assert not set(first.did("train")) & set(second.did("train"))
    assert not second.did("flips")


def test_more_hours_add_to_the_runs_that_there_are(path):
    short = World(situation(seconds=600)).play(path)
    world = World(situation(seconds=HOUR))
    longer = world.play(path, short)

    assert [t.choice for t in longer.trials[: len(short.trials)]] == [t.choice for t in short.trials]
    assert not {name for name, _ in world.did("train")} & {trial.name for trial in short.trials}
    assert {name for name, _ in world.did("blend")[-1]} > {trial.name for trial in short.trials}
    assert max(t.choice.size for t in longer.trials) > max(t.choice.size for t in short.trials)


def test_a_tpu_gets_large_models_and_a_cpu_small_ones(path):
    def trained(machine):
        plan = World(start := situation(profile(5000, 256, folds=3), machine, 2 * HOUR)).play(path)
        return [start.backbones[t.choice.backbone].gmacs for t in plan.trials if not t.choice.frozen]

    assert trained(TPU)[0] > 15
    assert max(trained(CPU)) < 7


def test_every_run_is_blended_however_poor_and_announced_with_a_reason(path, capsys):
    world = World(situation(), merit=lambda choice: 0.4 if choice.backbone == "resnet18" else 0.9)
    plan, said = world.play(path), capsys.readouterr().out

    assert plan.trials[0].beaten_by
    assert world.did("blend")[-1] == [(trial.name, 5) for trial in plan.trials]
    for trial in plan.trials:
        assert f"] {trial.name}: " in said
        assert len(trial.reason) > 20
        assert trial.reason in said


def test_the_screening_overrules_the_rules_of_thumb_only_beyond_noise(path):
    def main(lead):
        world = World(
            situation(seconds=3000), merit=lambda choice: 0.8 + lead * (choice.backbone == "resnet18")
        )
        return world.play(path).trials[3].choice.backbone

    assert (main(0.01), main(0.1)) == ("dinov2-small", "resnet18")


def test_features_without_skill_send_the_time_to_fine_tuning(path):
    plan = World(situation(), merit=lambda choice: 0.3 if choice.frozen else 0.9).play(path)
    assert not plan.trials[3].choice.frozen


def test_a_stored_plan_goes_on(path):
    stored = Plan.load(Path(__file__).parents[2] / "formats/format2/auto/plan.json")
    plan = World(situation(stored.data, seconds=600)).play(path, stored)
    assert [trial.settings for trial in plan.trials[:2]] == [trial.settings for trial in stored.trials]
    assert len(plan.trials) > 2

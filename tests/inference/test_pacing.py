from hypothesis import given
from hypothesis import strategies as st

from foldwise.data.batch import Crop
from foldwise.inference.pacing import Effort, Timing, affordable, losses
from foldwise.inference.tta import Views

WINDOWS = (Crop(), Crop(0.8))
PLAN = {
    "strong": Effort(5, Views(WINDOWS, (0, 1, 2, 3))),
    "fair": Effort(5, Views(WINDOWS[:1], (0, 1))),
    "weak": Effort(2, Views(WINDOWS, (0,))),
}
TIMING = Timing({"strong": 1.0, "fair": 3.0, "weak": 0.5}, other=0.5)


@given(st.floats(0, 100))
def test_views_go_first_then_the_weakest_members_then_models(seconds):
    plan = affordable(PLAN, TIMING, 1, seconds)
    assert TIMING.of(plan) <= max(seconds, 1.5)
    assert list(plan) == list(PLAN)[: len(plan)]
    if len(plan) < len(PLAN):
        assert seconds < 21.5  # What one view through every model costs.
        assert all(effort.views == (WINDOWS[:1], (0,)) for effort in plan.values())
    if plan["strong"].models < 5:
        assert seconds < 5.5
    assert bool(losses(PLAN, plan)) == (seconds < TIMING.of(PLAN))

import habits
import pytest
import torch

from foldwise.device.host_state import HostState, outside_calls


def change_by(name):
    layer = habits.make(name)
    before = HostState([layer])
    with outside_calls() as calls:
        layer.factor(torch.ones(4))
    return before.first_change(HostState([layer])) or next(iter(calls), None)


@pytest.mark.parametrize(
    ("name", "blamed"),
    [
        ("Sound", None),
        ("attribute", "Late.calls"),
        ("global", "CALLS"),
        ("class", "Late.shared"),
        ("closure", "seen"),
        ("itertools", "Late.count"),
        ("generator", "Late.cycle"),
        ("host tensor", "Late.host"),
        ("random", "Python's random generator"),
        ("numpy", "NumPy's random generator"),
        ("torch", "torch's random generator on the host"),
        ("own generator", "Late.own"),
        ("entropy", "urandom"),
        ("clock", "time"),
    ],
)
def test_one_call_shows_a_habit_that_would_matter_only_later(name, blamed):
    assert change_by(name) == blamed

"""A blend's result in words, for the terminal and the report."""

from foldwise.artifacts.blends import BlendRecord, Gain, Interval
from foldwise.core import console
from foldwise.targets import target_for


def number(value: float | None) -> str:
    return "undefined" if value is None or value != value else f"{value:.4f}"


def span(interval: Interval | None, sign: str = "") -> str:
    return "unknown" if interval is None else f"{interval[0]:{sign}.4f} to {interval[1]:{sign}.4f}"


def verdict(gain: Gain) -> str:
    if gain.interval is None or gain.interval[0] <= 0 <= gain.interval[1]:
        return "within noise"
    return "more than noise" if gain.interval[0] > 0 else "a loss: that member is better alone"


def gain_sentence(record: BlendRecord, gain: Gain) -> str:
    drawn = f"{record.groups:,} {'groups' if record.groups < record.rows else 'rows'}"
    return (
        f"Gain over the best member, {gain.over}: {gain.value:+.4f} "
        f"(95% interval {span(gain.interval, '+')}, paired bootstrap over {drawn}), {verdict(gain)}."
    )


def say_blend(record: BlendRecord) -> None:
    metric = record.task.metric.name.rpartition(":")[2]
    if len(record.members) > 1:
        console.say(f"Blend of {len(record.members)} members ({record.method}):")
        rows = [(member.name, number(member.score), f"{member.weight:.3f}") for member in record.members]
        console.table(("member", metric, "weight"), rows)
    if record.thresholds:
        console.say(target_for(record.task).describe_thresholds(record.thresholds))
    score = f"{number(record.score)} (95% interval {span(record.interval)})"
    if len(record.members) > 1 or record.thresholds:
        score = f"{score} nested, {number(record.in_sample_score)} in sample"
    console.say("; ".join([f"Cross-validation {metric}: {score}", *record.caveats]) + ".")
    if record.gain:
        console.say(gain_sentence(record, record.gain))

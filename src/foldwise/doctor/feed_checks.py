"""Whether the loader can keep the cores busy, and what holds it back."""

from foldwise.core import host
from foldwise.doctor.finding import Finding
from foldwise.doctor.measurements import FeedSpeed

_ENOUGH = 0.8
"""Of the cores' appetite. Both rates come from a second or two, so a small gap may be noise."""
_COSTLY_SHARE = 0.5


def check_feed(feed: FeedSpeed, appetite: float | None, storage: str) -> Finding:
    """`appetite` is the images a second that the cores can take, where it could be measured."""
    supply = (
        f"The loader gives {feed.images_per_second:,.0f} images/s with {feed.workers} "
        f"worker{'s' * (feed.workers != 1)} ({feed.images_per_core_second:,.0f} a CPU core-second)"
    )
    if appetite is None:
        return Finding("feed", "ok", f"{supply}. No step was timed to compare it with.")
    message = f"{supply}, and the device takes {appetite:,.0f}"
    if (share := feed.images_per_second / appetite) >= _ENOUGH:
        return Finding("feed", "ok", f"{message}.")
    ways = {
        f"Raise loader.workers: there are {host.usable_cpus()} CPUs.": feed.workers < host.usable_cpus() - 1,
        f"Remove or thin out {', '.join(feed.host_transforms)} in augment.transforms.": feed.host_transforms,
        "Set shards.storage=raw, if there is room.": storage != "raw",
        "A lower train.image_size or shards.size makes each image cheaper.": True,
    }
    remedy = " ".join(way for way, applies in ways.items() if applies)
    return Finding("feed", "warn", f"{message}: it would wait {1 - share:.0%} of the time.", remedy)


def check_transforms(feed: FeedSpeed) -> Finding:
    if not (costs := feed.host_transforms):
        return Finding("transforms", "ok", "Every transform is on the fast path.")
    dearest = sorted(costs, key=costs.__getitem__, reverse=True)
    share = min(sum(costs.values()) * feed.images_per_core_second, 1.0)
    each = ", ".join(f"{name} {1000 * costs[name]:.2f} ms" for name in dearest)
    message = f"Off the fast path, an image costs: {each}. That is {share:.0%} of the loader's work."
    if share < _COSTLY_SHARE:
        return Finding("transforms", "ok", message)
    return Finding(
        "transforms",
        "warn",
        message,
        f"If the feed falls behind, lower the p of {dearest[0]}, move it after the crop, or remove it.",
    )

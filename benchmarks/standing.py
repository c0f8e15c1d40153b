"""What follows from the raw results. A ratio is a rival's time over ours, so higher is better."""

from statistics import geometric_mean
from typing import NamedTuple

import limits
from peers import OURS, PEERS, RIVALS, UNKNOWN_SIZES
from workloads import DECODING, GROUPS, LOOPS, MINILM, RESNET18, TINY, WORKLOADS

# Linux counts resident pages in batches, and the allocators round up.
MEMORY_NOISE = 1e6


def quotient(numerator, denominator):
    return None if numerator is None or denominator is None else numerator / denominator


class Standing:
    """One workload in one race. A figure is None if something that it needs is missing."""

    def __init__(self, results, name, section="speed"):
        self.results, self.name, self.workload = results, name, WORKLOADS[name]
        self.entries = results.get(section, {}).get(name, {})
        self.ours = self.seconds(OURS)
        self.fastest = min(filter(self.seconds, RIVALS), key=self.seconds, default=None)
        self.ratio = quotient(self.seconds(self.fastest), self.ours)
        self.unknown_over_static = quotient(self.seconds(UNKNOWN_SIZES), self.ours)

    def seconds(self, peer):
        return self.entries.get(peer, {}).get("seconds")

    def cold(self, peer, field):
        return self.results.get("cold", {}).get(self.name, {}).get(peer, {}).get(field)

    def first_call_over(self, peer):
        return quotient(self.cold(OURS, "first_call"), self.cold(peer, "first_call"))

    def excess_memory(self, field):
        ours, theirs = self.cold(OURS, field), self.cold("jax", field)
        return None if ours is None or theirs is None else ours - theirs

    def share_of_limit(self):
        """How near we come to the limit that binds, and its name."""
        if self.ours is None or "limits" not in self.results:
            return None, ""
        if bandwidth := self.entries[OURS].get("bandwidth"):
            return self.workload.traffic / bandwidth / self.ours, "bandwidth"
        footprint = self.entries[OURS]["bytes"]
        seconds, limit = limits.least_seconds(self.results["limits"], self.workload, footprint)
        return seconds / self.ours, limit


def standings(results, workloads, section="speed"):
    return [Standing(results, workload.name, section) for workload in workloads]


class Verdict(NamedTuple):
    measure: str
    goal: str
    measured: str
    is_reached: bool


def _judge(measure, goal, figures, describe, is_good):
    """`figures` has a value or None by name. A goal is not reached while any is missing."""
    known = {name: value for name, value in figures.items() if value is not None}
    if not known:
        return Verdict(measure, goal, "not measured", False)
    missing = len(figures) - len(known)
    text = describe(known) + (f"; {missing} of {len(figures)} not measured" if missing else "")
    return Verdict(measure, goal, text, is_good(known.values()) and not missing)


def _mean(measure, goal, figures, is_good):
    return _judge(
        measure,
        goal,
        figures,
        lambda known: f"{geometric_mean(known.values()):.2f}x",
        lambda values: is_good(geometric_mean(values)),
    )


def _each(measure, bound, figures, worst=min, form="{:.2f}x"):
    """Every figure is to be at least `bound`, or at most if the `worst` is the `max`."""

    def is_good(value):
        return worst(value, bound) == bound

    def describe(known):
        name = worst(known, key=known.get)
        if len(figures) == 1:
            return form.format(known[name])
        good = sum(map(is_good, known.values()))
        return f"{good} of {len(known)} do; the worst is {form.format(known[name])} ({name})"

    goal = f"{'at least' if worst is min else 'at most'} {form.format(bound)}"
    return _judge(measure, goal, figures, describe, lambda values: all(map(is_good, values)))


def verdicts(results, blas_races):
    """`blas_races` has the standings of the large products, by setting."""
    every = [x for workloads in GROUPS.values() for x in standings(results, workloads)]
    ratios = {x.name: x.ratio for x in every if x.workload not in TINY}
    timed = [
        x.seconds(peer) is not None
        for x in every
        for peer in PEERS
        if peer not in x.workload.absent
    ]
    count = f"{sum(timed)} of {len(timed)}"
    yield Verdict("Runs that were made, and gave the right result", "all", count, all(timed))
    speed = "Speed over the fastest peer"
    yield _mean(
        f"{speed}, geometric mean without tiny calls", "at least 2x", ratios, lambda x: x >= 2
    )
    yield _each(f"{speed}, each workload", 0.95, {x.name: x.ratio for x in every})
    for setting, products in (blas_races or {"any setting": []}).items():
        yield _each(
            f"Large products over OpenBLAS: {setting}", 1.05, {x.name: x.ratio for x in products}
        )
    for model in RESNET18, MINILM:
        yield _each(f"{speed}: {model.name}", 1.2, {model.name: ratios[model.name]})
    share, _ = Standing(results, DECODING.name).share_of_limit()
    yield _each(
        f"Share of memory's read bandwidth: {DECODING.name}", 0.8, {"": share}, form="{:.0%}"
    )
    for peer, title, bound, among in (
        ("jax", "`jax.jit`'s", 0.5, every),
        ("numba", "Numba's on the loops", 0.2, standings(results, LOOPS)),
    ):
        yield _mean(
            f"First call's time over {title}, geometric mean",
            f"at most {bound}x",
            {x.name: x.first_call_over(peer) for x in among},
            lambda mean, bound=bound: mean <= bound,
        )
    start = results.get("start", {})
    warm = quotient(start.get("first result, warm cache"), start.get("import numpy"))
    yield _each(
        "A new process to its first result, warm cache, over `import numpy`", 2, {"": warm}, max
    )
    yield _each("Compile time for ten times the ops", 12, results.get("growth", {}), max, "{:.1f}x")
    varying = {
        x.name: x.unknown_over_static for x in every if UNKNOWN_SIZES not in x.workload.absent
    }
    yield _each("Time with unknown sizes over static ones", 1.15, varying, max)
    for field, title in ("peak", "Peak memory"), ("running", "Memory while running"):
        excess = {x.name: quotient(x.excess_memory(field), 1e6) for x in every}
        yield _each(f"{title}, above `jax.jit`'s", MEMORY_NOISE / 1e6, excess, max, "{:+.1f} MB")

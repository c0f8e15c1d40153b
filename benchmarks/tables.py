"""The results as Markdown, by the name of the part of the page that each table fills."""

import re

from limits import FOOTPRINTS
from peers import OURS, RIVALS
from report import duration
from standing import standings, verdicts
from workloads import GROUPS, LARGE_PRODUCTS, SWEEP, TINY


def _table(columns, rows, left=1):
    rule = ["---"] * left + ["--:"] * (len(columns) - left)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (columns, rule, *rows))


def _show(value, form, is_loss=lambda _: False):
    if value is None:
        return "-"
    text = form(value) if callable(form) else form.format(value)
    return f"**{text}**" if is_loss(value) else text


def _ratio(value, bound=0.95):
    return _show(value, "{:.2f}x", lambda x: x < bound)


def _time(standing, peer):
    if "failed" in standing.entries.get(peer, {}):
        return "**failed**"
    text = _show(standing.seconds(peer), duration)
    return f"*{text}*" if peer == standing.fastest else text


def _share(standing):
    share, limit = standing.share_of_limit()
    return "-" if share is None or standing.workload in TINY else f"{share:.0%} {limit}"


def _by_group(results, columns, cells):
    rows = []
    for title, workloads in GROUPS.items():
        if found := [x for x in standings(results, workloads) if cells(x)]:
            rows.append([f"**{title}**", *[""] * len(columns)])
            rows += [[x.name, *cells(x)] for x in found]
    return _table(["Workload", *columns], rows)


def speed(results):
    def cells(x):
        unknown = _show(x.unknown_over_static, "{:.2f}x", lambda ratio: ratio > 1.15)
        times = [_time(x, peer) for peer in RIVALS]
        return x.entries and [_time(x, OURS), _ratio(x.ratio), _share(x), unknown, *times]

    return _by_group(results, [OURS, "Ratio", "Of the limit", "Unknown sizes", *RIVALS], cells)


def absences(_):
    reasons = {}
    for workloads in GROUPS.values():
        for workload in workloads:
            for peer, reason in workload.absent.items():
                reasons.setdefault(reason, {})[peer] = None
    return _table(["Left out", "Why"], [[", ".join(x), why] for why, x in reasons.items()], 2)


def cold(results):
    def cells(x):
        both = OURS, "jax"
        return x.name in results.get("cold", {}) and [
            *(_show(x.cold(peer, "first_call"), duration) for peer in both),
            *(
                _show(x.cold(peer, field), lambda size: f"{size / 1e6:.1f}")
                for field in ("peak", "running")
                for peer in both
            ),
        ]

    columns = [x for title in ("First call", "Peak, MB", "Running, MB") for x in (title, "jax")]
    return _by_group(results, columns, cells)


def _blas_races(results):
    return {
        section.removeprefix("blas: "): standings(results, LARGE_PRODUCTS, section)
        for section in results
        if section.startswith("blas: ")
    }


def blas(results):
    races = _blas_races(results)
    rows = [
        [each[0].name, *(f"{_ratio(x.ratio, 1.05)}, {_gigaflops(x)}" for x in each)]
        for each in zip(*races.values(), strict=True)
    ]
    return _table(["Over OpenBLAS, and GFLOP/s", *races], rows)


def _gigaflops(standing):
    return _show(standing.ours, lambda seconds: f"{standing.workload.flops / seconds / 1e9:.0f}")


def sweep(results):
    rows = {}
    for x in standings(results, SWEEP, "sweep"):
        shapes = x.name.replace(f" {x.workload.dtype}", "")
        rows.setdefault(shapes, [shapes]).extend([_time(x, OURS), _ratio(x.ratio, 0.9)])
    return _table(
        ["Over the faster of NumPy and JAX", "float32", "Ratio", "float64", "Ratio"], rows.values()
    )


def limits(results):
    found = results["limits"]
    peaks = ", and ".join(
        f"{one / 1e9:.0f} GFLOP/s in {dtype} on one thread and {every / 1e9:.0f} on all"
        for dtype, (one, every) in found["flops"].items()
    )
    sizes = [f"{x >> 20} MiB" if x >> 20 else f"{x >> 10} KiB" for x in FOOTPRINTS]
    rows = [[kind, *(f"{x / 1e9:.0f}" for x in found[kind].values())] for kind in ("read", "copy")]
    return (
        f"{results['machine']}\nThe FMA peak is {peaks}.\n\n{_table(['GB/s over', *sizes], rows)}"
    )


def summary(results):
    rows = [
        [x.measure, x.goal, x.measured, "yes" if x.is_reached else "**no**"]
        for x in verdicts(results, _blas_races(results))
    ]
    return _table(["Measure", "Goal", "Measured", "Reached"], rows, 4)


def render(results):
    """The tables for which there are results."""
    tables = [
        (limits, "limits"),
        (speed, "speed"),
        (cold, "cold"),
        (blas, "blas"),
        (sweep, "sweep"),
    ]
    sections = {section.partition(":")[0] for section in results}
    parts = {table.__name__: table(results) for table, section in tables if section in sections}
    if {"limits", "speed"} <= sections:
        parts |= {"absences": absences(results), "summary": summary(results)}
    return parts


def fill(page, parts):
    """`page`, with each part put between `<!-- NAME -->` and `<!-- end -->`."""

    def replace(match):
        name = match[1]
        return f"<!-- {name} -->\n\n{parts[name]}\n\n<!-- end -->" if name in parts else match[0]

    return re.sub(r"<!-- (\w+) -->.*?<!-- end -->", replace, page, flags=re.DOTALL)

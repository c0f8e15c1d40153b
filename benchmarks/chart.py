"""A bar for each workload: our speed over the fastest peer's."""

import matplotlib
from matplotlib.figure import Figure
from standing import standings
from workloads import GROUPS

WIN, LOSS = "#2b6cb0", "#c53030"


def draw(results, path):
    rows = []
    for title, workloads in GROUPS.items():
        rows += [title, *(x for x in standings(results, workloads) if x.ratio)]
    bars = {place: x for place, x in enumerate(rows) if not isinstance(x, str)}
    ratios = [x.ratio for x in bars.values()]
    # Text stays text, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 8}):
        figure = Figure((8.5, 0.17 * len(rows) + 0.6), layout="constrained")
        axes = figure.subplots()
        colours = [WIN if ratio >= 1 else LOSS for ratio in ratios]
        axes.barh([*bars], [ratio - 1 for ratio in ratios], left=1, height=0.7, color=colours)
        for place, x in bars.items():
            label, end = f"{x.ratio:.2f}x {x.fastest}", (max(x.ratio, 1), place)
            axes.annotate(label, end, (3, 0), textcoords="offset points", va="center")
        axes.set_yticks(range(len(rows)), [getattr(row, "name", row) for row in rows])
        for place, label in enumerate(axes.get_yticklabels()):
            label.set_fontweight("normal" if place in bars else "bold")
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.set(xlim=(min([1, *ratios]) / 1.2, max([2, *ratios]) * 2), ylim=(len(rows), -1))
        axes.set_xlabel("graphkiln's speed over the fastest peer, which is named")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.tick_params(left=False)
        axes.spines[["left", "top", "right"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None, "Creator": None})

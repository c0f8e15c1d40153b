"""Times graphkiln and its peers, checks every result, and prints Markdown.

The exit status is 1 if anything failed to run or gave a wrong result.
"""

import argparse
import json
import os
import re
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import limits
import report
import tables
from peers import OURS, PEERS
from race import Race, cold_race
from workloads import DECODING, GROUPS, LARGE_PRODUCTS, LOOPS, SWEEP, WORKLOADS

SECTIONS = "limits", "speed", "cold", "blas", "sweep", "startup"
ONE_THREAD = {"GRAPHKILN_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
AVX2 = {"GRAPHKILN_TARGET": "x86-64-v3", "OPENBLAS_CORETYPE": "Haswell"}
BLAS_SETTINGS = {
    "one thread": ONE_THREAD,
    "all threads": {},
    "AVX2, one thread": AVX2 | ONE_THREAD,
    "AVX2, all threads": AVX2,
}


class Benchmark:
    """A method for each section, which adds to the results."""

    def __init__(self, options, results):
        self.options, self.results = options, results
        self.rounds, self.seconds = (1, 0.06) if options.quick else (4, 0.08)
        self.failures = []

    def _chosen(self, groups):
        return [
            workload
            for title, workloads in groups.items()
            for workload in workloads
            if self.options.only.search(workload.name) or self.options.only.search(title)
        ]

    def _peers(self, *peers):
        return [peer for peer in peers if peer in self.options.peers]

    def _record(self, section, name, entries):
        self.results.setdefault(section, {}).setdefault(name, {}).update(entries)
        report.progress(name, entries)
        self.failures += [
            f"{name}, {x}: {e['failed']}" for x, e in entries.items() if "failed" in e
        ]
        self._save()

    def _save(self):
        if self.options.results:
            self.options.results.parent.mkdir(parents=True, exist_ok=True)
            self.options.results.write_text(json.dumps(self.results, indent=1))

    def _race(self, section, workloads, peers, **environment):
        with closing(Race(peers, self.rounds, self.seconds, **environment)) as race:
            for workload in workloads if peers else ():
                is_decoding = workload is DECODING and OURS in peers
                entries = self._decode(race) if is_decoding else race.run(workload)
                self._record(section, workload.name, entries)

    def _decode(self, race):
        """Memory's speed drifts, so it takes turns with the peers."""
        read = partial(limits.Kernels().bandwidth, "read", limits.FOOTPRINTS[-1], 3)
        rates = [read()]
        entries = race.run(DECODING, lambda: rates.append(read()))
        entries[OURS]["bandwidth"] = max(rates)
        return entries

    def limits(self):
        self.results["limits"] = limits.measure(tries=2 * self.rounds)
        self._save()

    def speed(self):
        self._race("speed", self._chosen(GROUPS), self.options.peers)

    def cold(self):
        for workload in self._chosen(GROUPS):
            raced = self.results.get("speed", {}).get(workload.name, {})
            spellings = {
                peer: raced.get(peer, {}).get("spelling", 0)
                for peer in self._peers(OURS, "jax", *["numba"] * (workload in LOOPS))
            }
            self._record("cold", workload.name, cold_race(workload, spellings))

    def blas(self):
        workloads = self._chosen({"Large products": LARGE_PRODUCTS})
        for setting, environment in BLAS_SETTINGS.items():
            if "GRAPHKILN_TARGET" not in environment or report.has_avx2():
                self._race(f"blas: {setting}", workloads, self._peers(OURS, "numpy"), **environment)

    def sweep(self):
        self._race("sweep", self._chosen({"Sweep": SWEEP}), self._peers(OURS, "numpy", "jax"))

    def startup(self):
        import startup

        os.environ["GRAPHKILN_CACHE"] = "0"
        times = startup.start_times(4 * self.rounds)
        self.results["start"] = {label: wall for label, (wall, _) in times.items()}
        self.results["growth"] = {name: startup.growth(name, 100, 1) for name in startup.SHAPES}
        self._save()


def _pattern(text):
    try:
        return re.compile(text, re.IGNORECASE)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"not a regular expression: {error}") from None


def _some_of(known):
    def parse(text):
        chosen = [name for name in text.split(",") if name]
        if unknown := set(chosen).difference(known):
            raise argparse.ArgumentTypeError(f"{min(unknown)} is not one of {', '.join(known)}")
        return [name for name in known if name in chosen]

    return parse


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "--only",
        metavar="PATTERN",
        type=_pattern,
        default="",
        help="a regular expression to find in the name of a workload or of its group",
    )
    add("--peers", type=_some_of(PEERS), default=[*PEERS], help=f"some of {','.join(PEERS)}")
    add(
        "--sections",
        type=_some_of(SECTIONS),
        help=f"some of {','.join(SECTIONS)}; by default all, or with --only or --peers just speed",
    )
    add("--quick", action="store_true", help="one short round, for rough figures")
    add(
        "--results", metavar="FILE", type=Path, help="JSON of raw results, to make or to merge into"
    )
    add("--page", metavar="FILE", type=Path, help="write the tables and the chart into this page")
    options = parser.parse_args()
    names = [*GROUPS, "Large products", "Sweep", *WORKLOADS]
    if not any(map(options.only.search, names)):
        parser.error(f"no workload or group matches {options.only.pattern!r}")
    if options.page and not options.page.is_file():
        parser.error(f"there is no page {options.page} to write into")
    if options.sections is None:
        is_partial = options.only.pattern or options.peers != [*PEERS]
        options.sections = ["speed"] if is_partial else SECTIONS
    return options


def main():
    options = parse_options()
    # These would tie NumPy's BLAS to the kernels of another processor.
    for variable in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
        os.environ.pop(variable, None)
    is_merging = options.results and options.results.exists()
    results = json.loads(options.results.read_text()) if is_merging else {}
    results.setdefault("machine", report.machine())
    benchmark = Benchmark(options, results)
    for section in options.sections:
        getattr(benchmark, section)()
    parts = tables.render(results)
    print(*parts.values(), sep="\n\n")
    if options.page:
        import chart

        options.page.write_text(tables.fill(options.page.read_text("utf-8"), parts), "utf-8")
        chart.draw(results, options.page.with_suffix(".svg"))
    for failure in benchmark.failures:
        print("Failed:", " ".join(failure.split())[:400], file=sys.stderr)
    sys.exit(bool(benchmark.failures))


if __name__ == "__main__":
    main()

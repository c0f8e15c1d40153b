"""Times graphkiln and its peers, checks every result against a reference, and prints Markdown.

Each peer has a process of its own. Only one works at a time, and they take turns on each workload,
so that a drift in the machine's speed reaches them all. The exit status is 1 if anything failed to
run or gave a wrong result.
"""

import argparse
import os
import re
import sys
from collections import defaultdict
from contextlib import closing, contextmanager

import report
from worker import Failed, Worker
from workloads import F32, F64, FRESH_STARTS, GROUPS, WATCHED_MEMORY

# The error that is allowed, as a share of the largest value. Sums may be reordered.
TOLERANCES = {F32: 2e-5, F64: 1e-11}
COMPILERS = ("graphkiln", "jax")


def check(result, expected, group):
    if (result.dtype, result.shape) != (expected.dtype, expected.shape):
        raise Failed(f"gave {result.dtype}{result.shape}, not {expected.dtype}{expected.shape}")
    error = abs(result - expected).max()
    if not error <= (group.tolerance or TOLERANCES.get(expected.dtype, 0)) * abs(expected).max():
        raise Failed(f"differs from {group.reference} by {error:.3g}")


class Benchmark:
    def __init__(self, rounds, seconds):
        self.rounds, self.seconds = rounds, seconds
        self.workers = {peer: Worker(peer) for group in GROUPS for peer in group.peers}
        self.failures = []

    def close(self):
        for worker in self.workers.values():
            worker.close()

    @contextmanager
    def noting_failure(self, name, peer):
        try:
            yield
        except Failed as failure:
            self.failures.append(f"{name}, {peer}: {failure}")

    def time(self, name, group):
        """The timings of those peers that give the reference's results."""
        first_calls, expected = {}, None
        for peer in sorted(group.peers, key=lambda peer: peer != group.reference):
            with self.noting_failure(name, peer):
                results, seconds = self.workers[peer].ask("first_call", name)
                if peer == group.reference:
                    expected = results
                for result, wanted in zip(results, expected, strict=True):
                    check(result, wanted, group)
                first_calls[peer] = seconds
            if expected is None:
                return {}
        calls = defaultdict(list)
        for done in range(self.rounds):
            for peer in [peer for peer in first_calls if len(calls[peer]) == done]:
                with self.noting_failure(name, peer):
                    calls[peer].append(self.workers[peer].ask("steady_call", self.seconds))
        return {
            peer: report.Timing(first_calls[peer], min(seconds))
            for peer, seconds in calls.items()
            if len(seconds) == self.rounds
        }

    def ask_new_process(self, peer, question, name):
        with self.noting_failure(name, peer), closing(Worker(peer)) as worker:
            return worker.ask(question, name)

    def report_groups(self, names):
        by_first_call_goal = defaultdict(list)
        for group in GROUPS:
            chosen = [workload.name for workload in group.workloads if workload.name in names]
            if chosen:
                report.group_heading(group, group.peers)
            for name in chosen:
                timings = self.time(name, group)
                report.workload_row(name, group, group.peers, timings)
                if group.first_call:
                    by_first_call_goal[group.first_call].append(timings)
        if by_first_call_goal:
            report.first_calls(by_first_call_goal)

    def report_fresh_starts(self, names):
        columns = [f"{peer}, {which}" for peer in COMPILERS for which in ("first", "second")]
        report.heading("Import and first call", report.FRESH_START_NOTE, "Workload", *columns)
        for name in names:
            rounds = [
                [self.ask_new_process(peer, "fresh_start", name) for peer in COMPILERS]
                for _ in range(min(self.rounds, 3))
            ]
            cells = []
            for answers in zip(*rounds, strict=True):
                cells += ["failed"] * 2 if None in answers else map(report.duration, min(answers))
            report.row(name, *cells)

    def report_memory(self, names):
        peers = ("graphkiln", "numpy", "jax")
        report.heading("Memory", report.MEMORY_NOTE, "Workload", "Inputs", *peers)
        for name in names:
            answers = [self.ask_new_process(peer, "memory", name) for peer in peers]
            inputs = next((f"{x[0] / 1e6:.0f} MB" for x in answers if x), "-")
            report.row(name, inputs, *[f"+{x[1] / 1e6:.0f} MB" if x else "failed" for x in answers])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        metavar="PATTERN",
        default="",
        help="a regular expression to find in the name of a workload or of its group",
    )
    parser.add_argument("--quick", action="store_true", help="one short round, for rough figures")
    options = parser.parse_args()
    try:
        pattern = re.compile(options.only, re.IGNORECASE)
    except re.error as error:
        parser.error(f"--only is not a regular expression: {error}")
    names = {
        workload.name
        for group in GROUPS
        for workload in group.workloads
        if pattern.search(workload.name) or pattern.search(group.title)
    }
    if not names:
        parser.error(f"no workload or group matches {options.only!r}")

    # These would tie NumPy's BLAS to the kernels of another processor.
    for variable in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
        os.environ.pop(variable, None)
    rounds, seconds = (1, 0.05) if options.quick else (4, 0.12)
    report.preamble(rounds)
    with closing(Benchmark(rounds, seconds)) as benchmark:
        benchmark.report_groups(names)
    if fresh := [name for name in FRESH_STARTS if name in names]:
        benchmark.report_fresh_starts(fresh)
    if sys.platform == "linux" and (watched := [x for x in WATCHED_MEMORY if x in names]):
        benchmark.report_memory(watched)
    if benchmark.failures:
        report.failures(benchmark.failures)
        sys.exit(1)


if __name__ == "__main__":
    main()

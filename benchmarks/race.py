"""Times peers on a workload, after checking what each gives against NumPy's result.

Only one works at a time, and they take turns, so that a drift in the machine's speed reaches all.
"""

from contextlib import ExitStack, closing
from tempfile import TemporaryDirectory

from peers import OURS, RIVALS
from worker import Failed, Worker
from workloads import TOLERANCES

REFERENCE = "numpy"
# A rival that takes this many times as long as another is not timed again, once it has had
# two more rounds or if one call takes half a round.
OUT_OF_THE_RACE = 2.5


def check(results, expected, tolerance=None):
    for result, wanted in zip(results, expected, strict=True):
        if (result.dtype, result.shape) != (wanted.dtype, wanted.shape):
            raise Failed(f"gave {result.dtype}{result.shape}, not {wanted.dtype}{wanted.shape}")
        share = (tolerance or TOLERANCES[wanted.dtype]) if wanted.dtype in TOLERANCES else 0
        error = abs(result.astype(float) - wanted.astype(float)).max()
        if not error <= share * float(abs(wanted).max()):
            raise Failed(f"differs from {REFERENCE} by {error:.3g}")


class Race:
    def __init__(self, peers, rounds, seconds, **environment):
        self.peers, self.rounds, self.seconds = peers, rounds, seconds
        self.workers = {peer: Worker(peer, **environment) for peer in (REFERENCE, *peers)}

    def close(self):
        for worker in self.workers.values():
            worker.close()

    def _enter(self, workload):
        """An entry for each peer, with a rough time if its result is right."""
        entries, expected = {}, None
        for peer, worker in self.workers.items():
            if peer in workload.absent:
                entries[peer] = {"absent": workload.absent[peer]}
                continue
            try:
                budget = self.seconds / 2 if peer in self.peers else 0
                results, size, spelling, seconds = worker.ask("choose", workload.name, budget)
                expected = expected or results
                check(results, expected, workload.tolerance)
                entries[peer] = {"seconds": seconds, "spelling": spelling, "bytes": size}
            except Failed as failure:
                entries[peer] = {"failed": str(failure)}
                if peer == REFERENCE:
                    return {OURS: {"failed": f"{REFERENCE} gave nothing to check by: {failure}"}}
        return {peer: entries[peer] for peer in self.peers}

    def run(self, workload, each_round=lambda: None):
        """For each peer, its `seconds` a call, or why it is `absent` or `failed`."""
        entries = self._enter(workload)
        for number in range(self.rounds):
            each_round()
            times = {
                peer: entry["seconds"] for peer, entry in entries.items() if "seconds" in entry
            }
            best = min((times[peer] for peer in times if peer in RIVALS), default=0)
            for peer, seconds in times.items():
                is_untried = number < 2 and seconds < self.seconds / 2
                if peer not in RIVALS or is_untried or seconds <= OUT_OF_THE_RACE * best:
                    try:
                        again = self.workers[peer].ask("time", self.seconds)
                        entries[peer]["seconds"] = min(seconds, again)
                    except Failed as failure:
                        entries[peer] = {"failed": str(failure)}
        return entries


def cold_race(workload, spellings):
    """The first call and the memory of each peer's spelling, in new processes without caches."""
    with TemporaryDirectory() as empty, ExitStack() as stack:
        workers = {
            peer: stack.enter_context(closing(Worker(peer, NUMBA_CACHE_DIR=empty)))
            for peer in spellings
        }
        # They start at once, which is not timed.
        for worker in workers.values():
            worker.send("start_up")
        failures = {peer: _entry(worker.receive) for peer, worker in workers.items()}
        return {
            peer: failures[peer] or _entry(worker.ask, "cold", workload.name, spellings[peer])
            for peer, worker in workers.items()
        }


def _entry(ask, *question):
    try:
        return ask(*question)
    except Failed as failure:
        return {"failed": str(failure)}

"""Tells the compiler of another machine, and spares it work that would check nothing new."""

import contextlib
import functools
import hashlib
import os
import sys
from pathlib import Path
from unittest import mock

from graphkiln.codegen import llvm
from graphkiln.codegen.targets import jit_target
from graphkiln.frontend.function import compilation
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.lowering import pipeline
from graphkiln.lowering.loops import forks, jamming, phases, streaming
from graphkiln.lowering.own_loops import divergence

_TO_OBJECTS = llvm.to_objects


class Machine:
    """`fields` are those of a `Target`. If it `splits_all`, any work is worth a task."""

    def __init__(self, splits_all=False, **fields):
        self.target, self._splits_all = jit_target()._replace(**fields), splits_all
        # Whether some loop has been shared out between threads.
        self.has_split = False

    @contextlib.contextmanager
    def compiling(self, *, threads=None, passes=True, quickly=False):
        """What is compiled meanwhile is for this machine. `quickly` is with LLVM at -O0."""
        target = self.target._replace(threads=threads or self.target.threads)
        changes = [
            (compilation, "jit_target", lambda: target),
            (LoopBuilder, "parallel", self._noting(LoopBuilder.parallel)),
            (llvm, "to_objects", functools.partial(_objects, quickly)),
        ]
        if not passes:
            stages = (
                x._replace(passes=()) if x.name == "optimized" else x for x in pipeline.STAGES
            )
            changes.append((pipeline, "STAGES", tuple(stages)))
        if self._splits_all:
            changes += _least_thresholds()
        with contextlib.ExitStack() as stack:
            for change in changes:
                stack.enter_context(mock.patch.object(*change))
            yield target

    def _noting(self, parallel):
        def noted(*arguments, **options):
            self.has_split = True
            return parallel(*arguments, **options)

        return noted


def _objects(quickly, sources, target, meanwhile=None):
    """One at a time, which takes less CPU time in all."""
    plain = {"scalar_loops": (), "vectorize": False, "optimize": False} if quickly else {}
    alike = target._replace(threads=1, l1_bytes=0, l2_bytes=0)
    return [_object(source._replace(**plain), alike) for source in sources]


@functools.lru_cache(1024)
def _object(source, target):
    """`ORACLE_OBJECTS` is a folder in which workers with the same `codegen` share their objects."""
    if not (folder := os.environ.get("ORACLE_OBJECTS")):
        return _TO_OBJECTS([source], target)[0]
    path = Path(folder, hashlib.sha256(repr((source, target)).encode()).hexdigest())
    if not path.exists():
        path.write_bytes(_TO_OBJECTS([source], target)[0])
    return path.read_bytes()


@functools.cache
def _least_thresholds():
    """With these, small arrays take the schedules of large ones, and all that can fork does."""
    modules = [x for name, x in sys.modules.items() if name.startswith("graphkiln.lowering.")]
    return [
        *((x, "_TASK_WORK", 8) for x in modules if hasattr(x, "_TASK_WORK")),
        *((x, "HANDOVER", 1e-3) for x in (forks, phases)),
        (forks._Arranger, "_gains", lambda *_: True),
        (streaming, "_NARROWEST_ROW_BYTES", 16),
        (divergence, "_LEAST_GAIN", 0),
        (jamming, "_LEAST_WORK", 0),
        (jamming, "_FEWEST_SHARED_LOADS", 1),
    ]

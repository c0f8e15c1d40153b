"""Makes a call that fails at run time store what the function had stored by then.

Stores wait for the end of a call. So each check that follows one gets a branch, taken only when
the check is about to fail, in which a callback makes the stores.
"""

from __future__ import annotations

import functools
from contextlib import ExitStack
from typing import NamedTuple

from graphkiln.frontend.capture.callbacks import Callback
from graphkiln.frontend.capture.context import Capture
from graphkiln.frontend.capture.sources import Source
from graphkiln.frontend.capture.tables import Store
from graphkiln.frontend.control.context import Journal
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.function.results import Results
from graphkiln.ir.core import Array, Block, Location, Op
from graphkiln.ir.graph import control

# Each check repeats all the stores before it, so their code has to be bounded.
_MOST_STORES = 512


class _Rescue(NamedTuple):
    """`block` computes the outputs of `results`, which the `stores` are made from."""

    block: Block
    results: Results
    stores: list[Source]


class EarlyStores:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        # For each check that follows stores: how to make them, or else their targets.
        self._pending: dict[Op, _Rescue | str] = {}
        self._budget = _MOST_STORES
        capture.trace.on_check = self._prepare

    def _prepare(self, check: Op) -> None:
        if stores := self._capture.stores():
            self._budget -= len(stores)
            rescue = self._rescue(stores) if self._budget >= 0 else None
            self._pending[check] = rescue or ", ".join({str(x): None for _, x, _ in stores})

    def _rescue(self, stores: list[Store]) -> _Rescue | None:
        trace, results = self._capture.trace, Results(self._capture)
        with ExitStack() as stack:
            stack.callback(setattr, trace, "on_check", trace.on_check)
            trace.on_check = None
            if trace.control is not None:
                stack.callback(stack.enter_context(Journal()).undo)
            block = stack.enter_context(trace.inside(Block())).block
            try:
                sources = list(map(results.store, stores))
                results.finish()
            except TraceError:
                return None
        return None if any(op.has_effect for op in block.ops) else _Rescue(block, results, sources)

    def insert(self) -> None:
        """Put the branches into the finished graph. Until then, they would be in the way."""
        self._capture.trace.on_check = None
        if self._pending:
            self._insert_into(self._capture.trace.root.block)

    def _insert_into(self, block: Block) -> None:
        ops, block.ops = block.ops, []
        for op in ops:
            for region in op.regions:
                self._insert_into(region)
            if op in self._pending:
                passing = Block()
                passing.ops.append(Op(control.yield_))
                arms = [passing, self._failing_arm(op)]
                block.ops.append(Op(control.if_, op.operands[:1], (), None, arms, op.location))
            block.ops.append(op)

    def _failing_arm(self, check: Op) -> Block:
        pending, callbacks = self._pending[check], self._capture.callbacks
        if isinstance(pending, str):
            error = self._capture.trace.errors[check.attrs["error"]].__name__
            function: Callback = functools.partial(_refuse, error, pending, check.location)
            block, values = Block(), []
        else:
            function = self._storer(pending)
            block, values = pending.block, [value for value, _, _ in pending.results.outputs]
        attrs = {"key": callbacks.register("stores before a failure", function)}
        block.ops += Op(control.callback, values, (), attrs, (), check.location), Op(control.yield_)
        return block

    def _storer(self, rescue: _Rescue) -> Callback:
        callbacks, results = self._capture.callbacks, rescue.results
        outer = {source: callbacks.outer_object(source) for source in results.needed}
        recipe = results.recipe(rescue.stores)

        def store(*arrays: Array) -> tuple[()]:
            recipe.follow({source: unpack(arrays) for source, unpack in outer.items()}, arrays)
            return ()

        return store


def _refuse(error: str, targets: str, location: Location | None) -> tuple[()]:
    raise TraceError(
        f"this line raises {error}, and what was stored in {targets} before it would be lost",
        "Store the values after the lines that can fail.",
        location,
    )

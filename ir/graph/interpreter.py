"""Runs a graph with NumPy, op by op: the reference for what the dialect means."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphkiln.ir.core import Array, Block, Module, Op, Value
from graphkiln.ir.graph import composites, control, host, marks
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.sizes import Symbolic, evaluate

Callbacks = Mapping[str, Callable[..., Sequence[Array]]]


class CheckFailedError(Exception):
    """A `graph.check` ended the run."""

    def __init__(self, error: str, message: str) -> None:
        super().__init__(f"{error}: {message}")
        self.error = error
        self.message = message


def interpret(
    module: Module,
    arguments: Sequence[Array],
    callbacks: Callbacks | None = None,
    *,
    quiet: bool = False,
) -> list[Array]:
    """All the results of the entry function, the new contents of written arguments included.

    A `quiet` run prints nothing.
    """
    with np.errstate(all="ignore"):
        return _Interpreter(callbacks or {}, quiet).run(module.entry.body, arguments)


class _Interpreter:
    def __init__(self, callbacks: Callbacks, quiet: bool) -> None:
        self.quiet = quiet
        self.callbacks = callbacks
        self.arrays: dict[Value, Array] = {}
        self.sizes: dict[str, int] = {}

    def run(self, block: Block, arguments: Sequence[Array]) -> list[Array]:
        self.assign(block.arguments, arguments)
        for op in block.ops[:-1]:
            self.assign(op.results, self.execute(op, [self.arrays[x] for x in op.operands]))
        return [self.arrays[value] for value in block.yielded]

    def assign(self, values: Sequence[Value], arrays: Sequence[Array]) -> None:
        for value, array in zip(values, arrays, strict=True):
            self.arrays[value] = array
            for size, actual in zip(value.shape, array.shape, strict=True):
                if isinstance(size, Symbolic) and size.name:
                    self.sizes[size.name] = actual

    def concrete(self, attr: Any) -> Any:
        if isinstance(attr, tuple):
            return tuple(map(self.concrete, attr))
        return evaluate(attr, self.sizes) if isinstance(attr, Symbolic) else attr

    def execute(self, op: Op, operands: list[Array]) -> Sequence[Array]:
        match op.kind:
            case Primitive(eager=eager):
                return [eager(*operands, **{k: self.concrete(v) for k, v in op.attrs.items()})]
            case control.if_:
                return self.run(op.regions[0 if operands[0] else 1], ())
            case control.while_:
                while operands[0]:
                    operands = self.run(op.regions[0], operands[1:])
                return operands[1:]
            case composites.composite:
                return self.run(op.regions[0], operands)
            case marks.custom_gradient:
                return operands[: len(op.results)]
            case control.bind:
                self.sizes[op.attrs["symbol"]] = int(operands[0])
            case control.check if not operands[0]:
                message = op.attrs["message"].format(*(x.item() for x in operands[1:]))
                raise CheckFailedError(op.attrs["error"], message)
            case control.callback:
                return self.callbacks[op.attrs["key"]](*operands)
            case host.HostOp() as kind if not (self.quiet and kind is host.print_):
                shapes = [self.concrete(result.shape) for result in op.results]
                return host.run(kind.key(op), operands, shapes)
        return ()

"""What a fused lowering is given, and the lowerings that users have registered."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from graphkiln.ir.core import Module, Op, Value
from graphkiln.ir.graph.composites import arguments_of, composite
from graphkiln.ir.target import Target

if TYPE_CHECKING:
    from graphkiln.ir.graph.rule_builder import RuleBuilder


class Site(NamedTuple):
    """One composite op. `b` builds on these `operands`, which are copies of those of `op`."""

    op: Op
    operands: Sequence[Value]
    # What the body gives.
    returned: Sequence[Value]
    b: RuleBuilder
    target: Target
    # The values that are used more than once.
    shared: Container[Value]

    @property
    def arguments(self) -> dict[str, Any]:
        return arguments_of(self.op, lambda operand: self.operands[operand.position])


# Emits what the call returns, with the types that the body gives. Declines with None.
Lowering: TypeAlias = Callable[[Site], Sequence[Value] | None]

# A trace is guarded on the entry for each name in its graph, so there are entries of None too.
REGISTERED: dict[str, Lowering | None] = {}


def lowerings_for(module: Module) -> dict[str, Lowering]:
    """The registered ones that the code of `module` depends on."""
    ops = module.entry.body.walk() if any(REGISTERED.values()) else ()
    names = (op.attrs["name"] for op in ops if op.kind is composite)
    return {name: lowering for name in names if (lowering := REGISTERED.get(name))}

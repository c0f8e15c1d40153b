"""Sorts a run of ops into phases, in one pass, and finds those that could run side by side.

Even phases run on the calling thread. An odd one is made of chains, which do not depend on each
other. An op goes into the earliest phase that its dependences allow.

| An op that | Comes |
|---|---|
| reads or writes what another writes | after it: in its chain, or in a later phase |
| may fail or loop | in no earlier phase than the last such op, so the first error can be found |
| touches memory | after every earlier check of this run, which may be what makes that safe |
| writes to an input | in a later phase than any op that may end the call before it |
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from graphkiln.ir import kernel
from graphkiln.ir.core import Op
from graphkiln.ir.graph import control
from graphkiln.ir.types import BufferType
from graphkiln.lowering.loops.durations import HANDOVER, Duration
from graphkiln.lowering.loops.footprints import Footprint, Resource

# How far back a chain is searched for the place where another branches off.
_LONGEST_BRANCH = 200


class Node:
    def __init__(self, op: Op, position: int, footprint: Footprint, duration: Duration) -> None:
        self.op, self.position, self.footprint, self.duration = op, position, footprint, duration
        self.weight = duration.alone if duration.known else max(duration.alone, 100 * HANDOVER)
        # All that must not be left until after it.
        self.earlier: list[Node] = []
        # A check in an odd phase has no chain, since each strand makes it for itself.
        self.chain: Chain | None = None
        self.own_phase = 0
        # Whether something outside its chain relies on its phase.
        self.is_pinned = False

    @property
    def phase(self) -> int:
        return self.chain.phase if self.chain else self.own_phase


class Chain:
    """Its nodes are in an order in which they could run."""

    def __init__(self, phase: int, nodes: Iterable[Node] = ()) -> None:
        self.phase, self.weight = phase, 0.0
        self.nodes: list[Node] = []
        self.extend(nodes)

    def extend(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self.nodes.append(node)
            self.weight += node.weight
            node.chain = self

    @property
    def is_heavy(self) -> bool:
        return self.weight >= HANDOVER

    def branch_off(self, needed: set[Node]) -> bool:
        """Move what follows all that is `needed` to the next odd phase, if it is heavy."""
        weight = 0.0
        for count, node in zip(range(_LONGEST_BRANCH), reversed(self.nodes), strict=False):
            if node in needed:
                if weight < HANDOVER:
                    return False
                branch = Chain(self.phase + 2, self.nodes[-count:])
                del self.nodes[-count:]
                self.weight -= weight
                for earlier in (x for moved in branch.nodes for x in moved.earlier):
                    earlier.is_pinned |= earlier.chain is not branch
                return True
            if node.is_pinned:
                break
            weight += node.weight
        return False


def assign_phases(nodes: Sequence[Node]) -> None:
    writers: dict[Resource, Node] = {}
    readers: dict[Resource, list[Node]] = {}
    # The last check, the last op that may end the call, and the writes to inputs since that.
    check: list[Node] = []
    stopper: list[Node] = []
    visible: list[Node] = []
    for node in nodes:
        footprint = node.footprint
        needed = [writers[x] for x in (*footprint.reads, *footprint.writes) if x in writers]
        needed += [reader for x in footprint.writes for reader in readers.pop(x, ())]
        for resource in footprint.reads:
            readers.setdefault(resource, []).append(node)
        writers.update(dict.fromkeys(footprint.writes, node))
        stops = footprint.fails or footprint.loops
        touches_memory = any(isinstance(x.type, BufferType) for x in node.op.operands)
        not_before = check * bool(touches_memory or node.op.regions) + (stopper + visible) * stops
        _place(node, needed, not_before, after=stopper * footprint.visible)
        for earlier in node.earlier:
            earlier.is_pinned |= earlier.chain is not node.chain
        if node.op.kind is control.check:
            check = [node]
        if stops:
            stopper, visible = [node], []
        elif footprint.visible:
            visible.append(node)


def _place(node: Node, needed: list[Node], not_before: list[Node], after: list[Node]) -> None:
    node.earlier = list(dict.fromkeys([*needed, *not_before, *after]))
    phases = [x.phase for x in node.earlier] + [x.phase + x.phase % 2 for x in after]
    phase = max(phases, default=0)
    chains = list(dict.fromkeys(x.chain for x in needed if x.chain and x.phase == phase))
    if phase % 2:
        if node.op.kind is control.check:
            node.own_phase = phase + bool(chains)
            return
        if not node.duration.wide and _join(node, chains, phase):
            return
        phase += 1
    is_slight = not any(x.kind in (kernel.launch, control.while_) for x in node.op.walk())
    if node.duration.wide or is_slight:
        node.own_phase = phase
    else:
        Chain(phase + 1, [node])


def _join(node: Node, chains: list[Chain], phase: int) -> bool:
    """Add the node to its chains, which become one, unless that would give up a chance."""
    if sum(chain.is_heavy for chain in chains) > 1:
        return False
    if any(chain.branch_off(set(node.earlier)) for chain in chains):
        return False
    longest = max(chains, key=lambda chain: len(chain.nodes), default=Chain(phase))
    for chain in chains:
        if chain is not longest:
            longest.extend(chain.nodes)
    longest.extend([node])
    return True

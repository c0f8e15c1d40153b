"""Rearranges an entry function so that its independent parts run side by side, as strands.

Only a fork that the cost model expects to gain moves anything: it stands where its first op stood,
after all that it needs.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from itertools import groupby

from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Func, Op, OpKind, Value
from graphkiln.ir.graph import control
from graphkiln.ir.signature import Signature
from graphkiln.ir.sizes import Size
from graphkiln.ir.target import Target
from graphkiln.ir.types import BufferType
from graphkiln.lowering.loops.durations import HANDOVER, Durations, in_sequence
from graphkiln.lowering.loops.footprints import Footprints, Resource
from graphkiln.lowering.loops.phases import Chain, Node, assign_phases

# Runs its regions at the same time. Each yields the scalars that are used afterwards. `positions`
# has the place in program order of each op that may end the call, and `written` the buffers that
# each region changes. If the work of a kernel exceeds its place in `limits`, the regions take turns
# and leave the threads to their kernels. It exists only within this pass.
fork = OpKind("kernel.fork", lambda op: None, effect=True)

_STRANDS_PER_THREAD = 4
# The share of the time that must be saved, since estimates are rough.
_LEAST_GAIN = 0.15
# How fast arrays pass from one core's cache to another's.
_BYTES_PER_NANOSECOND = 32

Strand = list[Node]


def with_forks(
    entry: Func,
    kernels: Mapping[str, tuple[Func, Func]],
    scratch: Mapping[Op, Size],
    target: Target,
) -> Block | None:
    """The new body, if any. `kernels` has each one's function before and after it is scheduled."""
    if target.threads == 1:
        return None
    footprints = Footprints(entry, {name: pair[0] for name, pair in kernels.items()}, scratch)
    arranger = _Arranger(
        footprints, Durations(kernels, Signature.of(entry).sizes, target), target.threads
    )
    body = arranger.arrange(entry.body)
    return body if arranger.count else None


class _Arranger:
    def __init__(self, footprints: Footprints, durations: Durations, threads: int) -> None:
        self._footprints, self._durations, self._threads = footprints, durations, threads
        self.count = 0

    def arrange(self, block: Block, *, repeated: bool = False) -> Block:
        """A copy of `block`, with the same values."""
        arranged = copy(block)
        if not self._may_gain(block):
            arranged.ops = [self._with_forks_inside(op, repeated) for op in block.ops]
            return arranged
        nodes = [
            Node(op, position, self._footprints(op), self._durations(op))
            for position, op in enumerate(block.ops)
        ]
        users: dict[Resource, list[Node]] = {}
        for node in nodes:
            for resource in node.footprint.reads:
                users.setdefault(resource, []).append(node)
        arranged.ops = []
        for is_bound, group in groupby(nodes[:-1], lambda node: node.footprint.bound):
            run = list(group)
            for step in run if is_bound else _in_order(run, self._choose(run, users, repeated)):
                if isinstance(step, Node):
                    arranged.ops.append(self._with_forks_inside(step.op, repeated))
                else:
                    arranged.ops += _fork(step, users, self._durations)
                    self.count += 1
        arranged.ops.append(block.ops[-1])
        return arranged

    def _may_gain(self, block: Block) -> bool:
        """A quick test that spares most blocks the search."""
        parts = [op for op in block.ops if op.kind in (kernel.launch, control.while_, control.if_)]
        narrow = [x for x in map(self._durations, parts if len(parts) > 1 else ()) if not x.wide]
        times = sorted(x.alone if x.known else math.inf for x in narrow)
        return sum(times[:-1]) > 2 * HANDOVER

    def _with_forks_inside(self, op: Op, repeated: bool) -> Op:
        if op.kind in (control.if_, control.while_):
            repeated |= op.kind is control.while_
            op = copy(op)
            op.regions = [self.arrange(region, repeated=repeated) for region in op.regions]
        return op

    def _choose(
        self, run: Sequence[Node], users: dict[Resource, list[Node]], repeated: bool
    ) -> dict[int, list[Strand]]:
        """The strands of each phase that is worth a fork."""
        if not repeated and sum(not (x.duration.known or x.duration.wide) for x in run) > 1:
            # Between strands of unknown lengths, no kernel should give up its threads.
            for node in run:
                if node.duration.shared < node.duration.alone:
                    node.duration = node.duration._replace(wide=True)
        assign_phases(run)
        phases: dict[int, list[Node]] = {}
        for node in run:
            if node.phase % 2:
                phases.setdefault(node.phase, []).append(node)
        chosen = {}
        for phase, nodes in phases.items():
            strands = _strands(nodes, _STRANDS_PER_THREAD * self._threads)
            if (
                len(strands) > 1
                and _keeps_errors(strands)
                and self._gains(strands, users, repeated)
            ):
                chosen[phase] = strands
        return chosen

    def _gains(
        self, strands: list[Strand], users: dict[Resource, list[Node]], repeated: bool
    ) -> bool:
        durations = [in_sequence(node.duration for node in strand) for strand in strands]
        whole = in_sequence(durations)
        if not whole.known:
            # The pool times such a fork, and keeps a short one to itself. That is too slow for a
            # loop, and does not give the threads back to kernels.
            return not repeated and whole.alone <= whole.shared + HANDOVER
        loads = [0.0] * self._threads
        for duration in durations:
            loads[loads.index(min(loads))] += duration.alone
        moved = sum(_bytes_handed_over(strand, users) for strand in strands[1:])
        forked = max(loads) + 2 * HANDOVER + moved / _BYTES_PER_NANOSECOND
        return forked < (1 - _LEAST_GAIN) * whole.shared


def _stops(node: Node) -> bool:
    return node.footprint.fails or node.footprint.loops


def _strands(nodes: list[Node], most: int) -> list[Strand]:
    """Groups of neighbouring chains, each with the checks that come before its end."""

    def start(chain: Chain) -> int:
        return min(x.position for x in [*filter(_stops, chain.nodes)] or chain.nodes)

    chains = sorted(dict.fromkeys(node.chain for node in nodes if node.chain), key=start)
    left = sum(chain.weight for chain in chains)
    share = max(left / most, HANDOVER)
    strands: list[Strand] = []
    weight = share
    for chain in chains:
        if not strands or (weight >= share and left >= HANDOVER and chain.is_heavy):
            strands.append([])
            weight = 0
        strands[-1] += chain.nodes
        weight, left = weight + chain.weight, left - chain.weight
    checks = [node for node in nodes if not node.chain]
    for strand in strands:
        end = (nodes[-1] if strand is strands[-1] else max(strand, key=_position)).position
        strand += [check for check in checks if check.position <= end]
        strand.sort(key=_position)
    return strands


def _position(node: Node) -> int:
    return node.position


def _keeps_errors(strands: list[Strand]) -> bool:
    """Strands may run one after another, and then no endless loop must hide an earlier error."""
    last_endless = -1
    for strand in strands:
        if any(x.chain and x.footprint.fails and x.position < last_endless for x in strand):
            return False
        last_endless = max([last_endless, *(x.position for x in strand if x.footprint.endless)])
    return True


def _buffers(resources: Sequence[Resource]) -> list[Value]:
    found = dict.fromkeys(resources)
    return [x for x in found if isinstance(x, Value) and isinstance(x.type, BufferType)]


def _bytes_handed_over(strand: Strand, users: dict[Resource, list[Node]]) -> int:
    """Of the temporaries that the strand shares with other ops."""
    members, total = set(strand), 0
    for buffer in _buffers([x for node in strand for x in node.footprint.reads]):
        is_temporary = buffer.producer is not None and buffer.producer.kind is kernel.alloc
        if is_temporary and isinstance(buffer.type.size, int):
            is_shared = not members.issuperset(users[buffer])
            total += is_shared * buffer.type.size * buffer.dtype.itemsize
    return total


def _in_order(run: Sequence[Node], forks: dict[int, list[Strand]]) -> Iterator[Node | list[Strand]]:
    done: set[Node] = set()
    for first in run:
        due, unvisited = [], [first]
        while unvisited:
            if (node := unvisited.pop()) not in done:
                together = [x for strand in forks.get(node.phase, [[node]]) for x in strand]
                done.update(together)
                unvisited += [earlier for x in together for earlier in x.earlier]
                due.append(node)
        for node in sorted(due, key=lambda x: (x.phase, x.position)):
            yield forks.get(node.phase, node)


def _fork(
    strands: list[Strand], users: dict[Resource, list[Node]], durations: Durations
) -> list[Op]:
    """The fork, and then its `bind`s once more, for the ops that follow."""
    regions, written, binds = [], [], []
    for strand in strands:
        members, region = set(strand), Block()
        region.ops = [node.op for node in strand]
        own_binds = [op for op in region.ops if op.kind is control.bind]
        results = (x for op in region.ops for x in op.results)
        used = [x for x in results if not members.issuperset(users.get(x, ()))]
        region.ops.append(Op(kernel.yield_, [*used, *(op.operands[0] for op in own_binds)]))
        regions.append(region)
        written.append(_buffers([x for node in strand for x in node.footprint.writes]))
        binds += own_binds
    positions = {x.op: x.position for strand in strands for x in strand if _stops(x)}
    limits = dict.fromkeys(
        x for strand in strands for node in strand for x in durations.limits(node.op)
    )
    attrs = {"positions": positions, "written": written, "limits": tuple(limits)}
    return [Op(fork, (), (), attrs, regions, strands[0][0].op.location), *binds]

"""How a converted block was left, and what depends on that: `if`, and the statements after it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

from graphkiln.frontend.control.branch import branch
from graphkiln.frontend.control.context import DEAD
from graphkiln.frontend.control.dispatch import truth
from graphkiln.frontend.control.forms import Leaving
from graphkiln.ir.core import Value


class Kind(IntEnum):
    NEXT = 0
    CONTINUE = 1
    BREAK = 2
    RETURN = 3


class Exit(NamedTuple):
    """`code` is one of `kinds`, and is traced if there are several. `value` is what is returned."""

    kinds: frozenset[Kind]
    code: Any
    value: Any = DEAD

    @staticmethod
    def among(kinds: Collection[Kind], code: Any = None, value: Any = DEAD) -> Exit:
        code = int(next(iter(kinds))) if len(kinds) == 1 else code
        return Exit(frozenset(kinds), code, value if Kind.RETURN in kinds else DEAD)

    @property
    def leaving(self) -> Leaving:
        """The parts that pass through a branch or a loop."""
        return Leaving(self.code, self.value)

    def is_one_of(self, *kinds: Kind) -> bool | Value:
        """For kinds that are next to each other, from `NEXT` on."""
        inside = self.kinds.intersection(kinds)
        if not inside or inside == self.kinds:
            return bool(inside)
        return truth(self.code <= int(max(kinds)))

    def without(self, *kinds: Kind) -> Exit:
        return Exit.among(self.kinds.difference(kinds), self.code, self.value)

    def ending(self, *kinds: Kind) -> Exit:
        """With `kinds` turned into going on, as they are by the end of their loop."""
        if self.kinds.isdisjoint(kinds):
            return self
        remaining = self.kinds.difference(kinds) | {Kind.NEXT}
        code = self.code * (self.code > int(max(kinds))) if len(remaining) > 1 else None
        return Exit.among(remaining, code, self.value)


NEXT, CONTINUE, BREAK = (Exit.among([kind]) for kind in (Kind.NEXT, Kind.CONTINUE, Kind.BREAK))

# A block gives None when it runs to its end.
Block: TypeAlias = Callable[[], Exit | None]
Dead: TypeAlias = Mapping[str, tuple[str, ...]]
NONE_DEAD: Dead = {}


def returning(value: Any) -> Exit:
    return Exit.among([Kind.RETURN], value=value)


def result(outcome: Exit | None) -> Any:
    """The value of a function whose body was left by `outcome`."""
    return None if outcome is None or outcome.value is DEAD else outcome.value


def run(block: Block) -> Exit | None:
    return block()


def _nothing() -> None:
    pass


def choose(
    condition: bool | Value, first: Block, second: Block, roots: Collection[Any], dead: Dead
) -> Exit:
    """Run one of two blocks, which are made of the functions `roots`."""
    if not isinstance(condition, Value):
        return (first() if condition else second()) or NEXT
    kinds: list[frozenset[Kind]] = []

    def arm(block: Block) -> Leaving:
        outcome = block() or NEXT
        kinds.append(outcome.kinds)
        return outcome.leaving

    def unread(arm: int) -> set[str]:
        return set.intersection(*(set(dead.get(x.name.lower(), ())) for x in kinds[arm]))

    code, value = branch(
        condition, lambda: arm(first), lambda: arm(second), roots, unread, is_written=True
    )
    return Exit.among(frozenset().union(*kinds), code, value)


def if_stmt(
    test: Any, body: Block, orelse: Block = _nothing, *, dead: Dead = NONE_DEAD
) -> Exit | None:
    condition = truth(test)
    if not isinstance(condition, Value):
        return body() if condition else orelse()
    return choose(condition, body, orelse, (body, orelse), dead)


def then(outcome: Exit | None, rest: Block, *, dead: Dead = NONE_DEAD) -> Exit | None:
    """Run `rest` unless `outcome` is a jump."""
    if outcome is None:
        return rest()
    return choose(
        outcome.is_one_of(Kind.NEXT), rest, lambda: outcome.without(Kind.NEXT), [rest], dead
    )

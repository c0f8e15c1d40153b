"""Values, ops, blocks, functions and modules: the structure that all stages share.

A pass reads a module and builds a new one, so there are no use lists and earlier stages stay valid.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from graphkiln.ir.errors import IRError
from graphkiln.ir.sizes import Shape
from graphkiln.ir.types import DType, Type

Attrs: TypeAlias = dict[str, Any]
Array: TypeAlias = NDArray[Any]


class Location(NamedTuple):
    """The line of the user's source that an op came from."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class OpKind:
    """What is true of all ops of one name.

    An op with an `effect` runs in program order, even if nothing uses its results.
    """

    def __init__(
        self, name: str, verify: Callable[[Op], None], *, effect: bool = False, regions: int = 0
    ) -> None:
        self.name = name
        self.verify = verify
        self.effect = effect
        self.regions = regions

    def __repr__(self) -> str:
        return self.name


class Value:
    """An SSA value: the result of an op, or the argument of a block."""

    __slots__ = ("producer", "type")

    def __init__(self, type_: Type, producer: Op | None = None) -> None:
        # Each stage has its own kind of type, which its verifier checks.
        self.type: Any = type_
        self.producer = producer

    @property
    def shape(self) -> Shape:
        shape: Shape = self.type.shape
        return shape

    @property
    def dtype(self) -> DType:
        dtype: DType = self.type.dtype
        return dtype

    def __repr__(self) -> str:
        return f"<value {self.type}>"


class Op:
    __slots__ = ("attrs", "kind", "location", "operands", "regions", "results")
    __match_args__ = ("kind", "operands", "attrs")

    def __init__(
        self,
        kind: OpKind,
        operands: Iterable[Value] = (),
        result_types: Iterable[Type] = (),
        attrs: Attrs | None = None,
        regions: Sequence[Block] = (),
        location: Location | None = None,
    ) -> None:
        self.kind = kind
        self.operands = tuple(operands)
        self.results = tuple([Value(type_, self) for type_ in result_types])
        self.attrs: Attrs = {} if attrs is None else attrs
        self.regions = regions
        self.location = location

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    @property
    def has_effect(self) -> bool:
        return self.kind.effect or any(op.has_effect for b in self.regions for op in b.ops[:-1])

    def walk(self) -> Iterator[Op]:
        """This op and all the ops inside it."""
        yield self
        for region in self.regions:
            yield from region.walk()

    def __repr__(self) -> str:
        return f"<op {self.kind.name}>"


class Block:
    """The single block of a region. Its last op is a terminator."""

    __slots__ = ("arguments", "ops")

    def __init__(self, argument_types: Iterable[Type] = ()) -> None:
        self.arguments = [Value(type_) for type_ in argument_types]
        self.ops: list[Op] = []

    @property
    def yielded(self) -> tuple[Value, ...]:
        return self.ops[-1].operands

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()


class Func:
    """A function. One with no ops in its body is only declared."""

    __slots__ = ("attrs", "body", "name", "private", "result_types")

    def __init__(
        self,
        name: str,
        body: Block,
        result_types: Iterable[Type] = (),
        attrs: Attrs | None = None,
        *,
        private: bool = False,
    ) -> None:
        self.name = name
        self.body = body
        self.result_types = tuple(result_types)
        self.attrs: Attrs = {} if attrs is None else attrs
        self.private = private


class Module:
    """Functions in one dialect (`graph`, `kernel` or `loops`), and read-only data by name."""

    __slots__ = ("data", "dialect", "functions")

    def __init__(
        self, dialect: str, functions: Iterable[Func] = (), data: dict[str, Array] | None = None
    ) -> None:
        self.dialect = dialect
        self.functions = {function.name: function for function in functions}
        self.data: dict[str, Array] = {} if data is None else data

    @property
    def entry(self) -> Func:
        """The one function that is not private."""
        public = [function for function in self.functions.values() if not function.private]
        require(len(public) == 1, f"a module needs one public function, not {len(public)}")
        return public[0]


def require(condition: object, message: str) -> None:
    if not condition:
        raise IRError(message)


def free_values(op: Op) -> list[Value]:
    """The values that `op` reads from outside itself, its regions included, in order of use."""
    if not op.regions:
        return list(op.operands)
    inside: set[Value] = set()
    found: dict[Value, None] = {}
    for inner in op.walk():
        found.update((value, None) for value in inner.operands if value not in inside)
        inside.update(inner.results)
        for region in inner.regions:
            inside.update(region.arguments)
    return list(found)


def attrs_key(attrs: Attrs) -> tuple[object, ...]:
    """A hashable stand-in for `attrs`, equal only for attributes that mean the same."""
    return tuple([(name, _attr_key(value)) for name, value in attrs.items()])


def _attr_key(value: object) -> object:
    if isinstance(value, np.ndarray):
        # Large constants are told apart by identity, which spares reading them.
        return (value.dtype, value.shape, value.tobytes() if value.nbytes <= 4096 else id(value))
    return value


def _verify_terminator(op: Op) -> None:
    require(not op.results, "a terminator has no results")


def terminator(name: str) -> OpKind:
    kind = OpKind(name, _verify_terminator, effect=True)
    TERMINATORS.add(kind)
    return kind


TERMINATORS: set[OpKind] = set()
RETURN = terminator("func.return")

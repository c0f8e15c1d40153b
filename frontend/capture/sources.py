"""How to get hold of an object on each call: a path from a parameter or from a fixed object."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any, TypeAlias

from graphkiln.codegen.call.plan import PlanBuilder, Register

Parameters: TypeAlias = Mapping[str, Any]


class Step(Enum):
    PARAMETER = auto()
    FIXED = auto()
    ITEM = auto()
    ATTRIBUTE = auto()
    CELL = auto()
    CALL = auto()
    # These make a new object, so each is equal only to itself.
    REGISTER = auto()
    TUPLE = auto()
    LIST = auto()
    DICT = auto()


_NEW_OBJECTS = frozenset((Step.REGISTER, Step.TUPLE, Step.LIST, Step.DICT))


class Source:
    """Equal paths are equal, also between traces. `name` is the user's spelling of the path."""

    __slots__ = ("_hash", "_identity", "key", "name", "parents", "step")

    def __init__(
        self, step: Step, key: Any = None, parents: tuple[Source, ...] = (), name: str = ""
    ) -> None:
        self.step = step
        self.key = key
        self.parents = parents
        self.name = name
        mark = id(self) if step in _NEW_OBJECTS else id(key) if step is Step.FIXED else key
        self._identity = (step, mark, parents)
        self._hash = hash(self._identity)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Source) and self._identity == other._identity

    def __str__(self) -> str:
        return self.name

    @property
    def is_fixed(self) -> bool:
        return self.step is Step.FIXED

    def starts_at(self, name: str) -> bool:
        """Whether the path leads from the parameter of that name."""
        is_parameter = self.step is Step.PARAMETER and self.key == name
        return is_parameter or any(parent.starts_at(name) for parent in self.parents)

    def item(self, key: Any, name: str | None = None) -> Source:
        return Source(Step.ITEM, key, (self,), name or f"{self}[{key!r}]")

    def attribute(self, key: str, name: str | None = None) -> Source:
        return Source(Step.ATTRIBUTE, key, (self,), name or f"{self}.{key}")

    def part(self, key: str, name: str | None = None) -> Source:
        """An attribute that cannot be rebound, so that of a fixed object is fixed too."""
        if self.is_fixed:
            return fixed(getattr(self.key, key), name or self.name)
        return self.attribute(key, name or self.name)

    def fetch(self, parameters: Parameters) -> Any:
        """The object at the end of the path now. Raises if the path leads nowhere."""
        if self.step is Step.PARAMETER:
            return parameters[self.key]
        return self._take([parent.fetch(parameters) for parent in self.parents])

    def evaluate(self, made: dict[Source, Any]) -> Any:
        """The object, given those that the path starts from. What is made on the way is added."""
        if self not in made:
            made[self] = self._take([parent.evaluate(made) for parent in self.parents])
        return made[self]

    def _take(self, parents: list[Any]) -> Any:
        match self.step:
            case Step.ITEM:
                return parents[0][self.key]
            case Step.ATTRIBUTE:
                return getattr(parents[0], self.key)
            case Step.CELL:
                return parents[0].cell_contents
            case Step.CALL:
                return self.key(*parents)
            case Step.TUPLE:
                return tuple(parents)
            case Step.LIST:
                return parents
            case Step.DICT:
                return dict(zip(self.key, parents, strict=True))
        assert self.is_fixed, "parameters and registers have to be given"
        return self.key


def parameter(name: str) -> Source:
    return Source(Step.PARAMETER, name, (), name)


def fixed(value: object, name: str = "") -> Source:
    return Source(Step.FIXED, value, (), name)


def call(function: Callable[..., Any], *arguments: Source, name: str | None = None) -> Source:
    return Source(Step.CALL, function, arguments, name or (arguments[0].name if arguments else ""))


class Loader:
    """Adds the steps of each source to a plan, once. `definitions` says what parameters are."""

    def __init__(self, plan: PlanBuilder, definitions: Mapping[str, Source]) -> None:
        self.plan = plan
        self.registers: dict[Source, Register] = {}
        self._definitions = definitions

    def __call__(self, source: Source) -> Register:
        register = self.registers.get(source)
        if register is None:
            register = self.registers[source] = self._load(source)
        return register

    def _load(self, source: Source) -> Register:
        plan, key, parents = self.plan, source.key, list(map(self, source.parents))
        match source.step:
            case Step.PARAMETER:
                return self(self._definitions[key])
            case Step.FIXED:
                return plan.constant(key)
            case Step.ITEM:
                return plan.item(parents[0], key)
            case Step.ATTRIBUTE:
                return plan.attribute(parents[0], key)
            case Step.CELL:
                return plan.cell_contents(parents[0])
            case Step.CALL:
                return plan.call(key, *parents)
            case Step.TUPLE:
                return plan.tuple_of(parents)
            case Step.LIST:
                return plan.list_of(parents)
            case Step.DICT:
                return plan.dict_of(dict(zip(key, parents, strict=True)))
        return int(key)

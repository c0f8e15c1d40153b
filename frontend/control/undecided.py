"""Values whose Python type or length depends on the path taken at run time."""

from __future__ import annotations

import math
import operator
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from graphkiln.frontend.control.context import UNBOUND, current_context
from graphkiln.frontend.errors import ConcreteValueError, TraceError
from graphkiln.frontend.facts import Facts
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import Traced, TracedArray, TracedScalar, Undecided
from graphkiln.ir.sizes import Size, Symbolic, total

if TYPE_CHECKING:
    from graphkiln.frontend.control.leaves import Form

_UNARY = ("neg", "pos", "abs", "invert")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_ARITHMETIC = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"),
    *("lshift", "rshift", "and", "or", "xor"),
)


def _dispatch() -> Any:
    """Operations become branches, which in turn make these values."""
    from graphkiln.frontend.control import dispatch

    return dispatch


def type_name(value: object) -> str:
    if isinstance(value, Traced):
        return value.describe()
    return "unbound" if value is UNBOUND else "None" if value is None else value.__class__.__name__


class Choice(Undecided):
    """`options[tag]`. An operation on it is done in a branch for each option.

    Where all options are numbers that one NumPy scalar can hold, `common` is that scalar.
    """

    __slots__ = ("common", "options", "region", "tag")

    def __init__(self, tag: Symbolic, options: Sequence[Any], common: TracedScalar | None) -> None:
        self.tag = tag
        self.options = options
        self.common = common
        self.region = active_trace().region
        current_context().undecided = True

    def possible(self, facts: Facts | None = None) -> dict[int, Any]:
        """The options that the conditions on this path have not ruled out, by their tags."""
        if facts is None:
            if not self.region.open:
                raise _out_of_scope(repr(self))
            facts = active_trace().facts
        remaining = {
            k: option
            for k, option in enumerate(self.options)
            if not facts.proves(self.tag - k - 1) and not facts.proves(k - 1 - self.tag)
        }
        return remaining or {0: self.options[0]}

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        return _dispatch().operate(function, *operands)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return _dispatch().attribute(self, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _dispatch().intercept(_dispatch().call, self, *args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return _dispatch().intercept(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        _dispatch().intercept(operator.setitem, self, key, value)

    def __iter__(self) -> Iterator[Any]:
        items = _dispatch().intercept(tuple, self)
        return iter(items if type(items) is tuple else self._refuse())

    def __len__(self) -> int:
        """`tuple` and `list` ask for it before they iterate."""
        options = self.possible().values()
        lengths = {length_of(x) if type(x) in (list, tuple) else None for x in options}
        length = lengths.pop()
        return length if type(length) is int and not lengths else self._refuse()

    def __array_ufunc__(self, ufunc: Any, method: str, /, *args: Any, **kwargs: Any) -> Any:
        return _dispatch().intercept(getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function: Any, kinds: Any, args: Any, kwargs: Any) -> Any:
        return _dispatch().intercept(function, *args, **kwargs)

    def __repr__(self) -> str:
        return f"<traced {' or '.join(map(type_name, self.options))}>"

    def __format__(self, spec: str) -> str:
        traced = (option for option in self.options if isinstance(option, Traced))
        shown = next(traced, None)
        return format(self._refuse() if shown is None else shown, spec)

    def __str__(self) -> str:
        return format(self)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ConcreteValueError(
            f"Python needs to know which of {', '.join(map(type_name, self.options))} a value is, "
            "but that depends on the path taken at run time",
            "Give it one type on all paths, or use it inside the branch that sets it.",
            self,
        )

    __bool__ = __index__ = __float__ = __complex__ = __array__ = _refuse
    __hash__ = __contains__ = __delitem__ = _refuse


def _forward(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *other: self.apply(function, self, *other)


def _reflect(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: self.apply(function, other, self)


for _name in (*_UNARY, *_COMPARISONS, *_ARITHMETIC, *(f"i{name}" for name in _ARITHMETIC)):
    setattr(Choice, f"__{_name}__", _forward(getattr(operator, f"__{_name}__")))
for _name in _ARITHMETIC:
    setattr(Choice, f"__r{_name}__", _reflect(getattr(operator, f"__{_name}__")))
for _function in (round, divmod, math.floor, math.ceil, math.trunc):
    setattr(Choice, f"__{_function.__name__}__", _forward(_function))


class Run:
    """Stands in a real list for `length` items of one form, with a column for each of its leaves.

    The list keeps its identity, and `append`, `extend` and `+` stay Python's own.
    """

    __slots__ = ("columns", "form", "length")

    def __init__(self, form: Form, columns: Sequence[TracedArray], length: Size) -> None:
        self.form = form
        self.columns = columns
        self.length = length
        current_context().undecided = True

    def __repr__(self) -> str:
        return "<traced items>"

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise unknown_length("used in a way that needs its items one by one")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        self._refuse()

    __bool__ = __index__ = __float__ = __array__ = __iter__ = __getitem__ = __call__ = _refuse
    __eq__ = __hash__ = __format__ = __str__ = _refuse


for _name in (*_UNARY, *_COMPARISONS, *_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC)):
    setattr(Run, f"__{_name}__", Run._refuse)


def is_growing(value: Any) -> bool:
    """Whether `value` is a list whose items are not all there while tracing."""
    return type(value) is list and Run in map(type, value)


def refuse_stray_runs(items: Any) -> None:
    """Python's own code moves a run into a tuple or a deque as if it were one item."""
    if type(items) in (tuple, deque) and Run in map(type, items):
        raise unknown_length("copied into a tuple or a deque")


def length_of(items: Sequence[Any]) -> Size:
    return total(item.length if type(item) is Run else 1 for item in items)


def unknown_length(use: str) -> TraceError:
    return ConcreteValueError(
        f"a list that was changed in a compiled branch or loop is {use}",
        "Turn it into an array with np.array first, or fill an array made by np.empty.",
    )


def _out_of_scope(what: str) -> TraceError:
    return TraceError(
        f"a {what} is used outside the branch or loop that computed it",
        "Pass it out in a local variable, rather than through another object.",
    )

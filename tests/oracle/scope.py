"""A program while it is being written. Each line is run as it is added, so all are valid."""

import contextlib
import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

import graphkiln as gk
from oracle.inputs import LAYOUTS, array
from oracle.rounding import Ball, UndecidedError, Watch, value_of

# What NumPy or the error analysis raises if a line does not suit its operands.
UNSUITABLE = (
    *(UndecidedError, ArithmeticError, LookupError, TypeError, ValueError, AttributeError),
    MemoryError,
)
_MOST_PARAMETERS = 7


def require(condition):
    if not condition:
        raise UndecidedError


@functools.lru_cache(4096)
def _expression(template, count):
    names = [f"_{k}" for k in range(count)]
    return compile(template.format(*names), "<term>", "eval"), names


class Term(NamedTuple):
    """An expression, and its value in each call."""

    text: str
    values: tuple

    @property
    def dims(self):
        """For each axis, its size in each call."""
        return tuple(zip(*(np.shape(value_of(x)) for x in self.values), strict=True))

    @property
    def dtype(self):
        return np.asarray(value_of(self.values[0])).dtype

    @property
    def is_exact(self):
        return not any(isinstance(x, Ball) for x in self.values)

    @property
    def is_writable(self):
        return all(isinstance(x, np.ndarray) and x.ndim and x.flags.writeable for x in self.values)


class Parameter(NamedTuple):
    dims: tuple
    dtype: str
    # The source of its argument in each call.
    texts: tuple


class Style(NamedTuple):
    """What is chosen once for a program."""

    dtypes: tuple
    values: tuple
    dims: tuple
    most_elements: int
    is_dynamic: bool
    is_smooth: bool
    has_layouts: bool


class Scope:
    """`choose(n)` gives a number below `n`."""

    def __init__(self, choose, style):
        self.choose, self.style = choose, style
        self.calls = len(style.dims[0])
        watch = Watch()
        self.modules = {"np": np, "gk": gk} if style.is_smooth else {"np": watch, "gk": watch.gk}
        self.parameters, self.captured, self.lines = {}, {}, []
        self.variables = [{} for _ in range(self.calls)]
        self.arrays, self.counters = [], []
        self.has_numbers = False
        self.depth = 0
        self._serial = itertools.count()

    def pick(self, *options):
        return options[self.choose(len(options))]

    def chance(self, percent):
        return self.choose(100) >= 100 - percent

    def shuffled(self, items):
        items = list(items)
        return [items.pop(self.choose(len(items))) for _ in range(len(items))]

    def name(self, prefix):
        return f"{prefix}{next(self._serial)}"

    def attempt(self, write, *arguments, tries=6):
        for _ in range(tries):
            with contextlib.suppress(*UNSUITABLE):
                return write(self, *arguments)
        raise UndecidedError

    def apply(self, template, *terms):
        """The term that `template` makes of `terms`. It may also mention variables."""
        code, names = _expression(template, len(terms))
        values = tuple(
            eval(
                code,
                {
                    **self.modules,
                    **known,
                    **{k: x.values[call] for k, x in zip(names, terms, strict=True)},
                },
            )
            for call, known in enumerate(self.variables)
        )
        term = Term(template.format(*(x.text for x in terms)), values)
        require(len(term.dims) <= 5 and self.fits(term.dims))
        require(not self.style.is_smooth or all(np.all(np.abs(x) < 1e6) for x in values))
        return term

    def fits(self, dims):
        return all(math.prod(x) <= self.style.most_elements for x in zip(*dims, strict=True))

    def term(self, name):
        return Term(name, tuple(known[name] for known in self.variables))

    def terms(self):
        return [self.term(name) for name in self.arrays]

    def some(self, wanted=lambda _: True):
        """An array, most often one of the latest."""
        found = list(filter(wanted, self.terms()))
        require(found)
        return self.pick(*(found[-2:] if self.chance(60) else found))

    def input(self, dims, dtype=None, values=None):
        """A new argument, or a new captured array."""
        style = self.style
        is_static = all(len(set(sizes)) == 1 for sizes in dims)
        require(self.fits(dims) and (is_static or style.is_dynamic))
        require(len(self.parameters) + len(self.captured) < _MOST_PARAMETERS + 2)
        dtype, values = dtype or self.pick(*style.dtypes), values or self.pick(*style.values)
        is_captured = bool(is_static and dims and self.arrays) and self.chance(25)
        layout = self.pick(*LAYOUTS) if style.has_layouts and self.chance(50) else None
        layout = "read-only" if is_captured else layout
        seed, texts = 4 * self.choose(250), []
        for call in range(self.calls):
            shape = tuple(sizes[call] for sizes in dims)
            options = (shape, dtype, values, seed + call * (not is_captured), layout)
            texts.append(f"array{options if layout else options[:-1]}")
        if not is_captured:
            return self.parameter(self.name("x"), Parameter(dims, dtype, tuple(texts)))
        self.captured[name := self.name("W")] = texts[0]
        return self._bind(name, texts)

    def parameter(self, name, parameter):
        self.parameters[name] = parameter
        return self._bind(name, parameter.texts)

    def _bind(self, name, texts):
        for known, text in zip(self.variables, texts, strict=True):
            known[name] = eval(text, {"array": array, "np": np}, known)
        if name[0] in "xW":
            self.arrays.insert(0, name)
        return self.term(name)

    def write(self, line, *, run=True):
        self.lines.append("    " * self.depth + line)
        if run:
            self.run(line)

    def run(self, line):
        code = compile(line, "<line>", "exec")
        for known in self.variables:
            known.update(self.modules)
            exec(code, known)

    def define(self, term):
        self.write(f"{(name := self.name('v'))} = {term.text}")
        self.arrays.append(name)
        return self.term(name)

    @contextlib.contextmanager
    def block(self, header):
        """Its lines are run once, whatever the header says, until `replay` runs them properly."""
        self.write(header, run=False)
        outer = set(self.arrays), list(self.counters)
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1
            self.arrays = [x for x in self.arrays if x in outer[0] or x[0] in "xW"]
            self.counters = outer[1]

    def replay(self):
        """Run all the lines from the start, as the body of a function."""
        body = "\n    ".join([*self.lines, "return locals()"])
        names = {"array": array, "np": np}
        captured = {name: eval(text, names) for name, text in self.captured.items()}
        namespace = {**self.modules, **captured}
        exec(f"def f({', '.join(self.parameters)}):\n    {body}", namespace)
        for call in range(self.calls):
            given = {}
            for name, parameter in self.parameters.items():
                given[name] = eval(parameter.texts[call], names, given)
            self.variables[call] = captured | namespace["f"](**given)
        # A value whose dtype or rank depends on the path is one that no library can return.
        for term in self.terms():
            require(len({(np.ndim(x), x.dtype) for x in map(value_of, term.values)}) == 1)

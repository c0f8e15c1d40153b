"""What a program must give: NumPy's outcome, or for a gradient, finite differences."""

import functools
import linecache
import re
import warnings
from typing import NamedTuple

import numpy as np

from graphkiln.frontend.errors import is_refusal
from oracle.rounding import Ball, UndecidedError, Watch
from support.compare import assert_same

# Those that programs raise on purpose.
_ERRORS = (AssertionError, IndexError, KeyError, ValueError, ZeroDivisionError)
_STEP, _DIRECTIONS = 2.0**-20, 2


class ClearError(Exception):
    """A call has said that it cannot do what NumPy does. The law allows that."""


class Outcome(NamedTuple):
    """Of one call: its results or its error, and the arguments afterwards."""

    results: tuple | None
    error: type | None
    arguments: tuple


def outcome(function, arguments):
    try:
        return Outcome(function(*arguments), None, arguments)
    except _ERRORS as error:
        kind = next(x for x in _ERRORS if isinstance(error, x))
        if is_refusal(error):
            raise
        if "has not reached it" in str(error):
            raise ClearError(error) from None
        return Outcome(None, kind, arguments)


def in_c_order(arguments):
    """As a saved model or a library takes them: each in memory of its own."""
    return tuple(np.array(x, order="C") if isinstance(x, np.ndarray) else x for x in arguments)


def module_of(source, name="<program>"):
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(compile(source, name, "exec"), namespace := {"__name__": "program"})
    return namespace


class Slope(NamedTuple):
    """The derivative along a direction, which has an array for each result."""

    direction: list
    value: float
    error: float


class Expected(NamedTuple):
    outcome: Outcome
    radii: tuple = ()
    signed_zero: bool = True
    slopes: tuple = ()
    # The one difference that docs/control-flow.md admits.
    may_copy: bool = False

    def check_in_c(self, actual, number):
        """C has no scalars, and after an error its arrays mean nothing."""
        if actual.error or self.outcome.error:
            return self.check(actual._replace(arguments=self.outcome.arguments), number)
        kinds = map(type, self.outcome.results)
        results = (
            x if x.ndim or kind is np.ndarray else x.item() if kind in (int, float) else x[()]
            for x, kind in zip(actual.results, kinds, strict=True)
        )
        return self.check(actual._replace(results=tuple(results)), number)

    def check(self, actual, number, *, aliases=False):
        wanted, call = self.outcome, f"call {number}"
        assert actual.error == wanted.error, f"{call} raises {actual.error}, not {wanted.error}"
        same = functools.partial(assert_same, signed_zero=self.signed_zero)
        same(actual.arguments, wanted.arguments, path=f"{call}: arguments")
        if wanted.error:
            return
        assert len(actual.results) == len(wanted.results), "has another number of results"
        for k, (x, y, radius) in enumerate(
            zip(actual.results, wanted.results, self.radii, strict=True)
        ):
            if (
                radius is not None
                and type(x) is type(y)
                and (x.shape, x.dtype) == (y.shape, y.dtype)
            ):
                is_near = np.isinf(radius) | (np.abs(x.astype(float) - y.astype(float)) <= radius)
                x, y = np.where(is_near, y, x), np.asarray(y)
            same(x, y, path=f"{call}: result[{k}]")
        if aliases:
            pairs = _sharing(actual), _sharing(wanted)
            if self.may_copy and set(pairs[0]) < set(pairs[1]):
                return
            assert pairs[0] == pairs[1], (
                f"{call}: results and arguments that share memory: {pairs[0]}, not {pairs[1]}"
            )
        for direction, value, error in self.slopes:
            terms = np.concatenate(
                [np.ravel(x * y) for x, y in zip(actual.results, direction, strict=True)]
            )
            assert abs(terms.sum() - value) <= error + 1e-10 * np.abs(terms).sum(), (
                f"{call}: the gradient gives the slope {terms.sum()}, not {value} within {error}"
            )

    @property
    def shares(self):
        """How many elements of the results must be exact, are bounded, and are free."""
        counts = np.zeros(3, int)
        for x, radius in zip(self.outcome.results or (), self.radii, strict=False):
            radius = np.zeros(np.shape(x)) if radius is None else radius
            is_free = ~(radius <= 0.01 * (1 + np.abs(x))) & (radius != 0)
            if self.slopes and all(x.error <= 1e-4 * (1 + abs(x.value)) for x in self.slopes):
                is_free = np.zeros_like(is_free)
            counts += [np.sum(radius == 0), np.sum((radius != 0) & ~is_free), np.sum(is_free)]
        return counts


def _sharing(call):
    return [
        (k, position)
        for k, x in enumerate(call.results)
        for position, argument in enumerate(call.arguments)
        if isinstance(x, np.ndarray) and np.shares_memory(x, argument)
    ]


class Reference:
    def __init__(self, source):
        self._plain, self._watched = module_of(source), module_of(source)
        self._may_copy = all(
            re.search(x, source) for x in ("reshape|ravel", "if |for |while |'s0'|n:|n \\+")
        )
        self.captures = any(isinstance(x, np.ndarray) for x in self._plain.values())

    def outcomes(self, arrange=lambda arguments: arguments):
        """For each call. Raises `UndecidedError` if correct compilers may differ on one."""
        expect = self._gradient if "loss" in self._plain else self._values
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            found = [expect(lambda call=call: arrange(call())) for call in self._plain["CALLS"]]
        if found[0].outcome.error:
            raise UndecidedError
        return found

    def _values(self, call):
        self._watched.update(np=(watch := Watch()), gk=watch.gk)
        watched, plain = outcome(self._watched["f"], call()), outcome(self._plain["f"], call())
        if watched.error != plain.error:
            raise UndecidedError
        radii = tuple(x.radius if isinstance(x, Ball) else None for x in watched.results or ())
        return Expected(plain, radii, not watch.zero_signs_open, may_copy=self._may_copy)

    def _gradient(self, call):
        loss, arguments = self._plain["loss"], call()
        if error := outcome(loss, call()).error:
            return Expected(Outcome(None, error, arguments))
        floats = {k: x for k, x in enumerate(arguments) if x.dtype == np.float64}
        if not floats:
            raise UndecidedError
        rng, slopes = np.random.default_rng(0), []
        for _ in range(_DIRECTIONS):
            direction = {k: rng.uniform(-1, 1, x.shape) for k, x in floats.items()}
            losses = []
            for steps in range(-2, 3):
                # As `gk.grad` copies them, which decides whether a reshape is a view.
                moved = [np.copy(x) if k in floats else x for k, x in enumerate(call())]
                for k, along in direction.items():
                    moved[k] += steps * _STEP * along
                losses.append(float(loss(*moved)))
            # Rounding, and a kink or a jump between these points, show in the higher differences.
            noise = np.abs([*np.diff(losses, 3), *np.diff(losses, 4)]).sum()
            noise += 16 * np.spacing(np.abs(losses).max())
            value = (losses[3] - losses[1]) / (2 * _STEP)
            if not np.isfinite(noise):
                raise UndecidedError
            slopes.append(Slope([*direction.values()], value, 4 * noise / _STEP))
        radii = tuple(np.full(x.shape, np.inf) for x in floats.values())
        # Only the arguments that are differentiated are copied.
        loss(*(x.copy() if k in floats else x for k, x in enumerate(arguments)))
        return Expected(
            Outcome(tuple(x.copy() for x in floats.values()), None, arguments),
            radii,
            True,
            tuple(slopes),
        )

"""Reductions that skip NaN."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.frontend.numpy_ops.arguments import NO_VALUE, delivered
from graphkiln.frontend.numpy_ops.pointwise import where as choose
from graphkiln.frontend.numpy_ops.reductions import reduce
from graphkiln.frontend.numpy_ops.registry import call, implements
from graphkiln.frontend.values import Term
from graphkiln.frontend.values.convert import as_ndarray


def _replacing_nan(a: Any, fill: float) -> Any:
    x = as_ndarray(a)
    return choose(x != x, fill, x) if x.dtype.kind in "fc" else x


def _register_filled(plain: Any, fill: float) -> None:
    @implements(getattr(np, f"nan{plain.__name__}"))
    def filled(a: Any, *args: Any, **kwargs: Any) -> Any:
        return call(plain, (_replacing_nan(a, fill), *args), kwargs)


def _register_masked(plain: Any) -> None:
    @implements(getattr(np, f"nan{plain.__name__}"))
    def masked(a: Any, *args: Any, where: Any = True, **kwargs: Any) -> Any:
        x = as_ndarray(a)
        if x.dtype.kind not in "fc":
            return call(plain, (x, *args), {"where": where, **kwargs})
        result = call(plain, (x, *args), {"where": (x == x) & where, **kwargs})
        if plain is np.mean or not (len(args) > 3 or {"ddof", "correction"} & set(kwargs)):
            return result
        # Without a degree of freedom these give NaN, where the plain ones give infinity.
        return _without_freedom(result, (x == x) & where, *args, **kwargs)


def _without_freedom(
    result: Any,
    counted: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    mean: Any = None,
    correction: Any = 0,
) -> Any:
    count = reduce(np.add, counted, axis, None, None, keepdims)
    return delivered(choose(count > ddof + correction, result, np.nan)[()], out)


def _register_extreme(name: str, ufunc: np.ufunc, fill: float) -> None:
    @implements(getattr(np, f"nan{name}"))
    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = NO_VALUE,
        where: Any = True,
    ) -> Any:
        return reduce(ufunc, a, axis, None, out, keepdims, initial, where)

    @implements(getattr(np, f"nanarg{name}"))
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        x = as_ndarray(a)
        has_number = Term(reduce(np.logical_or, x == x, axis).read()).reduce("bitwise_and")
        has_number.require(ValueError, "All-NaN slice encountered")
        return getattr(np, f"arg{name}")(_replacing_nan(x, fill), axis, out, keepdims=keepdims)


for _plain, _fill in ((np.sum, 0), (np.cumsum, 0), (np.prod, 1), (np.cumprod, 1)):
    _register_filled(_plain, _fill)
for _moment in (np.mean, np.var, np.std):
    _register_masked(_moment)
_register_extreme("max", np.fmax, -np.inf)
_register_extreme("min", np.fmin, np.inf)

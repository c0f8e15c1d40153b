"""How each peer is given a program. A peer is imported only in the process that times it.

Each function here returns a call without arguments, which has not been compiled yet.
"""

import os
import sys
from functools import partial
from types import FunctionType

import programs


def with_numpy(program, arguments):
    return partial(program, *arguments)


def with_graphkiln(program, arguments):
    os.environ["GRAPHKILN_CACHE"] = "0"
    import graphkiln as gk

    return partial(gk.function(program), *arguments)


def with_jax(program, arguments):
    import jax
    import jax_programs

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    sys.modules[program.__module__].np = jax.numpy
    compiled = jax.jit(getattr(jax_programs, program.__name__, program))
    on_device = jax.block_until_ready(jax.device_put(arguments))
    return lambda: compiled(*on_device).block_until_ready()


def with_numba(program, arguments):
    import numba

    # Numba can only call helpers that are decorated too.
    for name, value in vars(programs).copy().items():
        if isinstance(value, FunctionType):
            setattr(programs, name, numba.njit(value))
    return partial(numba.njit(getattr(program, "py_func", program)), *arguments)


def with_numba_loops(program, arguments):
    return with_numba(getattr(programs, f"{program.__name__}_by_elements", program), arguments)


PEERS = {
    "graphkiln": with_graphkiln,
    "numpy": with_numpy,
    "jax": with_jax,
    "numba": with_numba,
    "numba, rewritten as loops": with_numba_loops,
}

"""JAX's own spellings of the programs that loop, assign or use SciPy, under the same names."""

import jax.numpy as jnp
import programs
from jax import lax
from jax.scipy.special import erf


def gelu_erf(x):
    return 0.5 * x * (1 + erf(x / 2**0.5))


def heat(start):
    def step(_, u):
        inner = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        return u.at[1:-1, 1:-1].set(inner)

    return lax.fori_loop(0, programs.HEAT_STEPS, step, start)


def kalman(observations, f, h, q, r):
    def step(state, z):
        x, p = programs.kalman_step(*state, z, f, h, q, r)
        return (x, p), x

    return lax.scan(step, (jnp.zeros(4), jnp.eye(4)), observations)[1]


def rk4(s):
    return lax.scan(lambda s, _: (programs.rk4_step(s), None), s, length=programs.RK4_STEPS)[0]

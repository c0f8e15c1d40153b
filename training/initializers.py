"""`gk.initializers`: the first values of weights, with Keras's names and defaults."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphkiln.frontend.state import distributions
from graphkiln.frontend.state.layer_support import precomputed
from graphkiln.frontend.state.module import default_name
from graphkiln.frontend.state.random import new_seed, stateless
from graphkiln.frontend.tensor.tensor import Tensor, constant
from graphkiln.training.choices import chosen

# fmt: off
__all__ = [
    "Constant", "GlorotNormal", "GlorotUniform", "HeNormal", "HeUniform", "Initializer",
    "LecunNormal", "LecunUniform", "Ones", "Orthogonal", "RandomNormal", "RandomUniform",
    "TruncatedNormal", "VarianceScaling", "Zeros", "get",
]
# fmt: on

# The standard deviation of a standard normal that is cut off at 2.
_TRUNCATED_STDDEV = 0.8796256610342398


class Initializer:
    def __call__(self, shape: Any, dtype: DTypeLike | None = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a __call__(shape, dtype) method")


class Constant(Initializer):
    def __init__(self, value: Any = 0.0) -> None:
        self.value = value

    def __call__(self, shape: Any, dtype: DTypeLike | None = None) -> Any:
        return precomputed(constant, self.value, _or_float32(dtype), shape)


class Zeros(Constant):
    def __init__(self) -> None:
        super().__init__(0)


class Ones(Constant):
    def __init__(self) -> None:
        super().__init__(1)


def _or_float32(dtype: DTypeLike | None) -> np.dtype[Any]:
    return np.dtype("float32" if dtype is None else dtype)


class _Seeded(Initializer):
    """It takes a seed when it is made, so it gives the same values each time, as in Keras."""

    def __init__(self, seed: int | None = None) -> None:
        self.seed = new_seed() if seed is None else seed

    def _draw(self, sample: Any, shape: Any, *parameters: Any, dtype: DTypeLike | None) -> Tensor:
        values: Tensor = precomputed(
            stateless, self.seed, sample, shape, *parameters, _or_float32(dtype)
        )
        return values


class RandomNormal(_Seeded):
    def __init__(self, mean: float = 0.0, stddev: float = 0.05, seed: int | None = None) -> None:
        super().__init__(seed)
        self.mean, self.stddev = mean, stddev

    def __call__(self, shape: Any, dtype: DTypeLike | None = None) -> Tensor:
        return self._draw(distributions.normal, shape, self.mean, self.stddev, dtype=dtype)


class TruncatedNormal(RandomNormal):
    def __call__(self, shape: Any, dtype: DTypeLike | None = None) -> Tensor:
        sample = distributions.truncated_normal
        return self._draw(sample, shape, self.mean, self.stddev, dtype=dtype)


class RandomUniform(_Seeded):
    def __init__(
        self, minval: float = -0.05, maxval: float = 0.05, seed: int | None = None
    ) -> None:
        super().__init__(seed)
        self.minval, self.maxval = minval, maxval

    def __call__(self, shape: Any, dtype: DTypeLike | None = None) -> Tensor:
        return self._draw(distributions.uniform, shape, self.minval, self.maxval, dtype=dtype)


class Orthogonal(_Seeded):
    def __init__(self, gain: float = 1.0, seed: int | None = None) -> None:
        super().__init__(seed)
        self.gain = gain

    def __call__(self, shape: Any, dtype: DTypeLike | None = None) -> Tensor:
        if len(shape) < 2:
            raise ValueError(f"an orthogonal matrix needs two or more axes, not {tuple(shape)}")
        return self._draw(distributions.orthogonal, shape, self.gain, dtype=dtype)


class VarianceScaling(_Seeded):
    """The variance is `scale` over the number of a unit's inputs, outputs, or their mean."""

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: int | None = None,
    ) -> None:
        if mode not in ("fan_in", "fan_out", "fan_avg"):
            raise ValueError(f"mode must be fan_in, fan_out or fan_avg, not {mode!r}")
        if distribution not in ("uniform", "normal", "truncated_normal", "untruncated_normal"):
            raise ValueError(f"the distribution must be uniform or a normal, not {distribution!r}")
        super().__init__(seed)
        self.scale, self.mode, self.distribution = scale, mode, distribution

    def __call__(self, shape: Any, dtype: DTypeLike | None = None) -> Tensor:
        sizes = tuple(shape) if len(shape) > 1 else (math.prod(shape),) * 2
        fan_in, fan_out = math.prod(sizes[:-1]), math.prod(sizes[:-2]) * sizes[-1]
        fan = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}[self.mode]
        stddev = math.sqrt(self.scale / max(1, fan))
        if self.distribution == "uniform":
            limit = math.sqrt(3) * stddev
            return self._draw(distributions.uniform, shape, -limit, limit, dtype=dtype)
        if self.distribution == "untruncated_normal":
            return self._draw(distributions.normal, shape, 0, stddev, dtype=dtype)
        stddev /= _TRUNCATED_STDDEV
        return self._draw(distributions.truncated_normal, shape, 0, stddev, dtype=dtype)


class _Preset(VarianceScaling):
    _arguments: tuple[float, str, str]

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(*self._arguments, seed)


class GlorotUniform(_Preset):
    _arguments = 1.0, "fan_avg", "uniform"


class GlorotNormal(_Preset):
    _arguments = 1.0, "fan_avg", "normal"


class HeUniform(_Preset):
    _arguments = 2.0, "fan_in", "uniform"


class HeNormal(_Preset):
    _arguments = 2.0, "fan_in", "normal"


class LecunUniform(_Preset):
    _arguments = 1.0, "fan_in", "uniform"


class LecunNormal(_Preset):
    _arguments = 1.0, "fan_in", "normal"


_BY_NAME = {
    default_name(globals()[name]): globals()[name]
    for name in __all__
    if name not in ("Initializer", "get")
} | {"uniform": RandomUniform, "normal": RandomNormal}


def get(identifier: Any) -> Callable[..., Any]:
    """An initializer from its name, its class, or any callable that takes a shape and a dtype."""
    found = chosen(identifier, _BY_NAME, "initializer")
    initializer: Callable[..., Any] = found() if isinstance(found, type) else found
    return initializer

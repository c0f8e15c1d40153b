"""`Generator`: a stream of random numbers whose position is a variable."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from graphkiln.frontend.capture.trackable import Trackable
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.state import distributions
from graphkiln.frontend.state.threefry import Stream, fold_in
from graphkiln.frontend.state.variable import Variable, traced_variables
from graphkiln.frontend.tensor.backend import is_traced, xp
from graphkiln.frontend.tensor.operands import integer, integers, is_sequence, unwrap
from graphkiln.frontend.tensor.tensor import Tensor, wrap

T = TypeVar("T")


def key_of(seed: Any) -> Any:
    """An int64 from an integer of any size, or from a sequence of integers."""
    if is_sequence(seed):
        first, *others = map(key_of, seed)
        for other in others:
            first = fold_in(first, other)
        return first
    if is_traced(seed := unwrap(seed)):
        if (array := xp.asarray(seed)).dtype.kind not in "iu":
            raise TypeError(f"a seed is made of integers, not of {array.dtype}")
        return array.astype(np.int64)[()]
    high, low = divmod(operator.index(seed) + 2**63, 2**64)
    key = np.int64(low - 2**63)
    return fold_in(key, key_of(high)) if high else key


def entropy() -> int:
    if traced_variables():
        raise TraceError(
            "a seed from the operating system would be the same in every call",
            "Give a seed, or do this outside the decorated function.",
        )
    return int.from_bytes(os.urandom(8), signed=True)


class Generator(Trackable):
    """Its `state` holds a counter and a key. Each draw moves the counter on."""

    state: Variable
    # Only a global one has this: the number of passes over datasets so far, and the key.
    passes: Variable | None = None

    def __init__(
        self, copy_from: Generator | None = None, state: Any = None, alg: str | None = None
    ) -> None:
        if alg not in (None, "threefry", "auto_select"):
            raise ValueError(f"the only algorithm is 'threefry', not {alg!r}")
        if (copy_from is None) == (state is None):
            raise ValueError("give copy_from or state, or use Generator.from_seed")
        initial = copy_from.state if copy_from else state
        self.state = Variable(initial, False, name="random_state", dtype=np.int64)
        if self.state.shape != (2,):
            raise ValueError(f"a state is a counter and a key, not of shape {self.state.shape}")

    @classmethod
    def from_seed(cls, seed: Any, alg: str | None = None) -> Generator:
        return cls(state=[0, key_of(seed)], alg=alg)

    @classmethod
    def from_state(cls, state: Any, alg: str | None = None) -> Generator:
        return cls(state=state, alg=alg)

    @classmethod
    def from_non_deterministic_state(cls, alg: str | None = None) -> Generator:
        return cls.from_seed(entropy(), alg)

    @property
    def key(self) -> Tensor:
        return self.state[1]

    def reset(self, state: Any) -> None:
        self.state.assign(state, read_value=False)
        if self.passes is not None:
            self.passes.assign([0, self.key], read_value=False)

    def reset_from_seed(self, seed: Any) -> None:
        self.reset([0, key_of(seed)])

    def skip(self, delta: Any) -> None:
        """Move on as if `delta` float32 samples had been drawn."""
        self.state.assign_add([integer(delta), 0], read_value=False)

    def draw(self, sample: Callable[..., T], *args: Any) -> T:
        """`sample(stream, *args)`, which starts where the last draw ended."""
        counter, key = unwrap(self.state)
        samples = sample(stream := Stream(key, counter), *args)
        self.state[0].assign(stream.counter)
        return samples

    def normal(
        self,
        shape: Any,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        dtype: DTypeLike = np.float32,
        name: str | None = None,
    ) -> Tensor:
        return self.draw(distributions.normal, shape, mean, stddev, dtype)

    def truncated_normal(
        self,
        shape: Any,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        dtype: DTypeLike = np.float32,
        name: str | None = None,
    ) -> Tensor:
        return self.draw(distributions.truncated_normal, shape, mean, stddev, dtype)

    def uniform(
        self,
        shape: Any,
        minval: Any = 0,
        maxval: Any = None,
        dtype: DTypeLike = np.float32,
        name: str | None = None,
    ) -> Tensor:
        return self.draw(distributions.uniform, shape, minval, maxval, dtype)

    def uniform_full_int(
        self, shape: Any, dtype: DTypeLike = np.uint64, name: str | None = None
    ) -> Tensor:
        return self.draw(distributions.uniform, shape, None, None, dtype)

    def make_seeds(self, count: Any = 1) -> Tensor:
        """Seeds for the stateless functions, one in each column."""
        return wrap(self.draw(Stream.bits, integers((2, count)), 64))

    def split(self, count: int = 1) -> list[Generator]:
        """New generators, independent of each other and of this one."""
        keys = self.draw(Stream.bits, (operator.index(count),), 64)
        return [Generator(state=[0, key]) for key in keys]

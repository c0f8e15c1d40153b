"""`gk.random`: draws from the global generator, from the stream of a `seed`, or with no state."""

from __future__ import annotations

import hashlib
import operator
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from graphkiln.frontend.capture.active import current_capture, untraced
from graphkiln.frontend.capture.sources import fixed
from graphkiln.frontend.state import distributions
from graphkiln.frontend.state.generator import Generator, entropy, key_of
from graphkiln.frontend.state.threefry import Stream, fold_in
from graphkiln.frontend.state.variable import Variable
from graphkiln.frontend.tensor.backend import is_traced, xp
from graphkiln.frontend.tensor.operands import integers, unwrap
from graphkiln.frontend.tensor.tensor import Tensor, wrap

__all__ = [
    "Generator",
    "categorical",
    "get_global_generator",
    "normal",
    "set_global_generator",
    "set_seed",
    "shuffle",
    "split",
    "stateless_categorical",
    "stateless_normal",
    "stateless_shuffle",
    "stateless_truncated_normal",
    "stateless_uniform",
    "truncated_normal",
    "uniform",
]

T = TypeVar("T")


def _as_global(generator: Generator) -> Generator:
    if generator.passes is None:
        generator.passes = Variable([0, generator.key], False, name="passes", dtype=np.int64)
    return generator


with untraced():
    _GLOBAL = SimpleNamespace(generator=_as_global(Generator.from_seed(entropy())))
# How often `set_seed` has been called, and its last seed.
_SEEDING = Variable.adopt(np.zeros(2, np.int64), "global_seed", trainable=False)
# For each `seed` argument: the `set_seed` call that its counter is from, and that counter.
_COUNTERS: dict[int, Variable] = {}


class _Current(threading.local):
    """What has the global generator of this thread."""

    holder = _GLOBAL


_current = _Current()


def _global() -> Any:
    capture, holder = current_capture(), _current.holder
    if capture is None:
        return holder
    return capture.value(holder, fixed(_current).attribute("holder", "gk.random"))


class OwnStream:
    """Inside a `with`, the global generator of this thread is one that depends on `key` alone."""

    def __init__(self, key: tuple[int, ...]) -> None:
        digest = hashlib.blake2b(repr(key).encode(), digest_size=8).digest()
        generator = Generator.from_seed(int.from_bytes(digest, signed=True))
        self._holder = SimpleNamespace(generator=_as_global(generator))

    def __enter__(self) -> None:
        self._outer, _current.holder = _current.holder, self._holder

    def __exit__(self, *_: object) -> None:
        _current.holder = self._outer


def new_pass() -> tuple[Any, Any]:
    """Two ints that set a pass over a dataset apart. No other draw is moved on by this."""
    passes = get_global_generator().passes
    assert passes is not None
    count, key = unwrap(passes)
    passes.assign_add([1, 0], read_value=False)
    return key.item(), count.item()


def get_global_generator() -> Generator:
    """The generator behind the functions of this module, when they are given no `seed`."""
    generator: Generator = _global().generator
    return generator


def set_global_generator(generator: Generator) -> None:
    if not isinstance(generator, Generator):
        raise TypeError(f"expected a gk.random.Generator, not a {generator.__class__.__name__}")
    _global().generator = _as_global(generator)


def set_seed(seed: Any) -> None:
    """Start the global generator and the stream of every `seed` argument again."""
    key = key_of(entropy() if seed is None else seed)
    get_global_generator().reset([0, key])
    _SEEDING.assign([_SEEDING[0] + 1, key])


def draw(seed: Any, sample: Callable[..., T], *args: Any) -> T:
    """`sample(stream, *args)`, on the stream that a `seed` argument selects."""
    if seed is None:
        return get_global_generator().draw(sample, *args)
    seed = operator.index(seed)
    new = Variable.adopt(np.zeros(2, np.int64), f"seed_{seed}", trainable=False)
    position = _COUNTERS.setdefault(seed, new)
    (seeding, key), (counted_in, counter) = unwrap(_SEEDING), unwrap(position)
    stream = Stream(fold_in(key, key_of(seed)), counter * (counted_in == seeding))
    samples = sample(stream, *args)
    position.assign([seeding, stream.counter], read_value=False)
    return samples


def new_seed() -> Any:
    """For what takes its seed from the global generator: an int, unless this is traced."""
    seed = draw(None, Stream.bits, (), 64)
    return wrap(seed) if is_traced(seed) else int(seed)


def stateless(seed: Any, sample: Callable[..., T], *args: Any) -> T:
    return sample(Stream(key_of(seed), np.int64(0)), *args)


def normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: DTypeLike = np.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    return draw(seed, distributions.normal, shape, mean, stddev, dtype)


def truncated_normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: DTypeLike = np.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Normal samples within two standard deviations of the mean."""
    return draw(seed, distributions.truncated_normal, shape, mean, stddev, dtype)


def uniform(
    shape: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: DTypeLike = np.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Floats or integers in [minval, maxval). For floats, `maxval` is 1 by default."""
    return draw(seed, distributions.uniform, shape, minval, maxval, dtype)


def categorical(
    logits: Any,
    num_samples: Any,
    dtype: DTypeLike | None = None,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """For each row of unnormalised log-probabilities, `num_samples` class numbers."""
    return draw(seed, distributions.categorical, logits, num_samples, dtype)


def shuffle(value: Any, seed: int | None = None, name: str | None = None) -> Tensor:
    """`value` with its first axis in a random order."""
    return draw(seed, distributions.shuffle, value)


def stateless_normal(
    shape: Any,
    seed: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: DTypeLike = np.float32,
    name: str | None = None,
) -> Tensor:
    return stateless(seed, distributions.normal, shape, mean, stddev, dtype)


def stateless_truncated_normal(
    shape: Any,
    seed: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: DTypeLike = np.float32,
    name: str | None = None,
) -> Tensor:
    return stateless(seed, distributions.truncated_normal, shape, mean, stddev, dtype)


def stateless_uniform(
    shape: Any,
    seed: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: DTypeLike = np.float32,
    name: str | None = None,
) -> Tensor:
    return stateless(seed, distributions.uniform, shape, minval, maxval, dtype)


def stateless_categorical(
    logits: Any, num_samples: Any, seed: Any, dtype: DTypeLike = np.int64, name: str | None = None
) -> Tensor:
    return stateless(seed, distributions.categorical, logits, num_samples, dtype)


def stateless_shuffle(value: Any, seed: Any, name: str | None = None) -> Tensor:
    return stateless(seed, distributions.shuffle, value)


def split(seed: Any, num: Any = 2) -> Tensor:
    """`num` seeds for the stateless functions, one in each row."""
    return wrap(xp.asarray(stateless(seed, Stream.bits, integers((num, 2)), 64)))

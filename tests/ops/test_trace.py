"""The scope of traced values."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.trace import Trace
from graphkiln.frontend.values import TracedArray
from graphkiln.ir.core import Block
from graphkiln.ir.types import FLOAT32, TensorType


def new_argument(trace):
    return TracedArray.of(trace.argument(TensorType((3,), FLOAT32)))


def test_a_value_ends_with_its_trace():
    with Trace() as trace:
        x = new_argument(trace)
    with pytest.raises(TraceError, match="outside the call that traced it"):
        x + 1
    with Trace(), pytest.raises(TraceError, match="outside the call that traced it"):
        x + 1
    assert repr(x) == "<traced float32[3]>"


def test_a_value_ends_with_its_region():
    with Trace() as trace:
        x = new_argument(trace)
        with trace.inside(Block()):
            inner = x[1:] * 2
        with pytest.raises(TraceError, match="outside the branch or loop"):
            inner + 1
        assert x[1:].read().producer in trace.root.block.ops


def test_a_value_stays_on_its_thread():
    with Trace() as trace, ThreadPoolExecutor(1) as pool:
        future = pool.submit(abs, new_argument(trace))
        with pytest.raises(TraceError, match="on another thread"):
            future.result()

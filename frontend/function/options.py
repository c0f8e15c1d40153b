"""The arguments of `gk.function`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple


class Options(NamedTuple):
    """`is_method` says that the function is defined in a class, so `self` has no TensorSpec.

    `is_copy` says that it was unpickled.
    """

    input_signature: Sequence[Any] | None = None
    autograph: bool = True
    reduce_retracing: bool | None = None
    experimental_implements: str | None = None
    fastmath: bool = False
    is_method: bool = False
    is_copy: bool = False

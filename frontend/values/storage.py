"""Blocks of memory, as the graph values that they hold one after another."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.trace import Region, active_trace
from graphkiln.ir.core import Array, Value
from graphkiln.ir.sizes import Shape

if TYPE_CHECKING:
    from graphkiln.frontend.values.array import TracedArray


class Aliases(Protocol):
    """Storages that are one block of memory on some paths through the function."""

    def refresh(self) -> None:
        """Bring the writes to each into the others."""


# From a real array and a shape, the view that NumPy gives. None where it makes a copy.
ViewMaker: TypeAlias = Callable[[Array, Any], Array | None]


def reshaped_view(real: Array, shape: tuple[int, ...]) -> Array | None:
    try:
        return np.reshape(real, shape, copy=False)
    except ValueError:
        return None


class Derivation(NamedTuple):
    """`make` gives `value` as a view of the real `base`, if NumPy does."""

    base: TracedArray
    make: ViewMaker
    value: Value


class Storage:
    """The memory that an array and all its views share.

    An `external` storage belongs to the caller. Its `strides`, in bytes, are given if it is not
    C-contiguous: they decide where NumPy would copy, and never how `value` is indexed.
    """

    __slots__ = (
        "aliases",
        "byte_order_matters",
        "derivation",
        "external",
        "is_mapped",
        "is_swapped",
        "layout_known",
        "layout_sensitive",
        "refusal",
        "region",
        "stale",
        "strides",
        "twins",
        "value",
        "writeable",
        "written",
    )

    def __init__(
        self,
        value: Value,
        *,
        external: bool = False,
        writeable: bool = True,
        strides: Shape | None = None,
        region: Region | None = None,
    ) -> None:
        self.value = value
        self.external = external
        self.writeable = writeable
        self.written = False
        self.strides = strides
        self.region = region or active_trace().region
        self.aliases: Aliases | None = None
        # False where NumPy may have chosen another order of the axes in memory.
        self.layout_known = True
        # Whether an array shares this memory, or does not, because of some array's layout.
        self.layout_sensitive = False
        # Copies that may be this very memory in NumPy. A write makes them `stale`.
        self.twins: tuple[Storage, ...] = ()
        self.stale = False
        # Whether the caller's array is byte-swapped or an `np.memmap`, and if the first counts.
        self.is_swapped = self.is_mapped = self.byte_order_matters = False
        self.derivation: Derivation | None = None
        # The cause and the way out, if a write is allowed in NumPy and cannot be compiled.
        self.refusal: tuple[str, str] | None = None

    def read(self) -> Value:
        if self.stale:
            raise _unknown_sharing()
        if self.aliases is not None:
            self.aliases.refresh()
        return self.value

    def write(self, value: Value) -> None:
        trace = active_trace()
        if self.refusal:
            raise TraceError(*self.refusal)
        for twin in self.twins:
            twin.lose_track()
        trace.layout_matters |= self.layout_sensitive
        for watcher in trace.watchers:
            watcher(self)
        self.value, self.written = value, True

    def lose_track(self) -> None:
        """Record that a write to another storage may or may not have changed this one."""
        if self.external:
            raise _unknown_sharing()
        self.stale = True

    def may_alias(self, original: Storage) -> None:
        """Record that this copy of `original` may be a view of it in NumPy."""
        self.twins = (original, *original.twins)
        self.refusal = original.refusal
        for twin in self.twins:
            twin.twins += (self,)

    def derive(self, base: TracedArray, make: ViewMaker) -> None:
        """Like `may_alias`. If this is returned unchanged, `make` lets NumPy settle the matter."""
        self.may_alias(base.storage)
        self.derivation = Derivation(base.viewed(base.index_map), make, self.value)
        active_trace().has_derivations = True


def _unknown_sharing() -> TraceError:
    return TraceError(
        "an array is written to after a .view(dtype), or a reshape that gives a view for some "
        "sizes or layouts and a copy for others, so it is not known which arrays see the write",
        "Call .copy() on the array before reshaping it.",
    )

"""Decides when a buffer may be overwritten, and first saves what is still needed of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from graphkiln.ir import kernel
from graphkiln.ir.core import Value
from graphkiln.ir.kernel import is_resizable
from graphkiln.ir.sizes import symbols_of
from graphkiln.lowering.kernels.writer import Writer, dense
from graphkiln.lowering.work import is_tiny_buffer


def is_plain_allocation(buffer: Value) -> bool:
    """Whether `buffer` is new memory of one size, which is too large for the stack."""
    op = buffer.producer
    allocated = op is not None and op.kind is kernel.alloc
    return allocated and not is_resizable(buffer) and not is_tiny_buffer(buffer.type)


class Ownership:
    def __init__(self, writer: Writer, entry_sizes: Iterable[str]) -> None:
        self.writer = writer
        self.places = writer.places
        self.entry_sizes = frozenset(entry_sizes)
        # The buffer of a written argument holds nothing but the versions of that argument.
        self.reserved: dict[Value, set[Value]] = {}
        self.swapped: set[Value] = set()

    def reusable(self, value: Value, becoming: Value, *, varying: bool = False) -> Value | None:
        """The buffer of `value`, if the next version `becoming` may take it over."""
        buffer = self.places.whole_buffer(value)
        if buffer is None or buffer not in self.writer.owned:
            return None
        if buffer in self.reserved and becoming not in self.reserved[buffer]:
            return None
        return buffer if is_resizable(buffer) or not varying else None

    def claim(
        self, value: Value, becoming: Value, survivors: Iterable[Value], *, varying: bool = False
    ) -> Value:
        """A buffer that holds `value`, and that none of `survivors` depends on.

        If `varying`, it can be resized.
        """
        if value not in self.places.stored and self.places.address(value, (0,) * value.type.rank):
            self.writer.store(value)
        buffer = self.reusable(value, becoming, varying=varying)
        if buffer is not None and (value not in survivors or buffer in self.reserved):
            self.vacate(buffer, survivors)
            return buffer
        if not varying:
            return self.writer.copy(value)
        buffer = self.writer.allocate(0, value.dtype, resizable=True)
        self.resize_and_write(value, buffer)
        return buffer

    def vacate(self, buffer: Value, survivors: Iterable[Value]) -> None:
        for value in self.places.readers(buffer, survivors):
            self.writer.move_out(value)

    def resize_and_write(self, value: Value, buffer: Value, **attrs: object) -> None:
        self.writer.builder.add(kernel.resize, [buffer], (), (), shape=value.shape, **attrs)
        self.writer.write(value, value.shape, dense(buffer, value.shape))

    def deliver(self, values: Sequence[Value], homes: Sequence[Value]) -> None:
        """Put each of `values` in its home, as if all at once."""
        # The positions of the values that may read each buffer. Only a swap adds to a home's.
        readers: defaultdict[Value | None, set[int]] = defaultdict(set)
        for position, value in enumerate(values):
            for buffer in self.places.buffers_read(value):
                readers[buffer].add(position)
        for position, (value, home) in enumerate(zip(values, homes, strict=True)):
            held = self.places.whole_buffer(value)
            if held is home or self._swap(value, home):
                readers[held] |= readers[home]
            else:
                self.vacate(home, [values[k] for k in sorted(readers[home]) if k > position])
                self._overwrite(value, home)
            self.writer.owned.discard(home)

    def _overwrite(self, value: Value, home: Value) -> None:
        if is_resizable(home):
            self.vacate(home, [value])
            self.resize_and_write(value, home)
        elif not self.writer.write_in_place(value, value.shape, dense(home, value.shape)):
            self.writer.move_out(value)
            if not self._swap(value, home):
                self.writer.write(value, value.shape, dense(home, value.shape))

    def _swap(self, value: Value, home: Value) -> bool:
        """Exchange memory with the buffer that holds `value`, if both lie in the workspace."""
        buffer = self.places.whole_buffer(value)
        if buffer is None or buffer not in self.writer.owned or buffer.type != home.type:
            return False
        in_workspace = symbols_of((home.type.size,)) <= self.entry_sizes
        if not (in_workspace and is_plain_allocation(buffer) and is_plain_allocation(home)):
            return False
        self.writer.builder.add(kernel.swap, [home, buffer])
        self.places.exchange(home, buffer)
        self.swapped.update((home, buffer))
        return True

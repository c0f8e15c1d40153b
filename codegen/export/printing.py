"""`gk.print` in a library: the text that Python would write, handed to the context's callback."""

from __future__ import annotations

import numpy as np

from graphkiln.codegen.emit.sizes import SizeWriter
from graphkiln.codegen.export import numerals
from graphkiln.codegen.export.numerals import letters, put, put_letters
from graphkiln.codegen.export.support import Support
from graphkiln.codegen.runtime.builder import Body, Routine, Word
from graphkiln.ir.floats import is_bfloat16
from graphkiln.ir.formatting import as_bytes
from graphkiln.ir.graph.host import Printout
from graphkiln.ir.signature import Callback
from graphkiln.ir.types import DType

# The others show strings.
STYLES = ("tensor", "complex", "number")


def define_print(support: Support, symbol: str, callback: Callback) -> None:
    """Define `i64 symbol(ptr context, sizes..., arrays...)` for one `graph.print`."""
    printout, r = Printout.of(callback.key), Routine(support)
    assert printout is not None
    context = r.address_of("%context")
    r.give_if(r.address_of(r.let("load ptr, ptr %context")).equals(0))
    symbols = {name: r.fresh() for name in callback.sizes}
    arrays = [r.fresh() for _ in callback.inputs]
    sizes, outlet = SizeWriter(r, symbols), numerals.open_outlet(r, context)
    _write_text(r, support, outlet, printout.texts[0])
    shown = zip(arrays, callback.inputs, printout.styles, printout.texts[1:], strict=True)
    for array, (shape, dtype), style, text in shown:
        is_pair = style == "complex" or (style == "number" and bool(shape))
        shape, item = shape[: len(shape) - is_pair], _item(dtype, style, is_pair=is_pair)
        if shape:
            axes = r.array(2 * len(shape))
            for axis, size in enumerate(shape):
                axes[axis] = Word(r, sizes.value(size))
            ends = max(-1, min(printout.summarize, 2**60))
            r.call(_summary(item), outlet, r.address_of(array), axes, len(shape), ends)
        else:
            r.call(item, outlet, r.address_of(array), 0)
        _write_text(r, support, outlet, text)
    r.call(numerals.flush, outlet)
    r.do("ret i64 0")
    parameters = ["ptr %context", *(f"i64 {x}" for x in symbols.values())]
    parameters += [f"ptr {array}" for array in arrays]
    header = f"internal i64 {symbol}({', '.join(parameters)}) {support.attributes}"
    support.definitions[symbol] = r.definition(header)


def _write_text(r: Routine, support: Support, outlet: Word, text: str) -> None:
    # A NUL would end the C string early.
    if encoded := as_bytes(text).replace(b"\0", rb"\0"):
        address = r.address_of(support.weights.symbol(np.frombuffer(encoded, np.uint8)))
        r.call(put_text, outlet, address, len(encoded))


def put_text(r: Routine, outlet: Word, text: Word, length: Word) -> None:
    with r.count(length) as number:
        r.call(put, outlet, (text + number).narrow("i8", 0))


def _item(dtype: DType, style: str, *, is_pair: bool) -> Body:
    """The routine that writes one element of an array."""
    bits = 8 * dtype.itemsize

    def item(r: Routine, outlet: Word, array: Word, number: Word) -> None:
        def load(index: Word) -> Word:
            value = r.let(f"load i{bits}, ptr {array.pointer(index, f'i{bits}')}")
            widen = "zext" if dtype.kind == "u" else "sext"
            return Word(r, value) if bits == 64 else r.value(f"{widen} i{bits} {value} to i64")

        if is_pair:
            parts = load(number * 2), load(number * 2 + 1)
            (_python_complex if style == "number" else _pair)(r, outlet, *parts, bits)
        elif is_bfloat16(dtype):
            r.call(numerals.put_float, outlet, load(number) << 16, 32, numerals.GENERAL)
        elif dtype.kind == "f":
            how = numerals.PYTHON if style == "number" else numerals.GENERAL
            r.call(numerals.put_float, outlet, load(number), bits, how)
        elif dtype.kind == "b":
            no, yes = map(letters, ("False", "True") if style == "number" else "01")
            r.call(put_letters, outlet, load(number).equals(0).choose(no, yes))
        else:
            write = numerals.put_unsigned if dtype.kind == "u" else numerals.put_signed
            r.call(write, outlet, load(number))

    item.__name__ = f"put_{style}_{dtype}" + "_pair" * is_pair
    return item


def _pair(r: Routine, outlet: Word, real: Word, imaginary: Word, bits: int) -> None:
    for mark, part in zip("(,", (real, imaginary), strict=True):
        r.call(put, outlet, ord(mark))
        r.call(numerals.put_float, outlet, part, bits, numerals.GENERAL)
    r.call(put, outlet, ord(")"))


def _python_complex(r: Routine, outlet: Word, real: Word, imaginary: Word, bits: int) -> None:
    infinity = int(np.array(np.inf, f"f{bits // 8}").view(f"i{bits // 8}"))
    with r.when(real.differs(0)):
        r.call(put, outlet, ord("("))
        r.call(numerals.put_float, outlet, real, bits, numerals.SHORTEST)
        with r.when((imaginary >= 0) | (imaginary & (1 << bits - 1) - 1 > infinity)):
            r.call(put, outlet, ord("+"))
    r.call(numerals.put_float, outlet, imaginary, bits, numerals.SHORTEST)
    r.call(put_letters, outlet, real.differs(0).choose(letters("j)"), letters("j")))


def put_gap(r: Routine, outlet: Word, depth: Word, rank: Word) -> None:
    """What lies between two items inside `depth` brackets."""
    with r.count(rank - depth):
        r.call(put, outlet, ord("\n"))
    with r.count(depth.equals(rank).choose(1, depth)):
        r.call(put, outlet, ord(" "))


def _summary(item: Body) -> Body:
    """The routine that writes an array in brackets. It does not recurse, so its stack is known."""

    def summary(r: Routine, outlet: Word, array: Word, shape: Word, rank: Word, ends: Word) -> None:
        index, depth, begins = shape.at(rank), r.variable(0), r.variable(1)
        with r.loop() as loop:
            with r.when(begins.equals(1) & depth.equals(rank)):
                number = r.variable(0)
                with r.count(rank) as each:
                    number.set(number * shape[each] + index[each])
                r.call(item, outlet, array, number)
            with r.when(begins.equals(1) & (depth < rank)):
                r.call(put, outlet, ord("["))
                index[depth] = -1
                depth.set(depth + 1)
            axis = depth - 1
            count, position = shape[axis], r.variable(index[axis] + 1)
            with r.when((position > 0) & (position < count)):
                r.call(put_gap, outlet, depth, rank)
            with r.when(position.equals(ends) & (ends * 2 < count)):
                r.call(put_letters, outlet, letters("..."))
                position.set(count - ends)
                with r.when(ends > 0):
                    r.call(put_gap, outlet, depth, rank)
            index[axis] = position
            begins.set((position < count).choose(1, 0))
            with r.when(position >= count):
                r.call(put, outlet, ord("]"))
                depth.set(axis)
            loop.leave_if(depth.equals(0))

    summary.__name__ = f"{item.__name__}_array"
    return summary

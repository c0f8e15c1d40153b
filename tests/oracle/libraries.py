"""Calls an exported function as a C program would, with a forbidden page beside each buffer."""

import builtins
import contextlib
import ctypes
import re
from unittest import mock

import numpy as np

from graphkiln.codegen.emit import instructions
from graphkiln.codegen.emit.syntax import element_bytes
from graphkiln.ir.loops import ops
from graphkiln.ir.types import BYTES
from oracle.reference import Outcome
from support.graphs import fenced, fenced_bytes

_MOST_POISONED = 1 << 20


_LARGEST_WORKSPACE = 1 << 32


def blank(shape, dtype, at_end):
    """Each byte is 255, so a float that is read before it is written is NaN."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    made = fenced_bytes(size, at_end)
    made[:_MOST_POISONED] = 255
    return made.view(dtype).reshape(shape)


def sizes_of(signature, arguments):
    """The dynamic sizes by name, in order of first appearance."""
    pairs = zip(signature, arguments, strict=True)
    sizes = (pair for spec, x in pairs for pair in zip(spec.shape, x.shape, strict=True))
    return {name: size for name, size in sizes if isinstance(name, str)}


class Library:
    """The function `f`, whose `header` says how it is called. `address` finds a symbol."""

    def __init__(self, header, address, signature):
        self._address, self._signature = address, signature
        self._has_context = "f_context" in header
        self._errors = {int(n): x for x, n in re.findall(r"#define F_ERROR_(\w+) (\d+)", header)}
        self._capacities = dict(re.findall(r"#define F_OUT(\d+)_CAPACITY (\d+)", header))
        self._outputs = re.findall(r"\* out(\d+) +out +(\w+)\[(.*?)\](?:,.*)?$", header, re.M)
        self._size_names = re.findall(
            r"int64_t (\w+)", re.search(r"f_workspace_bytes\(.*?\)", header, re.S)[0]
        )

    def _call(self, name, result, *words):
        words = [x.ctypes.data if isinstance(x, np.ndarray) else x for x in words]
        return ctypes.CFUNCTYPE(result, *[ctypes.c_int64] * len(words))(self._address(name))(*words)

    def run(self, arguments, at_end):
        sizes = list(sizes_of(self._signature, arguments).values())
        known = dict(zip(self._size_names, sizes, strict=True))
        known |= {"min": min, "max": max, "floordiv": int.__floordiv__}
        inputs = [fenced(np.asarray(x), at_end) for x in arguments]
        outputs = []
        for number, dtype, shape in self._outputs:
            if number in self._capacities:
                rank = len(eval(f"[{shape.replace('?', '0')}]", known))
                outputs.append(
                    [blank(int(self._capacities[number]), dtype, at_end), blank(rank, "i8", at_end)]
                )
            else:
                outputs.append(
                    [blank([max(n, 0) for n in eval(f"[{shape}]", known)], dtype, at_end)]
                )
        needed = self._call("f_workspace_bytes", ctypes.c_int64, *sizes)
        if not 0 <= needed <= _LARGEST_WORKSPACE:
            # Sizes that only the capacity bounds may multiply up.
            return Outcome(None, "CapacityError", ())
        workspace = blank(needed + -needed % 64, "u1", at_end)
        with self._context() as context:
            buffers = (x for output in outputs for x in output)
            status = self._call("f", ctypes.c_int, *context, *sizes, *inputs, *buffers, workspace)
        if status:
            kind = self._errors[status].title().replace("_", "") + "Error"
            return Outcome(None, getattr(builtins, kind, kind), ())
        results = [x[: np.prod(late[0])].reshape(late[0]) if late else x for x, *late in outputs]
        return Outcome(tuple(results), None, tuple(x if x.ndim else x[()] for x in inputs))

    @contextlib.contextmanager
    def _context(self):
        if not self._has_context:
            yield []
            return
        context = np.zeros(self._call("f_context_bytes", ctypes.c_int64), "u1")
        self._call("f_init", None, context)
        yield [context]
        self._call("f_destroy", None, context)


class Fences:
    """Moves each temporary, scratch row, stack array and constant to fenced memory of its own."""

    def __init__(self):
        self._moved, self._at_end, self._alignment = {}, True, 1
        self._callback = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(self._move)

    def start_call(self, at_end):
        self._moved, self._at_end = {}, at_end

    def _move(self, address, size):
        if (address, size) not in self._moved:
            room = max(size, 0) + -size % self._alignment
            moved = self._moved[address, size] = blank(room, "u1", self._at_end)
            ctypes.memmove(moved.ctypes.data, address, max(size, 0))
        return self._moved[address, size].ctypes.data

    @contextlib.contextmanager
    def emitting(self, module):
        """For the code that is made of `module`, a `loops` stage, meanwhile."""
        functions = [x for x in module.functions.values() if x.body.ops]
        all_ops = [op for x in functions for op in x.body.walk()]
        self._alignment = max([1, *(int(op.attrs.get("alignment", 1)) for op in all_ops)])
        # The workspace, and the scratch of each kernel that the entry launches.
        launched = {
            op.attrs["callee"].name for op in module.entry.body.walk() if op.kind is ops.call
        }
        takers = [module.entry, *(x for x in functions if x.name in launched)]
        pools = {x.body.arguments[-1] for x in takers if x.body.arguments[-1].type == BYTES}
        callback = ctypes.cast(self._callback, ctypes.c_void_p).value

        def moving(rule):
            def emit(w, op):
                address, item = rule(w, op), element_bytes(op.result.type)
                if op.kind is not ops.view:
                    size = op.result.type.size * item
                elif op.operands[0] in pools:
                    size = w.let(f"mul i64 {w.names[op.operands[2]]}, {item}")
                else:
                    return address
                return w.let(
                    f"call ptr inttoptr (i64 {callback} to ptr)(ptr {address}, i64 {size})"
                )

            return emit

        kinds = (ops.view, ops.alloca, ops.get_global)
        with mock.patch.dict(instructions.RULES, {x: moving(instructions.RULES[x]) for x in kinds}):
            yield

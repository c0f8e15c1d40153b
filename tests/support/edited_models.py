"""Saved models whose graphs are edited by someone who also mends the checksums."""

import hashlib
import json
import math
import re

import numpy as np

import graphkiln as gk
from graphkiln.formats.saved_model import folder
from graphkiln.ir.errors import IRError
from graphkiln.ir.graph import control, convolution, indexing, reductions, views
from graphkiln.ir.graph.interpreter import _Interpreter
from graphkiln.ir.types import TensorType


def edit_manifest(path, change):
    manifest = json.loads((path / "manifest.json").read_text())
    change(manifest)
    manifest["sha256"] = folder._checksum(manifest)
    (path / "manifest.json").write_text(json.dumps(manifest))


def graph_file(path):
    (file,) = path.glob("*.mlir")
    return file


def replace_graph(path, text):
    (file := graph_file(path)).write_bytes(data := text.encode())
    listed = {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    edit_manifest(path, lambda manifest: manifest["files"].update({file.name: listed}))


def without_checks(text):
    return re.sub(r'.*"graph.check".*\n', "", text)


def element(x, at):
    x[at[0]] = x[at[1]] * 2
    return x[at[0] + 1]


def window(x, at):
    return x[at[0] : at[1] : at[2]], x[2:7] * x[:5], x[::-2]


def picked(x, at):
    y = x.copy()
    np.add.at(y, at, 1)
    return x[at], y[x > 0.5], x.argmax()


def reshaped(x, at):
    return x[: at[0] * at[1]].reshape(at[0], at[1]).T @ np.ones(at[0], x.dtype), x.reshape(-1, 2)


def recurrence(x, at):
    y, total = np.zeros_like(x), 0.0
    for i in range(1, len(x)):
        for j in range(i):
            y[i] += x[j] * y[i - j - 1] + 1
        total += y[i]
    return y + total


def growing(x, at):
    a, b, k = x[:1].copy(), x[:2].copy(), 0
    while k < at[0]:
        a, b = np.concatenate([a, b[-1:]]), b + 1 if x[k] > 0.5 else np.tile(b, 2)
        k += 1
    return a.cumsum(), b * 2


def convolved(x, at):
    image, filter_ = x.reshape(1, -1, 2, 1), np.ones((3, 2, 1, 2), np.float32)

    def loss(image, filter_):
        y = gk.nn.conv2d(image, filter_, 1, "SAME")
        return gk.reduce_sum(gk.nn.max_pool2d(y, 2, 2, "VALID") ** 2)

    return gk.grad(loss, (0, 1))(image, filter_)


def taped(x, at):
    def loss(x):
        total = x[0]
        for i in range(len(x)):
            total = np.sin(total) * x[i]
        return total

    return gk.grad(loss)(x)


SUBJECTS = (element, window, picked, reshaped, recurrence, growing, convolved, taped)


def save(subject, path):
    specs = [gk.TensorSpec([None]), gk.TensorSpec([3], np.int64)]
    gk.saved_model.save(gk.function(subject, specs), path)
    return path


class OutOfBounds(AssertionError):
    pass


class TooLong(Exception):
    """The run may be right, but needs more time or memory than a test has."""


class StrictInterpreter(_Interpreter):
    """Holds each op to what its definition asks, with the sizes that it has in this run."""

    def __init__(self):
        super().__init__({}, quiet=True)
        self.steps = 0

    def execute(self, op, operands):
        self.steps += 1
        attrs = {name: self.concrete(x) for name, x in op.attrs.items()}
        shapes = [] if op.regions else [self.concrete(x.shape) for x in op.results]
        _hold(min((n for shape in shapes for n in shape), default=0) >= 0, op)
        sizes = [*shapes, attrs.get("low", ()), attrs.get("high", ()), attrs.get("window", ())]
        if self.steps > 20_000 or any(math.prod(filter(None, x)) > 20_000 for x in sizes):
            raise TooLong
        _hold(_is_defined(op.kind, operands, shapes, attrs), op)
        if op.kind in (indexing.gather, indexing.scatter):
            first = 1 + (op.kind is indexing.scatter)
            pairs = zip(operands[first:], operands[0].shape, strict=False)
            operands = [*operands[:first], *(x.clip(0, n - 1) for x, n in pairs)]
        if 0 in attrs.get("sizes", ()) and "starts" in attrs:
            is_slice = op.kind is views.slice_
            return [np.zeros(shapes[0], op.result.dtype) if is_slice else operands[0]]
        return super().execute(op, operands)

    def assign(self, values, arrays):
        super().assign(values, arrays)
        for value, array in zip(values, arrays, strict=True):
            _hold(self.concrete(value.shape) == array.shape, value)


def _hold(condition, culprit):
    if not condition:
        raise OutOfBounds(repr(culprit))


def _is_defined(kind, operands, shapes, attrs):
    if kind is control.bind:
        return 0 <= operands[0] <= 2**47
    if kind is views.reshape:
        return operands[0].size == math.prod(shapes[0])
    if kind in (views.slice_, indexing.update):
        axes = zip(operands[0].shape, attrs["starts"], attrs["steps"], attrs["sizes"], strict=True)
        return all(
            count >= 0 and all(0 <= start + k * step < n for k in (0, count - 1) if count)
            for n, start, step, count in axes
        )
    if kind in (indexing.gather, indexing.scatter):
        count = len(operands) - 1 - (kind is indexing.scatter)
        return not operands[-1].size or all(operands[0].shape[:count])
    if kind in (reductions.argmax, reductions.argmin):
        return operands[0].shape[attrs["axis"]] > 0
    if kind in (
        convolution.pool,
        convolution.convolve,
        convolution.convolve_transposed,
        convolution.convolve_filter,
    ):
        # With every size an integer, the type rule tests all that is needed.
        try:
            kind.infer(*(TensorType(x.shape, x.dtype) for x in operands), **attrs)
        except IRError:
            return False
    return True

"""Random graphs of views, reductions, products, updates, branches and loops.

Values stay whole numbers of at most two digits, so every order of summing gives the same bits.
"""

import itertools
import random

import numpy as np

from graphkiln.ir.core import Block
from graphkiln.ir.graph import control, indexing, reductions, sources, views
from graphkiln.ir.graph import elementwise as ew
from graphkiln.ir.graph.builder import GraphBuilder
from graphkiln.ir.sizes import ceildiv, evaluate, floordiv, maximum, minimum, product, symbol
from graphkiln.ir.types import INT64, TensorType

SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 31, 33, 40, 67, 130)
MOST_ELEMENTS = 150_000


class RandomGraph:
    dtypes = ("f4", "f4", "f8", "i4", "i8")
    chance_of_symbols = 0.4

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.dtype = np.dtype(self.random.choice(self.dtypes))
        self.names = (f"s{number}" for number in itertools.count())
        # The largest value of each symbol. All are at least 1.
        self.sizes = {name: self.random.choice(SIZES) for name in "nm"}
        self.extents = [self.random.choice(SIZES) for _ in range(3)]
        symbols = tuple(map(symbol, "nm")) if self.random.random() < self.chance_of_symbols else ()
        self.extents += symbols
        shapes = [self.shape(), self.shape(), symbols or self.shape()]
        self.b = GraphBuilder(Block(TensorType(shape, self.dtype) for shape in shapes))
        arguments = list(self.b.block.arguments)
        self.values = list(arguments)
        self.depth = 0
        self.steps(self.random.randint(3, 14))
        results, written = self.ending(arguments)
        self.module = self.b.finish("f", results, inputs="xyz", written=written)
        self.numbers = np.random.default_rng(seed)
        self.arrays = self.arguments(self.sizes)

    def ending(self, arguments):
        """The values to return, and the positions of the written arguments."""
        results = [*self.values[-2:], self.pick()]
        if self.random.random() < 0.4:
            return [*results, self.changed(self.changed(arguments[0]))], [0]
        return results, []

    def arguments(self, sizes):
        shapes = ([evaluate(n, sizes) for n in x.shape] for x in self.module.entry.body.arguments)
        least = 0 if self.dtype.kind == "u" else -9
        return [self.numbers.integers(least, 10, shape).astype(self.dtype) for shape in shapes]

    def fits(self, shape):
        return len(shape) <= 4 and evaluate(product(shape), self.sizes) <= MOST_ELEMENTS

    def shape(self):
        shape = tuple(self.random.choices(self.extents, k=self.random.choice([1, 2, 2, 2, 3])))
        return shape if self.fits(shape) else shape[:2]

    def pick(self):
        return self.random.choice(self.values[-3:] if self.random.random() < 0.6 else self.values)

    def number(self, value, dtype=None):
        return self.b.constant(value, dtype or self.dtype)

    def tamed(self, value):
        low = self.b.emit(ew.minimum, value, self.number(9))
        return self.b.emit(ew.maximum, low, self.number(-9))

    def like(self, shape):
        """Some value of `shape`: an earlier one if there is one, else one that is stretched."""
        same = [x for x in self.values if x.shape == shape]
        if same and self.random.random() < 0.8:
            return self.random.choice(same[-3:])
        for value in self.random.sample(self.values, len(self.values)):
            for axes in itertools.combinations(range(len(shape)), len(value.shape)):
                if axes and all(n in (1, shape[k]) for n, k in zip(value.shape, axes, strict=True)):
                    return self.b.emit(views.broadcast, value, shape=shape, axes=axes)
        if not shape:
            return self.number(3)
        ramp = self.b.emit(
            ew.bitwise_and, self.b.emit(sources.iota, length=shape[-1]), self.number(7, INT64)
        )
        ramp = self.b.emit(ew.cast, ramp, dtype=self.dtype)
        return self.b.emit(views.broadcast, ramp, shape=shape, axes=(len(shape) - 1,))

    def makers(self):
        makers = [self.arithmetic] * 4 + [self.reduce, self.normalize, self.matmul, self.update] * 2
        makers += [self.slice, self.transpose, self.reshape, self.concatenate, self.position]
        makers += [self.gather, self.scatter, self.scan, self.shifted]
        return makers + ([self.branch, self.loop] if self.depth < 2 else [])

    def steps(self, count):
        makers = self.makers()
        for _ in range(count):
            x = self.pick()
            made = (self.random.choice(makers) if x.shape else self.arithmetic)(x)
            self.values += made if isinstance(made, list) else [made]

    def arithmetic(self, x):
        kind = self.random.choice([ew.add, ew.subtract, ew.multiply, ew.maximum, ew.less])
        y = self.like(x.shape if self.random.random() < 0.8 else ())
        if kind is ew.less:
            return self.b.emit(ew.select, self.b.emit(kind, x, y), self.like(x.shape), y)
        return self.tamed(self.b.emit(kind, x, y))

    def axis(self, x):
        return self.random.randrange(len(x.shape))

    def reduce(self, x, axes=None):
        axes = axes or tuple(sorted({self.axis(x), self.axis(x)}))
        combine = self.random.choice(["add", "add", "maximum", "minimum"])
        return self.tamed(self.b.emit(reductions.reduce, x, combine=combine, axes=axes))

    def normalize(self, x):
        axis = self.random.choice([self.axis(x), len(x.shape) - 1])
        kept = tuple(k for k in range(len(x.shape)) if k != axis)
        spread = self.b.emit(views.broadcast, self.reduce(x, (axis,)), shape=x.shape, axes=kept)
        return self.tamed(self.b.emit(ew.subtract, x, spread))

    def position(self, x):
        found = self.b.emit(
            self.random.choice([reductions.argmax, reductions.argmin]), x, axis=self.axis(x)
        )
        return self.b.emit(
            ew.cast, self.b.emit(ew.bitwise_and, found, self.number(7, INT64)), dtype=self.dtype
        )

    def scan(self, x):
        return self.tamed(self.b.emit(reductions.scan, x, combine="add", axis=self.axis(x)))

    def matmul(self, x):
        shape = (*x.shape[:-2], x.shape[-1], self.random.choice(self.extents))
        if len(x.shape) < 2 or not (self.fits(shape) and self.fits((*x.shape[:-1], shape[-1]))):
            return x
        y = self.like(shape)
        if self.random.random() < 0.4:
            order = (*range(len(shape) - 2), len(shape) - 1, len(shape) - 2)
            y = self.b.emit(views.transpose, self.like(tuple(shape[k] for k in order)), order=order)
        return self.tamed(self.b.emit(reductions.matmul, x, y))

    def window(self, x):
        parts, dropped = [], []
        for axis, n in enumerate(x.shape):
            half, rest = floordiv(n + 1, 2), maximum(n - 1, 1)
            choices = [
                (0, 1, n),
                (0, 1, n),
                (n - 1, -1, n),
                (0, 2, half),
                (n - rest, 1, rest),
                (0, 1, rest),
            ]
            if self.random.random() < 0.2:
                dropped.append(axis)
                choices = [(0, 1, 1), (n - 1, 1, 1), (self.index_below(n), 1, 1)]
            parts.append(self.random.choice(choices))
        starts, steps, sizes = zip(*parts, strict=True)
        return {"starts": starts, "steps": steps, "sizes": sizes, "dropped": tuple(dropped)}

    def index_below(self, limit):
        name = next(self.names)
        self.sizes[name] = 9
        position = self.b.emit(ew.cast, self.b.emit(ew.absolute, self.like(())), dtype=INT64)
        self.b.add(control.bind, [position], symbol=name)
        return minimum(symbol(name), limit - 1)

    def slice(self, x):
        return self.b.emit(views.slice_, x, **self.window(x))

    def update(self, x):
        window = self.window(x)
        shape = views.window_type(x.type, **window).shape
        old = self.b.emit(views.slice_, x, **window)
        value = self.random.choice([self.like(shape), self.like(()), self.arithmetic(old)])
        return self.b.emit(indexing.update, x, value, **window)

    def shifted(self, x):
        """`x[1:] = x[:-1] + x[1:]`, and the like."""
        rest = maximum(x.shape[-1] - 1, 1)
        window = {"steps": (1,) * len(x.shape), "sizes": (*x.shape[:-1], rest), "dropped": ()}
        starts = [(0,) * (len(x.shape) - 1) + (k,) for k in (0, x.shape[-1] - rest)]
        parts = [self.b.emit(views.slice_, x, starts=at, **window) for at in starts]
        total = self.tamed(self.b.emit(ew.add, *parts))
        return self.b.emit(indexing.update, x, total, starts=self.random.choice(starts), **window)

    def transpose(self, x):
        return self.b.emit(
            views.transpose, x, order=tuple(self.random.sample(range(len(x.shape)), len(x.shape)))
        )

    def reshape(self, x):
        last = x.shape[-1]
        shapes = [(product(x.shape),), x.shape[::-1], (1, *x.shape), (product(x.shape[:-1]), last)]
        if isinstance(last, int) and last % 2 == 0:
            shapes.append((*x.shape[:-1], 2, last // 2))
        shape = self.random.choice(shapes)
        return self.b.emit(views.reshape, x, shape=shape) if self.fits(shape) else x

    def concatenate(self, x):
        if not self.fits((2, product(x.shape))):
            return x
        return self.b.emit(indexing.concatenate, x, self.like(x.shape), axis=self.axis(x))

    def indices(self, x):
        shape = (self.random.choice(self.extents),)
        shape = shape if self.fits(shape + x.shape[1:]) else (1,)
        found = []
        for n in x.shape[: self.random.randint(1, 2)]:
            positions = self.b.emit(
                ew.cast, self.b.emit(ew.absolute, self.like(shape)), dtype=INT64
            )
            found.append(self.b.emit(ew.minimum, positions, self.b.emit(sources.size, value=n - 1)))
        return found

    def gather(self, x):
        return self.b.emit(indexing.gather, x, *self.indices(x))

    def scatter(self, x):
        indices, combine = self.indices(x), self.random.choice(["assign", "add"])
        value = self.like(indices[0].shape + x.shape[len(indices) :])
        return self.tamed(self.b.emit(indexing.scatter, x, value, *indices, combine=combine))

    def changed(self, x):
        """A value of the type of `x`, often a later version of it."""
        makers = [
            self.update,
            self.shifted,
            self.arithmetic,
            lambda x: self.like(x.shape),
            lambda x: x,
        ]
        makers += [lambda x: self.branch(x)[0], lambda x: self.loop(x)[0]] if self.depth < 2 else []
        return (self.random.choice(makers) if x.shape else self.arithmetic)(x)

    def region(self, block, body):
        outer = list(self.values)
        self.values += [x for x in block.arguments if x.dtype == self.dtype and x.shape]
        self.depth += 1
        with self.b.inside(block):
            self.steps(self.random.randint(0, 3))
            self.b.add(control.yield_, body(*block.arguments))
        self.values = outer
        self.depth -= 1
        return block

    def open_ended(self, x):
        """The type of `x` with a new symbol for its first size."""
        name = next(self.names)
        self.sizes[name] = evaluate(x.shape[0], self.sizes)
        return TensorType((symbol(name), *x.shape[1:]), x.dtype)

    def shortened(self, x):
        rank, half = len(x.shape), floordiv(x.shape[0] + 1, 2)
        window = {"starts": (0,) * rank, "steps": (1,) * rank, "sizes": (half, *x.shape[1:])}
        return (
            self.b.emit(views.slice_, x, dropped=(), **window) if self.random.random() < 0.6 else x
        )

    def branch(self, x):
        y = self.pick()
        varies = bool(y.shape) and self.random.random() < 0.3

        def arm():
            second = self.changed(y)
            return [self.changed(x), self.shortened(second) if varies else second]

        condition = self.b.emit(ew.less, self.like(()), self.number(self.random.randint(-3, 6)))
        arms = [self.region(Block(), arm), self.region(Block(), arm)]
        types = [x.type, self.open_ended(y) if varies else y.type]
        return list(self.b.add(control.if_, [condition], types, arms).results)

    def loop(self, x):
        y, z = self.like(x.shape), self.pick()
        varies = bool(z.shape) and self.random.random() < 0.3
        passes = self.number(self.random.randint(0, 3), INT64)

        def body(count, x, y, z):
            count = self.b.emit(ew.add, count, self.number(1, INT64))
            pair = [self.changed(x), self.changed(y)]
            self.random.shuffle(pair)
            z = self.shortened(self.changed(z)) if varies else self.changed(z)
            return [self.b.emit(ew.less, count, passes), count, *pair, z]

        def types():
            return [passes.type, x.type, y.type, self.open_ended(z) if varies else z.type]

        zero = self.number(0, INT64)
        operands = [self.b.emit(ew.less, zero, passes), zero, x, y, z]
        block = self.region(Block(types()), body)
        return list(self.b.add(control.while_, operands, types(), [block]).results[1:])


class EdgeGraph(RandomGraph):
    """Adds narrow and mixed elements, empty arrays, symbolic steps, checks and aliased results.

    Its symbols may be 0, so what needs an element is done only along axes of constant size.
    """

    dtypes = ("f4", "f4", "f8", "i1", "i2", "i4", "u1", "u2", "u4", "u8")
    chance_of_symbols = 0.7

    def calls(self):
        n, m = self.sizes["n"], self.sizes["m"]
        pairs = [(n, m), (0, m), (n, 0), (1, m), (n, 1), (0, 0)]
        return [self.arguments({"n": n, "m": m}) for n, m in pairs]

    def ending(self, arguments):
        results = [*self.values[-2:], self.pick(), self.pick()]
        written = sorted(self.random.sample(range(3), self.random.randint(0, 3)))
        return results + [self.changed(self.changed(arguments[k])) for k in written], written

    def shape(self):
        if self.random.random() < 0.08:
            return self.random.choice([(), (), (0,), (self.extents[0], 0), (0, self.extents[0])])
        return super().shape()

    def number(self, value, dtype=None):
        return super().number(max(value, 0) if self.dtype.kind == "u" else value, dtype)

    def makers(self):
        added = [self.detour, self.detour, self.divide, self.divide, self.truth, self.check]
        return super().makers() + added

    def has_elements(self, *sizes):
        return all(isinstance(n, int) and n > 0 for n in sizes)

    def like(self, shape):
        scalars = [x for x in self.values if not x.shape]
        if not shape and not scalars and self.random.random() < 0.5:
            x = self.pick()
            return self.reduce(x, tuple(range(len(x.shape))))
        return super().like(shape)

    def detour(self, x):
        dtype = np.dtype(self.random.choice(["?", "u1", "i2", "u4", "i8", "f2", "f4", "f8"]))
        x = self.b.emit(ew.cast, self.b.emit(ew.absolute, x), dtype=dtype)
        if self.random.random() < 0.5:
            x = self.b.emit(indexing.update, x, self.b.constant(1, dtype), **self.window(x))
        return self.b.emit(ew.cast, x, dtype=self.dtype)

    def divide(self, x):
        """As slow as an elementary function, and so scheduled like one, but exact."""
        divisor = self.b.emit(ew.maximum, self.like(x.shape), self.number(2))
        return self.b.emit(self.random.choice([ew.remainder, ew.floor_divide]), x, divisor)

    def truth(self, x):
        combine = self.random.choice(["bitwise_and", "bitwise_or", "bitwise_xor"])
        mask = self.b.emit(ew.less, x, self.like(x.shape))
        found = self.b.emit(reductions.reduce, mask, combine=combine, axes=(self.axis(x),))
        return self.b.emit(ew.cast, found, dtype=self.dtype)

    def check(self, x):
        number = self.like(())
        holds = self.b.emit(ew.not_equal, number, self.number(self.random.randint(1, 8)))
        self.b.add(control.check, [holds], error="ValueError", message=next(self.names))
        return x

    def position(self, x):
        return super().position(x) if self.has_elements(*x.shape) else x

    def gather(self, x):
        return super().gather(x) if self.has_elements(*x.shape[:2]) else x

    def scatter(self, x):
        return super().scatter(x) if self.has_elements(*x.shape[:2]) else x

    def window(self, x):
        parts, dropped = [], []
        for axis, n in enumerate(x.shape):
            if self.has_elements(n) and self.random.random() < 0.2:
                dropped.append(axis)
                parts.append((self.index_below(n), 1, 1))
                continue
            choices = [(0, 1, n), (0, 1, n), (n - 1, -1, n), (1, 1, maximum(n - 1, 0)), (n, 1, 0)]
            if self.random.random() < 0.25:
                k = self.index_below(4)
                choices = [(0, k + 1, ceildiv(n, k + 1)), (k, 1, maximum(n - k, 0))]
            parts.append(self.random.choice(choices))
        starts, steps, sizes = zip(*parts, strict=True)
        return {"starts": starts, "steps": steps, "sizes": sizes, "dropped": tuple(dropped)}

    def shifted(self, x):
        return self.update(self.reversed(x))

    def reversed(self, x):
        starts, steps = tuple(n - 1 for n in x.shape), (-1,) * len(x.shape)
        return self.b.emit(views.slice_, x, starts=starts, steps=steps, sizes=x.shape, dropped=())

    def changed_flat(self, x):
        flat = self.b.emit(views.reshape, x, shape=(product(x.shape),))
        return self.b.emit(views.reshape, self.update(flat), shape=x.shape)

    def multiplied(self, x):
        shape = (*x.shape[:-2], x.shape[-1], x.shape[-1])
        if len(x.shape) < 2 or self.dtype.kind == "f" or not self.fits(shape):
            return self.reversed(x)
        return self.b.emit(reductions.matmul, x, self.like(shape))

    def changed(self, x):
        if not x.shape:
            window = dict.fromkeys(("starts", "steps", "sizes", "dropped"), ())
            return self.b.emit(indexing.update, x, self.arithmetic(x), **window)
        if self.random.random() < 0.4:
            makers = [self.reversed, self.multiplied, self.normalize, self.changed_flat]
            return self.random.choice(makers)(x)
        return super().changed(x)

    def index_below(self, limit):
        name = next(self.names)
        self.sizes[name] = 9
        position = self.b.emit(ew.absolute, self.tamed(self.like(())))
        self.b.add(control.bind, [self.b.emit(ew.cast, position, dtype=INT64)], symbol=name)
        return minimum(symbol(name), limit - 1)

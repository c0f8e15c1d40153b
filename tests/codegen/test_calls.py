"""The portable and the native interpreter of plans, over the same cases."""

import contextlib
import gc
import pickle
import sys
import tracemalloc
import types
import weakref
from collections import OrderedDict
from functools import cache, partial

import numpy as np
import pytest

from graphkiln.codegen.call import layout
from graphkiln.codegen.call.dispatcher import Dispatcher
from graphkiln.codegen.call.plan import Binding, Form, Holder, Output, PlanBuilder
from graphkiln.codegen.call.portable import MISMATCH
from graphkiln.codegen.executable import load, raise_builtin
from graphkiln.codegen.targets import host_target
from graphkiln.ir.loops import helpers
from graphkiln.ir.signature import Callback, Failure
from graphkiln.ir.sizes import symbol
from graphkiln.ir.types import F64, I32, I64, INDEX, MemRefType
from support.loops_modules import build_module, tensor

M, N, K = symbol("m"), symbol("n"), symbol("k")


class Thing:
    pass


def miss(*args, **kwargs):
    return MISMATCH


def warm_up(dispatcher):
    builder = PlanBuilder(0, ["warm_up"])
    builder.run([], [])
    plan = builder.finish(0, raise_builtin)
    dispatcher.add(plan, None)
    dispatcher.call(warm_up=None)
    dispatcher.remove(plan)
    return dispatcher


@pytest.fixture(params=["portable", "native"])
def dispatcher(request, monkeypatch):
    if request.param == "portable":
        monkeypatch.setattr(layout, "is_as_expected", lambda: False)
    published = []
    result = warm_up(Dispatcher(miss, published.append))
    assert published[-1] is result.call
    assert isinstance(result.call, types.BuiltinFunctionType) == (request.param == "native")
    return result


@pytest.fixture
def guarded(dispatcher):
    """Makes the predicate of whether `guard(builder)` holds for an argument."""

    def make(guard):
        b = PlanBuilder(1)
        guard(b)
        b.run([], [])
        dispatcher.add(b.finish(b.constant(True), raise_builtin), None)
        return lambda value: dispatcher.call(value) is not MISMATCH

    return make


@pytest.fixture
def calling(dispatcher):
    """Makes the function that returns the tuple of an executable's outputs."""

    def make(executable, inputs=None, outputs=None, callbacks=None):
        signature = executable.signature
        b = PlanBuilder(len(signature.inputs))
        inputs = inputs or [Binding(n) for n in range(len(signature.inputs))]
        results = b.run(inputs, outputs or [Output()] * len(signature.outputs))
        dispatcher.add(b.finish(b.tuple_of(results), raise_builtin, callbacks), executable)
        return dispatcher.call

    return make


def compiled(*arguments, **options):
    return load(build_module(*arguments, **options), host_target())


def fail(b, *details):
    words = [x.value for x in (*details, *[b.constant(0, I64)] * 4)][:4]
    b.call(helpers.FAIL, b.constant(1, I32).value, *words)


@cache
def subtract():
    def body(b, m, n, x, y, out, _):
        b.loop(0, m * n, 1, lambda i: b.store(b.load(x, i) - b.load(y, i), out, i))

    return compiled(body, [tensor("f8", M, N)] * 2, [tensor("f8", M, N)], workspace_bytes=M * N)


@cache
def accumulate():
    """`x += y`, and then a failure if `x[0]` is negative."""

    def body(b, n, x, y, _):
        b.loop(0, n, 1, lambda i: b.store(b.load(x, i) + b.load(y, i), x, i))
        first = b.load(x, 0)
        b.branch(
            first < 0, lambda: fail(b, first.bits(), *[b.constant(v, I64) for v in (-1, -1, 1)])
        )

    details = tuple(map(np.dtype, ("f4", "i2", "u8", "?")))
    failures = (Failure("IndexError", "{} {} {} {}", details, None),)
    return compiled(body, [tensor("f8", N)] * 2, [], written=[0], failures=failures)


@cache
def identity(dtype):
    return compiled(lambda b, x, out, _: b.store(b.load(x, 0), out, 0), *[[tensor(dtype)]] * 2)


@cache
def count_up():
    """`arange(k)`, built in a heap slot that grows, and returned in more memory than it needs."""

    def body(b, count, shape, _):
        k = b.load(count, 0).convert(INDEX)
        b.loop(0, k.min(100), 1, lambda i: b.call(helpers.RESERVE, 3, i * 8) and None)
        b.call(helpers.RESERVE, 3, k * 8)
        heap = b.view(*b.call(helpers.RESERVED, 3), 0, k, MemRefType(I64))
        b.loop(0, k, 1, lambda i: b.store(i.convert(I64), heap, i))
        out = b.view(*b.call(helpers.OUTPUT, 0, k * 8 + 16), 0, k, MemRefType(I64))
        b.loop(0, k, 1, lambda i: b.store(b.load(heap, i), out, i))
        b.store(k.convert(I64), shape, 0)
        b.store(b.constant(1, I64), shape, 1)

    return compiled(body, [tensor("i8")], [tensor("i8", K, 1)])


@cache
def calling_back():
    """`callback(x) + x`, with `x` kept in the workspace meanwhile."""

    def body(b, n, x, out, workspace):
        kept = b.view(workspace, 0, n, MemRefType(F64))
        b.loop(0, n, 1, lambda i: b.store(b.load(x, i), kept, i))
        b.call(helpers.callback(0, 1, (x.type, out.type)), n, kept, out)
        b.loop(0, n, 1, lambda i: b.store(b.load(out, i) + b.load(kept, i), out, i))

    vector = (tensor("f8", N),)
    callbacks = (Callback("g", ("n",), vector, vector),)
    return compiled(body, vector, vector, callbacks=callbacks, workspace_bytes=8 * N, work=-1)


DISTINCT = [
    *(
        1,
        1.0,
        True,
        0,
        0.0,
        -0.0,
        False,
        None,
        float("nan"),
        1 << 70,
        "1",
        b"1",
        1j,
        complex(-0.0, 1),
    ),
    *(np.float64(1), np.float32(0.0), np.float32(-0.0), np.float16("nan"), np.int64(1), np.True_),
]


def test_values_are_told_apart_by_type_and_bits(dispatcher):
    for position, value in enumerate(DISTINCT):
        b = PlanBuilder(1)
        b.check_equals(0, value)
        b.run([], [])
        dispatcher.add(b.finish(b.constant(position), raise_builtin), None)
    copies = pickle.loads(pickle.dumps(DISTINCT))
    assert list(map(dispatcher.call, copies)) == list(range(len(DISTINCT)))
    assert dispatcher.call(np.ones(2)) is MISMATCH


def reordered():
    mapping = OrderedDict([("a", 0), (1, 0)])
    mapping.move_to_end("a")
    return mapping


THING = Thing()
GUARDS = {
    "is": (lambda b: b.check_is(0, THING), [THING], [Thing()]),
    "type": (lambda b: b.check_type(0, int), [5], [True]),
    "length": (lambda b: b.check_length(0, 2), [[1, 2], "ab"], [[1], 3]),
    "absent": (lambda b: b.check_absent(0, "len"), [{"a": 1}], [{"len": 1}, 3]),
    "same": (lambda b: b.check_same(b.item(0, 0), b.item(0, 1)), [[THING] * 2], [[[], []], [1]]),
    "item": (lambda b: b.check_equals(b.item(0, "a"), 1), [{"a": 1}], [{"a": 2}, {}, None]),
    "attribute": (lambda b: b.check_equals(b.attribute(0, "imag"), 2.0), [2j], [3j, "text"]),
    "cell": (lambda b: b.cell_contents(0), [types.CellType(None)], [types.CellType()]),
    "predicate": (lambda b: b.check_that(lambda x: 1 / x > 0, 0), [1], [-1, 0]),
    "keys": (
        lambda b: b.check_keys(0, ["a", 1]),
        [{"a": 0, 1: 0}],
        [{1: 0, "a": 0}, {"a": 0, True: 0}, {"a": 0}, {"a": 0, 1: 0, 2: 0}, ["a", 1], reordered()],
    ),
}


@pytest.mark.parametrize("name", GUARDS)
def test_guards(guarded, name):
    guard, accepted, refused = GUARDS[name]
    holds = guarded(guard)
    assert all(map(holds, accepted))
    assert not any(map(holds, refused))


def test_an_interrupt_in_a_guard_is_no_mismatch(guarded):
    with pytest.raises(SystemExit):
        guarded(lambda b: b.call(sys.exit, 0))(1)


def test_a_guard_may_remove_its_own_plan(dispatcher):
    b, plans = PlanBuilder(0), []
    b.call(lambda: (dispatcher.remove(plans.pop()), gc.collect(0)))
    b.run([], [])
    plans.append(b.finish(b.list_of([b.constant(str(2**80))]), raise_builtin))
    dispatcher.add(plans[0], None)
    del b
    assert [dispatcher.call(), dispatcher.call()] == [[str(2**80)], MISMATCH]


def test_keywords_and_nested_results(dispatcher):
    b = PlanBuilder(1, ["first", "self"])
    b.run([], [])
    nested = b.dict_of(
        {"x": b.list_of([2, 0]), 5: b.tuple_of([b.call(pow, 0, 1), b.constant(None)])}
    )
    dispatcher.add(b.finish(nested, raise_builtin), None)
    call, built_name = dispatcher.call, "FIRST".lower()
    assert (
        call(2, first=3, self=4)
        == call(2, **{built_name: 3}, self=4)
        == {"x": [4, 2], 5: (8, None)}
    )
    assert call(2, self=4, first=3) is call(2, 3, 4) is call(2) is call(2, first=3) is MISMATCH
    with pytest.raises(TypeError, match="pow"):
        call("a", first=3, self=4)


def test_a_holder_takes_its_array_and_locks_it(dispatcher):
    class Box:
        __slots__ = ("array", "label")

    plan = PlanBuilder(1)
    boxed = plan.call(Holder(Box, "array", label="new"), plan.call(np.copy, 0))
    dispatcher.add(plan.finish(boxed, fail), None)
    box = dispatcher.call(np.arange(3))
    assert (type(box), box.array.tolist(), box.label) == (Box, [0, 1, 2], "new")
    assert box.array.flags.owndata and not box.array.flags.writeable


def test_a_miss_gets_the_arguments():
    dispatcher = warm_up(Dispatcher(lambda *args, **kwargs: (args, kwargs), lambda _: None))
    assert dispatcher.call(1, 2, k=3) == ((1, 2), {"k": 3})


def unaligned(array):
    moved = np.empty(array.nbytes + 1, "u1")[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


GRID = np.arange(12.0).reshape(3, 4)
AS_IT_IS = {
    "plain": GRID,
    "unpickled": pickle.loads(pickle.dumps(GRID)),
    "read-only": np.broadcast_to(GRID, (3, 4)),
    "one row": GRID[::3],
    "empty": GRID[:0, ::2],
}
COPIED = {
    "strided": GRID[:, ::2],
    "reversed": GRID[::-1],
    "transposed": GRID.T,
    "broadcast": np.broadcast_to(GRID[0], (3, 4)),
    "swapped": GRID.astype(">f8"),
    "unaligned": unaligned(GRID),
}


@pytest.mark.parametrize("exact", [False, True])
def test_layouts(calling, exact):
    call = calling(subtract(), [Binding(0, exact_layout=exact), Binding(1)])
    for name, x in {**AS_IT_IS, **COPIED}.items():
        y = np.ones(x.shape)
        if exact and name in COPIED:
            assert call(x, y) is MISMATCH, name
        else:
            np.testing.assert_array_equal(call(x, y)[0], x - y, name, strict=True)


def test_axis_orders(calling):
    inputs = [Binding(0, axes=(1, 0), exact_layout=True), Binding(1, axes=(1, 0))]
    call, x = calling(subtract(), inputs, [Output(axes=(1, 0))]), np.asfortranarray(GRID)
    (result,) = call(x, GRID**2)
    assert result.flags.f_contiguous and result.tolist() == (GRID - GRID**2).tolist()
    assert call(GRID, GRID) is MISMATCH


def test_other_arrays_do_not_match(calling):
    call = calling(subtract())
    others = [GRID.astype(dtype) for dtype in ("f4", "i8", "c8", "O", "m8[s]")]
    others += [GRID[:2], GRID[:, :3], GRID[0], GRID[None], GRID.tolist(), np.ma.array(GRID), None]
    assert [call(GRID, other) for other in others] == [MISMATCH] * len(others)


def test_results_belong_to_the_caller(calling):
    call = calling(subtract())
    (first,), _ = call(GRID, 0 * GRID), call(GRID, GRID)
    assert first.flags.owndata and first.flags.writeable and first.tolist() == GRID.tolist()


def test_sizes_that_are_expressions(calling):
    inputs, outputs = (
        [tensor("i1", N), tensor("i1", 2 * N + 1)],
        [tensor("i1", (N - 9) // -2, N - 4)],
    )
    call = calling(compiled(lambda *_: None, inputs, outputs))
    assert call(np.ones(6, "i1"), np.ones(13, "i1"))[0].shape == (1, 2)
    assert call(np.ones(2, "i1"), np.ones(5, "i1"))[0].shape == (3, 0)
    assert call(np.ones(6, "i1"), np.ones(12, "i1")) is MISMATCH


@pytest.mark.parametrize(
    ("output", "workspace"),
    [((N, N, N, N), 0), ((N, N, N, 1 << 14), 0), ((1,), N * N * N * N), ((1,), N * N * N * 4096)],
)
def test_sizes_beyond_memory(calling, output, workspace):
    executable = compiled(
        lambda *_: None, [tensor("i1", N)], [tensor("f8", *output)], workspace_bytes=workspace
    )
    with pytest.raises(MemoryError):
        calling(executable)(np.ones(1 << 16, "i1"))


@pytest.mark.parametrize(
    ("form", "dtype", "values", "others"),
    [
        (Form.NUMBER, "i8", [0, -(1 << 63), (1 << 63) - 1], [True, 1.0, np.int64(1)]),
        (Form.NUMBER, "f8", [1.5, -np.inf], [1, np.float64(1)]),
        (Form.NUMBER, "?", [True, False], [1, np.True_]),
        (Form.SCALAR, "?", [np.True_, np.False_], [True]),
        (Form.SCALAR, "f2", [np.float16(1.5)], [np.float32(1), np.ones((), "f2")]),
        (
            Form.SCALAR,
            "i8",
            [np.int64(-3), np.longlong(4)],
            [1, np.uint64(1), np.timedelta64(1, "s")],
        ),
        (Form.ARRAY, "u1", [np.array(200, "u1")], [np.uint8(1), np.ones(1, "u1")]),
    ],
)
def test_scalars(calling, form, dtype, values, others):
    call = calling(identity(dtype), [Binding(0, form)], [Output(form)])
    for value in values:
        (result,) = call(value)
        assert result == value and type(result) is type(values[0])
    assert all(call(other) is MISMATCH for other in others)


@pytest.mark.parametrize("value", [1 << 63, -(1 << 63) - 1])
def test_a_large_int_does_not_wrap(calling, value):
    with pytest.raises(OverflowError, match="int64"):
        calling(identity("i8"), [Binding(0, Form.NUMBER)])(value)


@pytest.mark.parametrize("step", [1, 2, -1])
def test_writes_reach_the_caller_even_if_the_call_fails(calling, step):
    call, base = calling(accumulate()), np.zeros(4)
    x = base[::step]
    assert call(x, np.ones(len(x))) == () and x.tolist() == [1] * len(x)
    with pytest.raises(IndexError, match=f"^-1.5 -1 {2**64 - 1} True$"):
        call(x, np.full(len(x), -2.5))
    assert x.tolist() == [-1.5] * len(x) and base.sum() == x.sum()


def test_written_inputs_are_writeable_and_apart(calling):
    call, x = calling(accumulate()), np.ones(8)
    refused = [(x, x), (x[:4], x[3:7]), (x[3:7], x[:4]), (x[::2], x[:4]), (x[4:], x[4:0:-1])]
    refused.append((np.broadcast_to(np.ones(8), 8), x))
    assert all(call(*pair) is MISMATCH for pair in refused)
    assert call(x[:4], x[4:]) == call(x[4:], x[3::-1]) == ()
    assert x.tolist() == [2] * 4 + [3] * 4


def test_overlap_is_found_among_many_inputs_in_any_order(calling):
    written, sizes = [1, 4], [tensor("f8", symbol(f"n{k}")) for k in range(6)]
    call = calling(compiled(lambda b, *_: None, sizes, [], written=written))
    memory, generator, outcomes = np.zeros(60), np.random.default_rng(0), set()
    for _ in range(300):
        starts, lengths = generator.integers(50, size=6), generator.integers(9, size=6)
        arrays = [memory[at : at + n] for at, n in zip(starts, lengths, strict=True)]
        clash = any(
            np.shares_memory(arrays[k], x) for k in written for x in arrays if x is not arrays[k]
        )
        assert (call(*arrays) is MISMATCH) == clash
        outcomes.add(clash)
    assert outcomes == {False, True}


def test_outputs_sized_by_values(calling):
    call = calling(count_up(), [Binding(0, Form.NUMBER)])
    for count in (0, 5, 1000):
        (result,) = call(count)
        np.testing.assert_array_equal(result, np.arange(count)[:, None], strict=True)
        assert result.flags.owndata
    for count in (-1, 1 << 55):
        with pytest.raises(MemoryError):
            call(count)


def test_callbacks_get_copies_and_may_call_again(calling):
    def callback(x):
        result = x * 10 if len(x) == 1 else np.append(call(x[1:] + 1)[0], 0)
        x[:] = -1
        return [result]

    call = calling(calling_back(), callbacks={"g": callback})
    assert call(np.array([1.0, 2.0]))[0].tolist() == [34, 2]


@pytest.mark.parametrize(
    ("callback", "error", "message"),
    [
        (lambda x: 1 / 0, ZeroDivisionError, "zero"),
        (lambda x: [x[:1]], ValueError, r"shape \(1,\), not \(2,\)"),
        (lambda x: [x, x], ValueError, "2 values, not 1"),
    ],
)
def test_a_callback_that_goes_wrong_ends_the_call(calling, callback, error, message):
    with pytest.raises(error, match=message):
        calling(calling_back(), callbacks={"g": callback})(np.ones(2))


def test_no_references_or_memory_leak(calling, guarded):
    call = calling(subtract())
    calling(accumulate())
    calling(count_up(), [Binding(0, Form.NUMBER)])
    calling(calling_back(), callbacks={"g": lambda x: [x]})
    guarded(lambda b: b.check_keys(0, ["a"]))
    x, y, mapping = np.ones((3, 3)), np.full(3, -1e9), {"a": 1}
    watched = (x, y, mapping, x.dtype, MISMATCH)

    def exercise():
        for _ in range(100):
            call(x, x.T), call(x, y), call(7), call(y), call(mapping), call(x, key=y)
            for arguments in ((x[0], y), (x[:, 0], y), (1 << 64,)):
                with contextlib.suppress(IndexError, OverflowError):
                    call(*arguments)
        gc.collect()
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        return [sys.getrefcount(value) for value in watched], tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        _, (counts, memory), (later_counts, later_memory) = exercise(), exercise(), exercise()
    finally:
        tracemalloc.stop()
    assert later_counts == counts
    assert later_memory - memory < 1600


def test_a_cycle_through_the_builtin_is_collected():
    class Function:
        __slots__ = ("__call__", "__weakref__", "dispatcher")

        def __del__(self):
            last_words.append(self(np.array(9, "u1")))

    function, last_words = Function(), []
    executable = identity.__wrapped__("u1")
    function.dispatcher = warm_up(Dispatcher(miss, partial(setattr, function, "__call__")))
    b = PlanBuilder(1)
    b.constant(function)
    function.dispatcher.add(b.finish(*b.run([Binding(0)], [Output()]), raise_builtin), executable)
    references = [weakref.ref(function), weakref.ref(executable)]
    del function, b, executable
    gc.collect()
    assert [reference() for reference in references] == [None, None]
    assert last_words == [9]

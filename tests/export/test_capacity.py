"""Arrays whose sizes depend on values, in code that has no heap."""

import ctypes
import os
import re
from pathlib import Path

import numpy as np
import pytest

import graphkiln as gk
from support import boards
from support.boards import Call, Workspace, each_board
from support.c_programs import assert_clean_headers, concrete, f32, run_c
from support.tools import needs

COUNT = gk.TensorSpec([], gk.int64)
X = np.array([3, -1, 4, -1, 5, -9, 2, 6], np.float32)


def macro(header, name):
    return int(re.search(rf"#define {name} (\d+)", Path(f"{header}.h").read_text())[1])


def masked(x, n):
    return np.cumsum(x[x > n]).sum()


def counted(x, n):
    return np.cumsum(np.ones((x > n).sum(), np.float32)).sum()


def clamped(x, n):
    return np.cumsum(np.arange(min(n, 90))).sum().astype(np.float32)


def asserted(x, n):
    assert n <= 90
    return np.cumsum(np.arange(n)).sum().astype(np.float32)


def guarded(x, n):
    if n > 90:
        raise ValueError("too many")
    return np.cumsum(np.arange(n)).sum().astype(np.float32)


def prefixes(x, n):
    total = np.float32(0)
    for i in range(n % 9):
        total += np.cumsum(x[:i]).sum()
    return total


def kept(x, n):
    items = []
    for i in range(40 + n % 50):
        if x[i % 8] > 0:
            items.append(x[i % 8] * 2)
    return np.cumsum(np.array(items, np.float32)).sum()


def stopped(x, n):
    items, steps = [x[0]], 0
    while steps < 70 and items[-1] < 1000 * n:
        items.append(items[-1] + 1)
        steps += 1
    return np.cumsum(np.array(items)).sum()


BOUNDED = {
    f.__name__: f for f in (masked, counted, clamped, asserted, guarded, prefixes, kept, stopped)
}


@pytest.mark.parametrize(
    "target",
    [
        *each_board("host"),
        pytest.param("cortex-m4", marks=[pytest.mark.slow, boards.on_board("cortex-m4")]),
    ],
)
def test_temporaries_with_a_bound_need_no_capacity(target):
    functions = {name: concrete(f, f32(8), COUNT) for name, f in BOUNDED.items()}
    needs = gk.export(functions, "all.o", target=target, name="all").needs.functions
    cases = [(name, np.array(n)) for name in BOUNDED for n in (0, 2, 49, 89, 90)]
    calls = [
        Call(name, [X, n, np.zeros((), np.float32), Workspace(needs[name].workspace_bytes)])
        for name, n in cases
    ]
    for (name, n), result in zip(cases, boards.run(target, ["all.o"], calls), strict=True):
        assert (name, result.status, result.arrays[2]) == (name, 0, BOUNDED[name](X, n[()]))
        assert needs[name].workspace_bytes < 2500


def orbit(x, n):
    rows = [x[:3]]
    while len(rows) < n:
        rows.append(rows[-1] + 1)
    return np.array(rows)


def ramp(x, n):
    return np.cumsum(np.arange(n) * x[0]).astype(np.float32)[-3:].sum()


def doubled(x, n):
    while len(x) < n:
        x = np.concatenate([x, -x])
    return x[-1]


@pytest.mark.parametrize(
    "target",
    [
        *each_board("host"),
        pytest.param("cortex-m0", marks=[pytest.mark.slow, boards.on_board("cortex-m0")]),
    ],
)
def test_beyond_the_capacity_there_is_an_error_and_no_stray_write(target):
    functions = {f.__name__: concrete(f, f32(8), COUNT) for f in (orbit, ramp, doubled)}
    needs = gk.export(functions, "all.o", target=target, name="all", capacity=120).needs.functions
    assert macro("all", "ORBIT_OUT0_CAPACITY") == 120

    def call(function, n):
        late = [np.zeros(120, np.float32), np.zeros(2, np.int64)]
        outputs = late if function is orbit else [np.zeros((), np.float32)]
        workspace = Workspace(needs[function.__name__].workspace_bytes)
        return Call(function.__name__, [X, np.array(n), *outputs, workspace])

    fitting = [(orbit, 0), (orbit, 17), (orbit, 40), (ramp, 0), (ramp, 120), (doubled, 120)]
    beyond = [(orbit, 41), (orbit, 10**9), (ramp, 121), (ramp, 2**32 + 1), (doubled, 10**9)]
    results = boards.run(target, ["all.o"], [call(*case) for case in fitting + beyond])
    for (function, n), (status, (_, _, out, *shape), *_) in zip(fitting, results, strict=False):
        expected = function(X, n)
        assert status == 0
        assert [tuple(each) for each in shape] in ([], [expected.shape])
        assert out.ravel()[: expected.size].tolist() == expected.ravel().tolist()
    for (function, _), result in zip(beyond, results[len(fitting) :], strict=True):
        assert result.status == macro("all", f"{function.__name__.upper()}_ERROR_CAPACITY")
    assert results[len(fitting)].arrays[3].tolist() == [41, 3]


@needs("cc", "c++")
def test_a_late_output_is_followed_by_its_shape():
    def split(x):
        return x[x > 0], x.sum(), np.nonzero(x < 0)[0]

    gk.export(concrete(split, f32("n")), "libsplit.so", capacity=3)
    assert_clean_headers("split")
    body = """
        int (*f)(int64_t, const float *, float *, int64_t *, float *, int64_t *, int64_t *,
                 void *) = split;
        float x[] = {1, -2, 3, 0, 5, 6}, above[SPLIT_OUT0_CAPACITY + 1] = {0}, sum;
        int64_t below[SPLIT_OUT2_CAPACITY], a, b;
        void *room = aligned_alloc(64, split_workspace_bytes(6));
        printf("%d ", f(5, x, above, &a, &sum, below, &b, room));
        printf("%d %g %g %d %d ", (int)a, above[2], sum, (int)b, (int)below[0]);
        printf("%d ", f(6, x, above, &a, &sum, below, &b, room) == SPLIT_ERROR_CAPACITY);
        printf("%d %g", (int)a, above[3]);
    """
    assert run_c(["split"], body, "./libsplit.so") == b"0 3 5 7 1 1 1 4 0"


@needs("cc")
def test_a_list_that_may_stay_empty_gives_no_rows():
    def multiples(x, n):
        rows = []
        for i in range(n):
            if i % 3:
                rows.append(x[:2] * i)
        return np.array(rows)

    needs = gk.export(concrete(multiples, f32(8), COUNT), "libf.so", name="f", capacity=12).needs
    library, room = ctypes.CDLL(os.path.abspath("libf.so")), needs.functions["f"].workspace_bytes
    for n, rows in (1, 0), (9, 6):
        arrays = X, np.array(n), np.zeros(12, np.float32), np.zeros(2, np.int64), np.zeros(room)
        assert library.f(*(ctypes.c_void_p(x.ctypes.data) for x in arrays)) == 0
        assert arrays[3].tolist() == [rows, 2]
        assert arrays[2][: 2 * rows].tolist() == multiples(X, n).ravel().tolist()


def test_all_that_a_target_cannot_do_is_refused_at_once(tmp_path):
    def first(x, n):
        y = gk.numpy_function(np.sort, [x], gk.float32)
        label = gk.strings.as_string(n)
        z = np.cumsum(np.arange(n))
        return y, gk.strings.length(label), z.sum()

    def second(x):
        return x[x > 0] * 2

    functions = {"first": concrete(first, f32(8), COUNT), "second": concrete(second, f32(8))}
    with pytest.raises(gk.TraceError) as caught:
        gk.export(functions, "both.o", target="cortex-m4")
    message = str(caught.value)
    for offset, words in [(1, "sort"), (2, "as_string"), (3, "has no bound")]:
        line = first.__code__.co_firstlineno + offset
        assert re.search(rf"test_capacity.py:{line}: first .*{words}", message)
    assert re.search(r"second .*up to 8 elements\n +return x\[x > 0\] \* 2", message)
    assert "--capacity" in message
    assert not list(tmp_path.iterdir())


@needs("cc")
def test_a_fourier_transform_of_any_size_needs_no_capacity_and_linear_room():
    gk.export(concrete(lambda x: np.fft.fft(x, axis=0), f32("n", "m")), "libdft.so", name="dft")
    library = ctypes.CDLL(os.path.abspath("libdft.so"))
    library.dft_workspace_bytes.restype = ctypes.c_size_t

    def room(*shape):
        return library.dft_workspace_bytes(*map(ctypes.c_int64, shape))

    assert room(200_000, 20) <= 10 * room(20_000, 20) < 2**31
    for shape in (1, 1), (2, 3), (127, 17), (131, 2), (254, 1), (360, 40), (1009, 3):
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        y, memory = np.empty(shape, np.complex64), np.empty(room(*shape) + 64, np.uint8)
        workspace = memory[-memory.ctypes.data % 64 :]
        arrays = (ctypes.c_void_p(array.ctypes.data) for array in (x, y, workspace))
        assert library.dft(*map(ctypes.c_int64, shape), *arrays) == 0
        np.testing.assert_allclose(y, np.fft.fft(x, axis=0), atol=1e-4)

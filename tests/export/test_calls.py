"""Exported libraries, called from C programs."""

import numpy as np
import pytest

import graphkiln as gk
from support.c_programs import STRICT, concrete, f32, run_c, sh
from support.compare import assert_same
from support.tools import needs

pytestmark = needs("cc")


def call_from_c(cases, target="host", **how):
    """The results of each `(function, *arrays)`, with every array only aligned to its element."""
    functions = {f"case{n}": concrete(*case) for n, case in enumerate(cases)}
    gk.export(functions, "cases.o", target=target, name="cases")
    body, models = "", [function(*arrays) for function, *arrays in cases]
    for name, (_, *arrays), model in zip(functions, cases, models, strict=True):
        body += "{"
        for n, array in enumerate([*arrays, model]):
            size = array.nbytes + array.itemsize
            body += f"void *a{n} = (char *)malloc({size}) + {array.itemsize};"
        for n, array in enumerate(arrays):
            body += f"if (fread(a{n}, 1, {array.nbytes}, stdin) != {array.nbytes}) return 9;"
        pointers = "".join(f"a{n}, " for n in range(len(arrays) + 1))
        body += f"if ({name}({pointers} aligned_alloc(64, {name}_workspace_bytes()))) return 8;"
        body += f"fwrite(a{len(arrays)}, 1, {model.nbytes}, stdout);}}"
    stdin = b"".join(array.tobytes() for _, *arrays in cases for array in arrays)
    stdout = run_c(["cases"], body, "cases.o", stdin=stdin, **how)
    for model in models:
        result, stdout = stdout[: model.nbytes], stdout[model.nbytes :]
        yield np.frombuffer(result, model.dtype).reshape(model.shape), model


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def sample_cases():
    random = np.random.default_rng(0)
    x, w = (random.normal(size=shape).astype(np.float32) for shape in [(37, 53), (53, 29)])
    angles = np.array([*random.normal(0, 9, 20), 0.0, 1e22, -3e9])
    whole = random.integers(-99, 99, (2, 45), np.int32)
    return [
        (softmax, x),
        (lambda x: np.tanh(x @ w + 1), x),
        (lambda a: np.sin(a) * np.cos(a) + np.arctan2(a, 2.0), angles),
        (lambda a: (a[0] // (a[1] | 1) + a[0] % 7 << 3) ^ a.argmax(), whole),
        (lambda h: h * h + h.astype(np.float64).astype(np.float16), x[0].astype(np.float16)),
        (lambda a: np.floor(a) > 0, x[1]),
    ]


@pytest.mark.parametrize(
    ("target", "how"),
    [
        ("host", {}),
        pytest.param(
            "aarch64",
            {"compiler": ("aarch64-linux-gnu-gcc", "-static"), "runner": ("qemu-aarch64",)},
            marks=needs("aarch64-linux-gnu-gcc", "qemu-aarch64"),
        ),
    ],
)
def test_exported_functions_agree_with_numpy(target, how):
    for result, expected in call_from_c(sample_cases(), target, **how):
        tolerance = {np.float32: 2e-5, np.float64: 1e-14}.get(expected.dtype.type, 0)
        assert_same(result, expected, rtol=tolerance, atol=tolerance)


def test_order_of_arguments_and_error_codes():
    def update(state, scale, ids):
        state["v"] += state["a"] * scale
        return state["v"][ids], state["v"].sum()

    types = [{"v": f32("n"), "a": f32("n")}, f32(), gk.TensorSpec([None], gk.int8)]
    gk.export(concrete(update, *types), "libupdate.so")
    body = """
        int (*f)(int64_t, int64_t, float *, const float *, const float *, const int8_t *,
                 float *, float *, void *) = update;
        float v[] = {1, 2, 3}, a[] = {10, 20, 30}, scale = 2, picked[2], sum;
        int8_t ids[] = {-1, 0};
        void *room = aligned_alloc(64, update_workspace_bytes(3, 2) + 64);
        printf("%d ", f(3, 2, v, a, &scale, ids, picked, &sum, room) == UPDATE_OK);
        printf("%g %g %g %g ", v[1], picked[0], picked[1], sum);
        ids[1] = 3;
        printf("%d", f(3, 2, v, a, &scale, ids, picked, &sum, room) == UPDATE_ERROR_INDEX);
        printf("%d", f(-1, 2, v, a, &scale, ids, picked, &sum, room) == UPDATE_ERROR_SIZE);
        printf("%d", f(3, INT64_MAX, v, a, &scale, ids, picked, &sum, room) == UPDATE_ERROR_SIZE);
        printf("%d", update_workspace_bytes(INT64_MIN, 2) == SIZE_MAX);
    """
    assert run_c(["update"], body, "./libupdate.so") == b"1 42 63 21 126 1111"


def test_results_of_loops_that_may_make_no_pass():
    def repeat(x, passes):
        total, count = 0.5, 7
        for _ in range(passes):
            x = x * 2
            total += x[0]
            count = x.astype(np.int8)[1]
        return x, total, count

    gk.export(concrete(repeat, f32(2), gk.TensorSpec([], gk.int64)), "repeat.o")
    body = """
        static _Alignas(64) char room[REPEAT_WORKSPACE_BYTES + 1];
        float x[] = {1, 3}, y[2], total;
        int8_t count;
        for (int64_t passes = 0; passes < 4; passes += 3) {
            if (repeat(x, &passes, y, &total, &count, room)) return 1;
            printf("%g %g %g %d;", y[0], y[1], total, count);
        }
    """
    assert run_c(["repeat"], body, "repeat.o") == b"1 3 0.5 7;8 24 14.5 24;"


def test_the_workspace_is_enough_and_sizes_cannot_overflow():
    def chain(x):
        return (x @ x.T) @ x

    gk.export(concrete(chain, f32(33, 17)), "fixed.o", name="fixed")
    gk.export(concrete(chain, f32(None, None)), "libloose.so", name="loose")
    body = """
        static _Alignas(64) char room[FIXED_WORKSPACE_BYTES + 256];
        static float x[33 * 17], out[33 * 17];
        int intact = 1;
        for (int i = 0; i < 33 * 17; i++) x[i] = 1;
        for (size_t i = 0; i < sizeof room; i++) room[i] = 77;
        printf("%d ", fixed(x, out, room));
        for (int i = 0; i < 256; i++) intact &= room[FIXED_WORKSPACE_BYTES + i] == 77;
        printf("%g %d", out[560], intact);
        printf("%d", fixed_workspace_bytes() == FIXED_WORKSPACE_BYTES);
        printf("%d", fixed(x, out, NULL) == FIXED_ERROR_WORKSPACE);
        printf("%d", loose(1LL << 32, 1LL << 32, x, out, room) == LOOSE_ERROR_SIZE);
        printf("%d", loose(1LL << 40, 0, x, out, room) == LOOSE_ERROR_SIZE);
    """
    assert run_c(["fixed", "loose"], body, "fixed.o", "./libloose.so") == b"0 561 11111"


@needs("nm")
def test_a_library_needs_nothing_and_shows_only_its_own_names():
    table = np.linspace(0, 1, 64, dtype=np.float32)
    functions = {"wave": lambda x: np.sin(x) % table, "blank": np.zeros_like}
    gk.export({name: concrete(f, f32(64)) for name, f in functions.items()}, "libtwo.so")
    symbols = sorted(
        line.split()[-2:] for line in sh("nm", "-D", "libtwo.so").decode().splitlines()
    )
    names = ["blank", "blank_workspace_bytes", "wave", "wave_workspace_bytes"]
    assert symbols == [["T", name] for name in names]
    assert run_c(["wave", "blank"], "return WAVE_OK + BLANK_OK;", "./libtwo.so") == b""


@needs("c++")
def test_any_names_and_text_give_a_clean_header(tmp_path):
    def awkward(int, out0, workspace, größe, size_t, n, parts):
        if n[0] > 0:
            raise ValueError("*/ not C /* ??/\n\\")
        return int + out0 + workspace + größe + size_t + parts["a b"] + parts["a_b"]

    types = [f32("n")] * 5 + [gk.TensorSpec(["double"], gk.bool)]
    gk.export(concrete(awkward, *types, {"a b": f32(), "a_b": f32()}), "awkward.o")
    assert (tmp_path / "awkward.h").read_text().isascii()
    sh("cc", "-std=c99", *STRICT, "-fsyntax-only", "-xc", "awkward.h")
    program = b'#include "awkward.h"\nint main() { return awkward_workspace_bytes(-1, 0) == 0; }\n'
    sh("c++", *STRICT, "-I.", "-xc++", "-", "-xnone", "awkward.o", input=program)
    sh("./a.out")


@pytest.mark.parametrize(
    "name",
    ["<lambda>", "main", "exp", "free", "class", "größe", "a*/b", "../f", "", "stdint", "__f"],
)
def test_names_that_c_cannot_take_are_refused(name, tmp_path):
    with pytest.raises(ValueError, match="cannot be a name in C"):
        gk.export(concrete(lambda x: x + 1, f32()), "f.o", name=name)
    assert not list(tmp_path.iterdir())


def test_names_that_clash_are_refused():
    function = concrete(softmax, f32(2))
    with pytest.raises(ValueError, match="would both define"):
        gk.export({"f": function, "f_workspace_bytes": function}, "f.so")


def test_a_result_that_may_be_none_is_refused():
    with pytest.raises(gk.TraceError, match="type or length depends on values"):
        gk.export(concrete(lambda x: x if x[0] > 0 else None, f32(2)), "f.o", name="f")


def test_a_function_without_types_is_refused():
    with pytest.raises(TypeError, match="get_concrete_function"):
        gk.export(gk.function(softmax), "f.o")

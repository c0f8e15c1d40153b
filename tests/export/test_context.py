"""The caller's context: variables, random numbers and threads."""

import ctypes
import os
from pathlib import Path

import numpy as np
import pytest

import graphkiln as gk
from support import boards
from support.c_programs import STRICT, assert_clean_headers, concrete, f32, run_c, sh
from support.compare import assert_same
from support.tools import needs

pytestmark = needs("cc", "c++")


class Averager(gk.Module):
    def __init__(self):
        super().__init__()
        self.seen = gk.Variable(np.int8(1), name="seen")
        self.mean = gk.Variable(np.array([[1.0, 2.0], [3.0, 4.0]], np.float32), name="mean")
        self.total = gk.Variable(np.float64(0), name="int")
        self.rate = gk.Variable(np.float32(0.5), name="rate")

    def step(self, x):
        self.seen.assign_add(1)
        self.total.assign_add(gk.cast(gk.reduce_sum(x), gk.float64))
        return self.mean.assign_add(self.rate * (x - self.mean))

    def peek(self):
        return self.mean * 2

    def scaled(self, x):
        return x * self.rate


def averager_functions():
    model = Averager()
    return {
        "advance": concrete(model.step, f32(2, 2)),
        "peek": concrete(model.peek),
        "scaled": concrete(model.scaled, f32()),
    }


def test_functions_share_state_and_contexts_do_not():
    gk.export(averager_functions(), "libmodel.a", name="model")
    assert_clean_headers("model")
    assert "float rate" not in Path("model.h").read_text()
    body = """
        int (*reads)(const model_context *, float *, void *) = peek;
        int (*stateless)(const float *, float *, void *) = scaled;
        static _Alignas(64) char room[ADVANCE_WORKSPACE_BYTES + PEEK_WORKSPACE_BYTES + 1];
        model_context a, b;
        float x[] = {5, 6, 7, 8}, out[4];
        model_init(&a), model_init(&b);
        if (advance(&a, x, out, room) || advance(&a, x, out, room)) return 1;
        printf("%g %g %d %g;", out[0], a.mean[1][1], a.seen, a.arg_int);
        reads(&a, out, room), printf("%g ", out[0]);
        reads(&b, out, room), printf("%g ", out[0]);
        model_init(&a), reads(&a, out, room), printf("%g;", out[0]);
        stateless(x, out, room), printf("%g ", out[0]);
        printf("%d", model_context_bytes() == sizeof a);
        printf("%d", advance(NULL, x, out, room) == ADVANCE_ERROR_CONTEXT);
    """
    assert run_c(["model"], body, "libmodel.a") == b"4 7 3 52;8 2 2;2.5 11"


def test_separate_headers_name_one_context_in_cpp():
    gk.export(averager_functions(), "model.o")
    assert_clean_headers("advance", "peek", "scaled")
    assert "context" not in Path("scaled.h").read_text()
    program = b"""
        #include "peek.h"
        #include "advance.h"
        int main() {
            peek_context context;
            alignas(64) char room[ADVANCE_WORKSPACE_BYTES + 1];
            float x[] = {5, 6, 7, 8}, out[4];
            advance_init(&context);
            return advance(&context, x, out, room) || peek(&context, out, room) || out[0] != 6;
        }
    """
    sh("c++", *STRICT, "-I.", "-xc++", "-", "-xnone", "model.o", input=program)
    sh("./a.out")


def test_a_name_that_the_context_needs_is_refused():
    functions = averager_functions()
    with pytest.raises(ValueError, match="would both define f_init"):
        gk.export({"f": functions["advance"], "f_init": functions["scaled"]}, "f.o")


def address(array):
    return ctypes.c_void_p(array.ctypes.data)


def test_random_numbers_go_on_from_where_python_was():
    def draw():
        return gk.random.uniform([5])

    gk.random.set_seed(7)
    function = concrete(draw)
    function()
    gk.export(function, "libdraw.so")
    library = ctypes.CDLL(os.path.abspath("libdraw.so"))
    context, room = np.zeros(library.draw_context_bytes(), np.uint8), np.zeros(4096, np.uint8)
    library.draw_init(address(context))
    drawn = np.zeros((2, 5), np.float32)
    for out in drawn:
        assert library.draw(address(context), address(out), address(room)) == 0
    assert drawn.tolist() == [function().numpy().tolist() for _ in drawn]
    assert len(set(drawn.flat)) == 10


@pytest.mark.slow
@pytest.mark.parametrize("target", boards.each_board("cortex-m0", "riscv32-fpu", "wasm32"))
def test_state_on_narrow_targets(target):
    needs = gk.export(averager_functions(), "model.o", target=target, name="model").needs
    x, out = np.full((2, 2), 9, np.float32), np.zeros((2, 2), np.float32)
    rooms = map(boards.Workspace, (needs.context_bytes, needs.functions["advance"].workspace_bytes))
    call = boards.Call("advance", [next(rooms), x, out, next(rooms)], setup="model_init")
    (result,) = boards.run(target, ["model.o"], [call])
    assert (result.status, result.arrays[1].tolist()) == (0, [[5, 5.5], [6, 6.5]])


THREADED = """
#include <dirent.h>
#include <pthread.h>
#include <string.h>
enum { N = 300 * 160 };
static float x[N], results[3][N];
static int threads(void) {
    int count = -2;
    DIR *tasks = opendir("/proc/self/task");
    while (readdir(tasks)) count++;
    closedir(tasks);
    return count;
}
static void *work(void *out) {
    layer_context context;
    void *room = aligned_alloc(64, layer_workspace_bytes(300));
    layer_init(&context);
    for (int pass = 0; pass < 20; pass++)
        if (layer(&context, 300, x, out, room)) exit(2);
    layer_destroy(&context);
    return NULL;
}
"""


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="needs /proc")
@pytest.mark.parametrize("file", ["layer.o", "./liblayer.so"])
def test_each_context_has_its_own_threads_until_it_is_destroyed(file):
    random = np.random.default_rng(0)
    x, w = (random.normal(0, 0.2, shape).astype(np.float32) for shape in [(300, 160), (160, 160)])

    def layer(x):
        return np.tanh(x @ w) + np.exp(x).sum() / 1e5

    gk.export(concrete(layer, f32("n", 160)), file, threads=3)
    assert_clean_headers("layer")
    body = """
        pthread_t others[2];
        layer_context context;
        void *room = aligned_alloc(64, layer_workspace_bytes(300));
        if (fread(x, sizeof x, 1, stdin) != 1) return 1;
        layer_init(&context);
        if (threads() != 3) return 3;
        for (int k = 0; k < 2; k++) pthread_create(others + k, NULL, work, results[k]);
        for (int k = 0; k < 2; k++) pthread_join(others[k], NULL);
        layer_destroy(&context), layer_destroy(&context);
        if (layer(&context, 300, x, results[2], room)) return 4;
        for (int tries = 0; threads() != 1; tries++) if (tries > 100000) return 5;
        fwrite(results, sizeof results, 1, stdout);
        layer_init(&context);
        return layer(&context, 300, x, results[2], room);
    """
    printed = run_c(["layer"], body, file, "-pthread", before=THREADED, stdin=x.tobytes())
    first, second, alone = np.frombuffer(printed, np.float32).reshape(3, 300, 160)
    assert first.tobytes() == second.tobytes() == alone.tobytes()
    assert_same(first, layer(x), rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize(("target", "threads"), [("cortex-m4", 2), ("wasm32", True), ("host", 0)])
def test_threads_that_a_target_cannot_have_are_refused(target, threads):
    with pytest.raises(ValueError, match="threads"):
        gk.export(concrete(np.negative, f32(2)), "f.o", name="f", target=target, threads=threads)

"""The reported flash, stack and workspace, against other tools and real runs."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.codegen import llvm
from graphkiln.codegen.export.stack import StackUse
from graphkiln.codegen.targets import named_target
from support import boards
from support.c_programs import concrete, f32, run_c, sh
from support.tools import needs

X = np.random.default_rng(0).normal(size=(24, 40)).astype(np.float32)
X[0, 0] = 1e30


def attention(x):
    scores = np.sin(x) @ np.cos(x).T
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return (weights / weights.sum(-1, keepdims=True)) @ np.tanh(x)


def shuffled(x):
    """Many tiny arrays, which make one large frame."""
    a, b, c, d = (x[k].astype(np.float64) for k in range(4))
    for step in range(int(abs(x[1, 1]) * 9) + 2):
        a[step % 40], b[step % 39] = b[step % 7], c[step % 11]
        c[step % 38], d[step % 37] = d[step % 13], a[step % 17]
    return (x + (a + b + c + d)[step % 40]).astype(np.float32)


def shifted(x):
    return x + 1


FUNCTIONS = (attention, shuffled, shifted)


def export_all(target="host"):
    functions = {f.__name__: concrete(f, X) for f in FUNCTIONS}
    return gk.export(functions, "all.o", name="all", target=target)


PAINTED = """
#include <string.h>
#include <ucontext.h>
static _Alignas(64) unsigned char stack[1 << 16], room[1 << 20];
static float x[24 * 40], out[24 * 40];
static int (*function)(const float *, float *, void *);
static ucontext_t outer, inner;
static void call(void) { function(x, out, room); }
static long touched(int (*f)(const float *, float *, void *), int shift) {
    long untouched = 0;
    memset(stack, 0xA5, sizeof stack);
    getcontext(&inner);
    inner.uc_stack.ss_sp = stack, inner.uc_stack.ss_size = sizeof stack - shift;
    inner.uc_link = &outer, function = f;
    makecontext(&inner, call, 0);
    swapcontext(&outer, &inner);
    while (stack[untouched] == 0xA5) untouched++;
    return (long)sizeof stack - shift - untouched;
}
"""


@needs("cc", "size")
def test_flash_is_what_size_says_and_the_stack_is_what_a_run_touches():
    written = export_all()
    assert written == [Path("all.o"), Path("all.h")]
    text, data, zeros = map(int, sh("size", "all.o").split()[6:9])
    assert (written.needs.flash_bytes, data, zeros) == (text, 0, 0)
    assert f"#define ALL_FLASH_BYTES {text} " in Path("all.h").read_text()
    # A function that does nothing shows what the caller itself takes.
    Path("nothing.c").write_text("int nothing(void) { return 0; }")
    sh("cc", "-O2", "-c", "nothing.c")
    body = "if (fread(x, sizeof x, 1, stdin) != 1) return 1;"
    for name in ("nothing", *written.needs.functions):
        body += f'for (int s = 0; s < 64; s += 16) printf("%ld ", touched({name}, s));'
    before = f"{PAINTED}int nothing(const float *, float *, void *);"
    printed = run_c(["all"], body, "all.o", "nothing.o", before=before, stdin=X.tobytes())
    callers, *touched = np.array(printed.split(), int).reshape(-1, 4).max(1)
    for used, (name, need) in zip(touched, written.needs.functions.items(), strict=True):
        assert (
            f"#define {name.upper()}_STACK_BYTES {need.stack_bytes}\n" in Path("all.h").read_text()
        )
        assert need.stack_bytes - 72 <= used - callers <= need.stack_bytes, name


@pytest.mark.slow
@needs("llvm-size")
@pytest.mark.parametrize(
    "target", boards.each_board("cortex-m0", "cortex-m4", "cortex-m55", "riscv32-fpu")
)
def test_the_needs_of_firmware(target):
    needs = export_all(target).needs
    assert needs.flash_bytes == int(sh("llvm-size", "all.o").split()[6])
    functions = needs.functions
    calls = [
        boards.Call(k, [X, X * 0, boards.Workspace(x.workspace_bytes)])
        for k, x in functions.items()
    ]
    for result, (name, need) in zip(
        boards.run(target, ["all.o"], calls), functions.items(), strict=True
    ):
        libgcc = 80 if needs.external else 0
        assert result.status == 0
        assert need.stack_bytes - 16 <= result.stack_bytes <= need.stack_bytes + libgcc, name


def chain(widths):
    random = np.random.default_rng(0)
    weights = [random.random(shape, np.float32) for shape in itertools.pairwise(widths)]

    def layers(x):
        for w in weights:
            x = np.maximum(x @ w, 0)
        return x

    return layers


@pytest.mark.parametrize("rows", [1, 3, "n"])
def test_a_chain_of_layers_needs_little_more_than_its_widest_pair(rows):
    # Largest first, or by turns in two places, would need a third more.
    widths = [8, 200, 180, 160, 200, 12, 12, 330, 20, 180, 190, 170, 8]
    function = concrete(chain(widths), f32(rows, 8))
    needs = gk.export(function, "f.o", target="cortex-m4").needs
    used = eval(
        re.sub("floordiv", "int.__floordiv__", str(needs.functions["layers"].workspace_bytes)),
        {"n": 16},
    )
    assert 4 * 380 <= used <= 1.1 * 4 * 380 * (16 if rows == "n" else rows)


@pytest.mark.slow
@pytest.mark.parametrize(
    "target",
    [
        "x86-64-v3",
        "aarch64",
        "macos-arm64",
        "windows-x86-64",
        "windows-arm64",
        "cortex-m0",
        "riscv32",
    ],
)
def test_frames_are_those_that_llvm_says_it_made(target, capfd):
    # Frames of several sizes, aligned or not, since each is set up by other instructions.
    cases = list(itertools.product((0, 24, 600, 3000, 5000, 70000, 2**24 + 48), (8, 64)))
    text = f'target triple = "{named_target(target).triple}"\ndeclare void @use(ptr)\n' + "".join(
        f'define void @f{size}_{alignment}() nounwind "warn-stack-size"="0" {{\n'
        f"  %room = alloca [{size} x i8], align {alignment}\n"
        "  call void @use(ptr %room)\n  ret void\n}\n"
        for size, alignment in cases
    )
    stack = StackUse(
        llvm.to_assembly(llvm.Source(text), named_target(target)), named_target(target)
    )
    warnings = re.findall(r"size \((\d+)\) .* function '(\w+)'", capfd.readouterr().err)
    said = {name: int(size) for size, name in warnings}
    pushed = 8 * ("x86" in target)
    for size, alignment in cases:
        least = said[name := f"f{size}_{alignment}"] + pushed
        assert least <= stack.of(name) <= least + (alignment if alignment > 16 else 0), name

"""`gk.print` in a library gives its callback the text that it writes in Python."""

import ctypes
import os

import numpy as np
import pytest

import graphkiln as gk
from support import boards
from support.c_programs import assert_clean_headers, concrete, f32, run_c
from support.halves import every_value
from support.tools import needs

pytestmark = needs("cc", "c++")
PRINT = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)


def exported(functions):
    """A way to call each, by name and on sizes and arrays, which gives the pieces it prints."""
    gk.export(functions, "libtalk.so", name="talk")
    library, pieces = ctypes.CDLL(os.path.abspath("libtalk.so")), []
    context = (PRINT * 2)()
    library.talk_init(context)
    context[0] = callback = PRINT(lambda _, text: pieces.append(text.decode()))

    def call(name, *arguments, keep=callback):
        pieces.clear()
        words = [x if isinstance(x, int) else x.ctypes.data for x in arguments]
        room = ctypes.create_string_buffer(1 << 16)
        assert getattr(library, name)(context, *map(ctypes.c_void_p, words), room) == 0
        return "".join(pieces)

    return call


def awkward_floats(dtype, count):
    info, random = np.finfo(dtype), np.random.default_rng(1)
    anything = np.frombuffer(random.bytes(count * info.bits // 8), dtype)
    with np.errstate(over="ignore"):
        twos = 2.0 ** np.arange(info.minexp - info.nmant, info.maxexp, 1 + info.bits // 64 * 2)
        tens = np.array([float(f"1e{n}") for n in range(-45, 40)]).astype(dtype)
        short = np.round(random.normal(0, 100, count), 2)
        special = [
            0.0,
            -0.0,
            np.inf,
            -np.inf,
            np.nan,
            info.max,
            2.0**-44,
            999999.5,
            1234565,
            5e-324,
        ]
        parts = [anything, twos, tens, np.nextafter(tens, dtype(0)), short, special]
        return np.concatenate([np.asarray(part).astype(dtype) for part in parts])


def test_floats_have_the_digits_that_python_gives():
    def tensor(x):
        gk.print(x, summarize=-1)

    def number(x):
        for each in x:
            gk.print(float(each))

    dtypes = (np.float16, gk.bfloat16, np.float32, np.float64)
    functions = {f"t{n}": concrete(tensor, gk.TensorSpec([None], x)) for n, x in enumerate(dtypes)}
    call = exported({**functions, "number": concrete(number, gk.TensorSpec([None], np.float64))})
    for n, dtype in enumerate(dtypes):
        is_bfloat16 = dtype is gk.bfloat16
        values = every_value(dtype)[::37].copy() if is_bfloat16 else awkward_floats(dtype, 1500)
        read, (few, many) = (float, (15, 17)) if dtype is np.float64 else (np.float32, (6, 9))
        expected = [
            f"{x:.{few}g}" if float(read(f"{x:.{few}g}")) == x else f"{x:.{many}g}"
            for x in values.tolist()
        ]
        assert call(f"t{n}", len(values), values).strip("[]\n").split() == expected
    assert call("number", len(values), values).split() == list(map(repr, values.tolist()))


def test_arrays_and_text_are_laid_out_as_in_python(capsys):
    def show(x, whole):
        gk.print("größe € */ %s" * 30, x, x[0], x > 3, end="!\n")
        gk.print(x[:0], x[:, :0], x[0, 0, 0], x[0, 0] * 1j + 2, summarize=1, sep="|")
        gk.print(x, summarize=0)
        gk.print(whole, whole.astype(np.uint64), whole.astype(np.int8), whole.astype(np.uint16))
        gk.print(int(whole[0]), bool(whole[0] > 0), {"k": [x[0, 0]]})
        for part in (0.0, 1.5):
            gk.print(complex(float(x[0, 0, 0]) + part, float(x[0, 0, 1]) - 2 * part))

    whole = np.array([-(2**63), 2**63 - 1, -1, 0, 10], np.int64)
    call = exported({"show": concrete(show, f32(2, "n", 8), whole)})
    for n in (1, 6, 7):
        x = np.arange(16 * n, dtype=np.float32).reshape(2, n, 8) / 4
        gk.function(show)(x, whole)
        captured = capsys.readouterr()
        assert call("show", n, x, whole) == captured.out + captured.err != ""


def countdown(x):
    while x[0] > 0:
        gk.print("left:", x)
        x = x - 1
    return x


def test_the_callback_is_optional():
    gk.export(concrete(countdown, f32(2)), "countdown.o")
    assert_clean_headers("countdown")
    body = """
        countdown_context context;
        static _Alignas(64) char room[COUNTDOWN_WORKSPACE_BYTES + 1];
        float x[] = {1.5, 0.1f}, out[2];
        countdown_init(&context);
        if (countdown(&context, x, out, room)) return 1;
        context.print = write_to, context.user = stdout;
        return countdown(&context, x, out, room);
    """
    before = "static void write_to(void *file, const char *text) { fputs(text, file); }"
    printed = run_c(["countdown"], body, "countdown.o", before=before)
    assert printed == b"left: [1.5 0.1]\nleft: [0.5 -0.9]\n"


@pytest.mark.slow
@pytest.mark.parametrize("target", boards.each_board("cortex-m0", "cortex-m4", "riscv32"))
def test_bare_metal_prints_without_a_c_library(target, tmp_path):
    gk.export(concrete(countdown, f32("n")), "countdown.a", target=target)
    (tmp_path / "main.c").write_text("""
        #include "board.h"
        #include "countdown.h"
        static void send(void *user, const char *text) { while (*text) board_write(text++, 1); }
        static _Alignas(16) char room[1024];
        static const float x[] = {1.5, 1e30};
        int main(void) {
            countdown_context context;
            float out[2];
            countdown_init(&context);
            context.print = send;
            return countdown(&context, 2, x, out, room);
        }
    """)
    boards.link_program(target, ["main.c", "countdown.a"], tmp_path)
    assert boards.run_program(target, tmp_path) == (0, b"left: [1.5 1e+30]\nleft: [0.5 1e+30]\n")

"""Runs exported code on any target that can run here: natively, under QEMU, or in Node.

Bare-metal images are linked with libgcc alone, so a need for libc or libm fails the link.
"""

import importlib.util
import json
import platform
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from graphkiln.codegen.targets import can_run, named_target

FIRMWARE = Path(__file__).with_name("firmware")
RUNNABLE = (
    *("host", "x86-64", "x86-64-v3", "x86-64-v4", "aarch64"),
    *("cortex-m0", "cortex-m3", "cortex-m4", "cortex-m7", "cortex-m33", "cortex-m55"),
    *("riscv32", "riscv32-fpu", "wasm32"),
)
# The status of a call that faulted or never ended.
CRASHED = -999

_FENCE, _UNWRITTEN = b"\x5a" * 16, b"\xa5"
_ANSWER = struct.Struct("<i4xQ")
# QEMU lets each instruction take 2^6 ns, so that the slowest timer still ticks once for each.
_TIME_SHIFT = 6


class Board(NamedTuple):
    machine: str
    megahertz: int
    vectors: int = 0
    code: int = 0x100
    ram: int = 0x2000_0000


_MICROBIT = "microbit -global nrf51-soc.flash-size=4194304 -global nrf51-soc.sram-size=4194304"
BOARDS = {
    "cortex-m0": Board(_MICROBIT, 16),
    "cortex-m3": Board("mps2-an385", 25),
    "cortex-m4": Board("mps2-an386", 25),
    "cortex-m7": Board("mps2-an500", 25),
    "cortex-m33": Board("mps2-an505", 20, 0x1000_0000, 0x1000_0100, 0x3800_0000),
    "cortex-m55": Board("mps3-an547", 32, 0, 0x0100_0000, 0x2100_0000),
    "generic-rv32": Board("virt -bios none", 1000, 0x8000_0000, 0x8000_0100, 0x8100_0000),
}


class Workspace(NamedTuple):
    """Bytes that start out as rubbish, aligned as the target asks. It also serves as a context."""

    bytes: int


class Call(NamedTuple):
    """A call of the C function `name`. An argument is an int64_t, an array or a `Workspace`.

    The function `setup`, if any, is first called on the first argument.
    """

    name: str
    arguments: list
    setup: str | None = None


class Result(NamedTuple):
    """`arrays` are the call's arrays afterwards. Only bare metal has the measurements."""

    status: int
    arrays: list
    stack_bytes: int = 0
    instructions: int | None = None


def _target(target):
    return named_target(target) if isinstance(target, str) else target


def compiler(target):
    """The C compiler for `target`, with the options that choose its CPU and its ABI."""
    if target.architecture == "arm":
        cpu = target.cpu + "+nofp.dp" * (target.cpu == "cortex-m7" and target.float_bits == 32)
        return ["arm-none-eabi-gcc", "-mthumb", f"-mcpu={cpu}", f"-mfloat-abi={target.float_abi}"]
    if target.architecture == "riscv32":
        # GCC has libraries only for sets whose floats fit the ABI, and with atomics if compressed.
        floats = {"ilp32": "", "ilp32f": "f", "ilp32d": "fd"}[target.float_abi]
        letters = "m" * target.has("m") + "a" * target.has("c") + floats + "c" * target.has("c")
        options = ["-misa-spec=2.2", f"-march=rv32i{letters}", f"-mabi={target.float_abi}"]
        return ["riscv64-unknown-elf-gcc", *options, "-Wl,--no-relax", *["-DFPU"] * target.has("f")]
    if target.architecture == platform.machine():
        return ["cc"]
    return [f"{target.architecture}-linux-gnu-gcc", "-static"]


def _launcher(target, *, timed=False):
    if target.system == "wasm":
        return ["node", FIRMWARE / "runner.mjs"]
    if not target.bare_metal:
        return ["./program"] if can_run(target) else [f"qemu-{target.architecture}", "./program"]
    shift = _TIME_SHIFT if target.architecture == "arm" else 0
    return [
        f"qemu-system-{target.architecture}",
        *f"-M {BOARDS[target.cpu].machine} -display none -serial none -monitor none".split(),
        *("-nic", "none", "-semihosting", "-kernel", "program"),
        *(("-icount", f"shift={shift}") if timed else ()),
    ]


def obstacle(target):
    """Why code for `target` cannot run here, or None."""
    target = _target(target)
    if target.architecture == "x86_64" and not can_run(target):
        return f"this CPU lacks the instructions of {target.name}"
    if target.system == "wasm":
        programs = ["node"]
        if importlib.util.find_spec("ziglang") is None:
            return "needs ziglang"
    else:
        programs = [compiler(target)[0], *{_launcher(target)[0]} - {"./program"}]
    missing = [program for program in programs if shutil.which(program) is None]
    return f"needs {', '.join(missing)}" if missing else None


def on_board(target):
    """A mark that skips a test unless `target` can run here."""
    reason = obstacle(target)
    return pytest.mark.skipif(reason is not None, reason=reason or "")


def each_board(*names):
    """Parameters for `pytest.mark.parametrize`. No emulator has AVX-512, so it needs the CPU."""
    names = [x for x in names or RUNNABLE if x != "x86-64-v4" or obstacle(x) is None]
    return [pytest.param(name, marks=on_board(name)) for name in names]


def _check_call(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, f"{command[0]} failed:\n{done.stderr[-3000:]}"


def link_program(target, files, folder):
    """Link C sources, objects and archives with the start-up code, as `folder / "program"`."""
    target = _target(target)
    if target.system == "wasm":
        options = ["--no-entry", "--export-all", "--stack-first", "-z", "stack-size=262144"]
        linker = [sys.executable, "-m", "ziglang", "wasm-ld", *options]
        return _check_call([*linker, *files, "-o", "program"], folder)
    command = [*compiler(target), "-O1", "-fno-inline", f"-I{FIRMWARE}", "-I.", "-o", "program"]
    if not target.bare_metal:
        return _check_call([*command, FIRMWARE / "hosted.c", *files], folder)
    places = BOARDS[target.cpu]._asdict()
    command += [f"-Wl,--defsym={x.upper()}={places[x]}" for x in ("vectors", "code", "ram")]
    command += ["-ffreestanding", "-nostdlib", "-Wl,--gc-sections", "-T", FIRMWARE / "link.ld"]
    return _check_call([*command, FIRMWARE / "bare_metal.c", *files, "-lgcc"], folder)


def run_program(target, folder, given=b"", *, timed=False, seconds=60):
    """The exit status of `folder / "program"`, and what it passed to `board_write`."""
    Path(folder, "input").write_bytes(given)
    Path(folder, "output").write_bytes(b"")
    command = _launcher(_target(target), timed=timed)
    try:
        status = subprocess.run(
            command, cwd=folder, capture_output=True, timeout=seconds
        ).returncode
    except subprocess.TimeoutExpired:
        status = CRASHED
    return status, Path(folder, "output").read_bytes()


class _Image:
    """The memory of one call. Arrays are aligned only to their elements, between fences."""

    def __init__(self, call, alignment):
        self.call, self.bytes, self.values, self.spans = call, bytearray(), [], []
        for argument in call.arguments:
            if isinstance(argument, int):
                self.values.append(("size", str(argument)))
                continue
            is_array = isinstance(argument, np.ndarray)
            self.bytes += _FENCE
            wanted = argument.itemsize if is_array else alignment
            self.bytes += _FENCE[:1] * ((wanted - len(self.bytes)) % 64)
            start = len(self.bytes)
            self.bytes += argument.tobytes() if is_array else _UNWRITTEN * argument.bytes
            self.values.append(("address", str(start)))
            self.spans.append((argument, start, len(self.bytes)))
        self.bytes += _FENCE

    def steps(self):
        setup = [(self.call.setup, self.values[:1])] if self.call.setup else []
        return [*setup, (self.call.name, self.values)]

    def arrays(self, after):
        outside = bytearray(after)
        for _, start, stop in self.spans:
            outside[start:stop] = self.bytes[start:stop]
        assert outside == self.bytes, f"{self.call.name} wrote outside its arrays"
        return [
            np.frombuffer(after[start:stop], x.dtype).reshape(x.shape)
            for x, start, stop in self.spans
            if isinstance(x, np.ndarray)
        ]


def _calls_in_c(images):
    lines = ["static int call0(char *m) { BEFORE_CALL; return 0; }"]
    for number, image in enumerate(images, 1):
        body = []
        for name, values in image.steps():
            types = ", ".join("int64_t" if kind == "size" else "void *" for kind, _ in values)
            lines.append(f"int {name}({types});")
            listed = (f"{x}LL" if kind == "size" else f"m + {x}" for kind, x in values)
            body.append(f"{name}({', '.join(listed)});")
        body[-1] = f"BEFORE_CALL; return {body[-1]}"
        lines.append(f"static int call{number}(char *m) {{ {' '.join(body)} }}")
    names = ", ".join(f"call{number}" for number in range(len(images) + 1))
    return "\n".join([*lines, f"static int (*const calls[])(char *) = {{{names}}};\n"])


def _answers(target, folder, images, *, timed):
    """The status, the measurement and the memory of each call. After a crash the rest still run."""
    answers = []
    while len(answers) < len(images):
        waiting = list(enumerate(images, 1))[len(answers) :]
        requests = (struct.pack("<III", n, len(x.bytes), timed) + x.bytes for n, x in waiting)
        _, output = run_program(target, folder, b"".join(requests), timed=timed)
        at = 0
        for _, image in waiting:
            start, stop = at + _ANSWER.size, at + _ANSWER.size + len(image.bytes)
            if stop > len(output):
                answers.append((CRASHED, 0, bytes(image.bytes)))
                break
            answers.append((*_ANSWER.unpack_from(output, at), output[start:stop]))
            at = stop
    return answers


def run(target, objects, calls, *, count=False):
    """Link `objects`, which are paths or bytes, into one program, and give each call's `Result`.

    With `count` it runs a second time, to count each call's instructions to within a few.
    """
    target = _target(target)
    images = [_Image(call, target.alignment) for call in calls]
    with tempfile.TemporaryDirectory() as folder:
        files = [
            Path(folder, f"{n}.o") if isinstance(x, bytes) else x for n, x in enumerate(objects)
        ]
        for file, code in zip(files, objects, strict=True):
            if isinstance(code, bytes):
                file.write_bytes(code)
        files = [Path(file).resolve() for file in files]
        if target.system == "wasm":
            Path(folder, "calls.json").write_text(json.dumps([x.steps() for x in images]))
        else:
            Path(folder, "calls.h").write_text(_calls_in_c(images))
            files.insert(0, FIRMWARE / "runner.c")
        link_program(target, files, folder)
        answers = _answers(target, folder, images, timed=False)
        timings = _answers(target, folder, images, timed=True) if count else []
    results = [
        Result(status, image.arrays(memory), stack)
        for image, (status, stack, memory) in zip(images, answers, strict=True)
    ]
    if not count:
        return results
    shift = _TIME_SHIFT if target.architecture == "arm" else 0
    per_tick = 1000 / BOARDS[target.cpu].megahertz / 2**shift
    return [
        result._replace(instructions=round(ticks * per_tick))
        for result, (_, ticks, _) in zip(results, timings, strict=True)
    ]

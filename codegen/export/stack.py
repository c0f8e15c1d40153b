"""How much stack machine code can use, read from its assembly.

Each function is followed along its branches, with every instruction that moves the stack pointer,
and the frames are summed over the deepest chain of calls. A frame that is realigned counts with
its worst padding. Functions that the code does not define count as nothing.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple, TypeAlias

from graphkiln.ir.target import Target

# A pattern, and the bytes by which the instructions that match it make the frame grow.
Move: TypeAlias = tuple[str, Callable[..., int]]

_BLOCK = r"\.?LBB\d+_\d+"
# The few instructions that may come between those that belong together in a prologue.
_OTHERS = r"(?:.*\n){0,12}?"
_NAME = r"[A-Za-z_][\w.$]*"


class _Machine(NamedTuple):
    moves: tuple[Move, ...]
    # The instructions that call a function, by its name or through a register.
    call: str
    # Those after which the next one does not run.
    stop: str
    return_address: int = 0


def _registers(listed: str) -> int:
    return listed.count(",") + 1


def _shifted(amount: str, shift: str | None) -> int:
    return int(amount) << int(shift or 0)


def _signed(number: int) -> int:
    return (number + 2**31) % 2**32 - 2**31


_X86 = _Machine(
    (
        (r"pushq .*", lambda: 8),
        (r"popq .*", lambda: -8),
        (r"subq \$(-?\d+), %rsp", int),
        (r"addq \$(-?\d+), %rsp", lambda n: -int(n)),
        (r"movl \$(\d+), %eax\ncallq __chkstk\nsubq %rax, %rsp", int),
        (r"andq \$-(\d+), %rsp", lambda n: int(n) - 16),
    ),
    call=r"callq .*|j\w+ (?!\.?LBB)\w.*",
    stop=r"retq|jmpq? .*|ud2",
    return_address=8,
)
_AARCH64 = _Machine(
    (
        (r"st[pr] .*\[sp, #-(\d+)\]!", int),
        (r"ld[pr] .*\[sp\], #(\d+)", lambda n: -int(n)),
        (r"sub sp, sp, #(\d+)(?:, lsl #(\d+))?", _shifted),
        (r"add sp, sp, #(\d+)(?:, lsl #(\d+))?", lambda n, shift: -_shifted(n, shift)),
        (
            rf"mov x15, #(\d+)\n(?:{_OTHERS}movk x15, #(\d+), lsl #16\n)?"
            rf"{_OTHERS}sub sp, sp, x15, lsl #4",
            lambda low, high: 16 * (int(low) + _shifted(high or "0", "16")),
        ),
        (
            rf"(sub x\d+, sp, #.*\n{_OTHERS})and sp, x\d+, #(0x\w+)",
            lambda subs, mask: _realigned_aarch64(subs) + 2**64 - int(mask, 16) - 16,
        ),
    ),
    call=r"blr? .*|b (?!\.?LBB).*",
    stop=r"ret|br? .*|brk .*",
)
_ARM = _Machine(
    (
        (r"push(?:\.w)? \{(.*)\}", lambda listed: 4 * _registers(listed)),
        (r"pop(?:\.w)? \{(.*)\}", lambda listed: -4 * _registers(listed)),
        (r"vpop \{(.*)\}", lambda listed: -8 * _registers(listed)),
        (r"vpush \{(.*)\}", lambda listed: 8 * _registers(listed)),
        (r"str .*\[sp, #-(\d+)\]!", int),
        (r"sub(?:\.?w)? sp, (?:sp, )?#(\d+)", int),
        (r"add(?:\.?w)? sp, (?:sp, )?#(\d+)", lambda n: -int(n)),
        (r"ldr r\d+, =(-?\d+)\nadd sp, r\d+", lambda n: -_signed(int(n))),
        (r"mov r4, sp\n(?:bfc r4, #0|lsrs r4, r4), #(\d+)", lambda bits: 2 ** int(bits) - 4),
    ),
    call=r"blx? (?!\.LBB).*|b(?:\w\w)?(?:\.w)? (?!\.LBB|lr)\w[\w.]*",
    stop=r"pop(?:\.w)? \{.*pc\}|bx .*|b(?:\.w)? .*|bl \.LBB.*|mov pc, .*|tb[bh] .*",
)
_RISCV = _Machine(
    (
        (r"addi sp, sp, (-?\d+)", lambda n: -int(n)),
        (
            r"lui \w+, (\d+)\n(?:addi \w+, \w+, (-?\d+)\n)?sub sp, sp, \w+",
            lambda high, low: _signed(int(high) << 12) + int(low or 0),
        ),
        (r"andi sp, sp, -(\d+)", lambda n: int(n) - 16),
    ),
    call=r"(?:call|tail|jalr) .*",
    stop=r"ret|(?:j|jr|tail|jump) .*",
)
# Only the stack in linear memory: the engine's own holds the rest.
_WASM = _Machine(
    (
        (
            r"global\.get __stack_pointer\n(?:local\.tee \d+\n)?i32\.const (\d+)\ni32\.sub"
            r"(?:\ni32\.const -(\d+)\ni32\.and)?",
            lambda n, alignment: int(n) + int(alignment or 16) - 16,
        ),
    ),
    call=r"(?:return_)?call(?:_indirect)? .*",
    stop=r"end_function",
)
_MACHINES = {"x86_64": _X86, "aarch64": _AARCH64, "arm": _ARM, "riscv32": _RISCV, "wasm32": _WASM}


def _realigned_aarch64(instructions: str) -> int:
    found = re.findall(r"^sub x\d+, \w+, #(\d+)(?:, lsl #(\d+))?$", instructions, re.MULTILINE)
    return sum(_shifted(*pair) for pair in found)


class _Frame(NamedTuple):
    most: int
    # The depth at each call, and the callee. None is whatever function a register holds.
    calls: list[tuple[int, str | None]]
    # The functions whose addresses it takes.
    pointers: frozenset[str]


class StackUse:
    def __init__(self, assembly: str, target: Target) -> None:
        self._machine = _MACHINES[target.architecture]
        bodies = dict(_functions(assembly, target))
        self._prefix = "_" * (target.object_format == "mach-o")
        # Ours have a dot, and the compiler's library two underscores, so no register is among them.
        inner = {name for name in bodies if "." in name or name.startswith("__")}
        self._frames = {name: _frame(body, self._machine, inner) for name, body in bodies.items()}
        self._deepest = cache(self._depth)

    def of(self, function: str) -> int:
        """The most bytes below the caller's stack pointer that a call can touch."""
        return self._machine.return_address + self._deepest(self._prefix + function, frozenset())

    def _depth(self, function: str, pointers: frozenset[str]) -> int:
        """`pointers` are the functions that its callers may have passed down."""
        frame = self._frames[function]
        pointers, most = pointers | frame.pointers, frame.most
        for depth, callee in frame.calls:
            if callee is not None:
                most = max(most, depth + self._deepest(callee, pointers))
            for pointed in pointers if callee is None else ():
                most = max(most, depth + self._deepest(pointed, frozenset()))
        return most


def _functions(assembly: str, target: Target) -> Iterator[tuple[str, str]]:
    """Each function's instructions and labels, one to a line, with literals written in place."""
    comment = {"arm": "@", "aarch64": "//|;"}.get(target.architecture, "#")
    lines = (" ".join(re.split(comment, line)[0].split()) for line in assembly.splitlines())
    text = "\n".join(filter(None, lines)) + "\n"
    literals = dict(re.findall(r"^(\.LCPI\w+):\n\.long (\S+)$", text, re.MULTILINE))
    text = re.sub(r"\.LCPI\w+$", lambda x: f"={literals.get(x[0])}", text, flags=re.MULTILINE)
    local = r"\.|[lL]\S*:" if target.object_format == "mach-o" else r"\."
    text = re.sub(rf"^(?!{_BLOCK}:)(?:{local}).*\n", "", text, flags=re.MULTILINE)
    parts = re.split(rf"^(?!{_BLOCK}:)({_NAME}):\n", text, flags=re.MULTILINE)
    yield from ((name, body) for name, body in zip(parts[1::2], parts[2::2], strict=True) if body)


def _frame(body: str, machine: _Machine, functions: set[str]) -> _Frame:
    moves: dict[int, int] = {}
    for pattern, growth in machine.moves:
        for found in re.finditer(f"^(?:{pattern})$", body, re.MULTILINE):
            moves[body.count("\n", 0, found.end())] = growth(*found.groups())
    lines = body.splitlines()
    labels = {line[:-1]: number for number, line in enumerate(lines) if line.endswith(":")}
    calls: list[tuple[int, str | None]] = []
    pointers: set[str] = set()
    seen: set[int] = set()
    most, deepest, pending, unreached = 0, 0, [(0, 0)], list(labels.values())
    while pending or unreached:
        # What no branch names is reached through a table, with the frame set up.
        number, depth = pending.pop() if pending else (unreached.pop(), deepest)
        while number < len(lines) and number not in seen:
            seen.add(number)
            line, depth = lines[number], depth + moves.get(number, 0)
            if line.startswith("andq") and number in moves:
                # The caller's stack is aligned to 16 bytes, so this much of the padding is certain.
                depth += -(depth + machine.return_address) % 16
            # A function that calls nothing may use the bytes just below its frame.
            below = re.search(r"-(\d+)\(%rsp", line)
            deepest, most = max(deepest, depth), max(most, depth + int(below[1] if below else 0))
            named = functions.intersection(re.findall(_NAME, line.partition(" ")[2]))
            if not re.fullmatch(machine.call, line):
                pointers |= named
            elif named or re.search(r"^(blr|jalr|call_indirect) |\*%|\*.*\(%r[^i]|^blx r", line):
                pushed = machine.return_address * line.startswith("call")
                calls.append((depth + pushed, min(named, default=None)))
            pending += [(labels[x], depth) for x in re.findall(_BLOCK, line) if x in labels]
            number = len(lines) if re.fullmatch(machine.stop, line) else number + 1
    return _Frame(most, calls, frozenset(pointers))

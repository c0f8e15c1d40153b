"""What each system asks of an LLVM module beyond its code, and what the code may ask of it."""

from __future__ import annotations

import re

from graphkiln.ir.target import Target

# Arithmetic that libgcc and compiler-rt both have. Arm's ABI also names memcpy, which is libc's.
_COMPILER_LIBRARY = (
    r"__aeabi_(u?[il]2[fd]|[fd]2(u?[il]z|[fd])|[fd](add|sub|mul|div|cmp(eq|lt|le|ge|gt|un))"
    r"|u?idiv(mod)?|u?ldivmod|lmul|llsl|llsr|lasr)"
    r"|__(add|sub|mul|div)[sd]f3|__(eq|ne|lt|le|gt|ge|unord)[sd]f2|__extendsfdf2|__truncdfsf2"
    r"|__fix(uns)?[sd]f[sd]i|__float(un)?[sd]i[sd]f|__(u?div|u?mod|mul|ashl|ashr|lshr)[sd]i3"
    r"|__(clz|ctz|popcount)[sd]i2"
)

_FUNCTION = r"(?m)^define ([^@\n]*)@([\w.]+)(\(.*) \{$"
_CONSTANT = r"(?m)^@([\w.]+) = [a-z_ ]*constant .*?(?=, align \d+$)"
_NOT_PUBLIC = r"\b(internal|private|hidden|weak\w*|linkonce\w*|dllexport)\b"

# Any object that uses floats refers to this, and a library without the C runtime must define it.
_FLOATS_USED = """
$_fltused = comdat any
@_fltused = weak_odr dso_local global i32 0, comdat
"""

# LLVM checks 64-bit products for overflow with this, and wasm has no library to take it from.
# The optimiser would see a wide product in it, and have it call itself.
_WIDE_PRODUCT = """
define weak hidden i128 @__multi3(i128 %x, i128 %y) nounwind noinline optnone {
  %x.shifted = lshr i128 %x, 64
  %y.shifted = lshr i128 %y, 64
  %x.high = trunc i128 %x.shifted to i64
  %y.high = trunc i128 %y.shifted to i64
  %x.low = trunc i128 %x to i64
  %y.low = trunc i128 %y to i64
  %x0 = and i64 %x.low, u0xFFFFFFFF
  %y0 = and i64 %y.low, u0xFFFFFFFF
  %x1 = lshr i64 %x.low, 32
  %y1 = lshr i64 %y.low, 32
  %p00 = mul i64 %x0, %y0
  %p01 = mul i64 %x0, %y1
  %p10 = mul i64 %x1, %y0
  %p11 = mul i64 %x1, %y1
  %p00.carry = lshr i64 %p00, 32
  %first = add i64 %p10, %p00.carry
  %first.low = and i64 %first, u0xFFFFFFFF
  %first.carry = lshr i64 %first, 32
  %second = add i64 %p01, %first.low
  %second.carry = lshr i64 %second, 32
  %carries = add i64 %first.carry, %second.carry
  %upper = add i64 %p11, %carries
  %cross.x = mul i64 %x.high, %y.low
  %cross.y = mul i64 %x.low, %y.high
  %cross = add i64 %cross.x, %cross.y
  %high = add i64 %upper, %cross
  %low = mul i64 %x.low, %y.low
  %high.wide = zext i64 %high to i128
  %low.wide = zext i64 %low to i128
  %high.placed = shl i128 %high.wide, 64
  %product = or i128 %high.placed, %low.wide
  ret i128 %product
}
"""


def function_attributes(target: Target) -> str:
    # Without these LLVM turns loops into `memset`, and splits 512-bit vectors on some CPUs.
    attributes = f'nounwind "no-builtins" "prefer-vector-width"="{8 * target.vector_bytes}"'
    if target.bare_metal:
        return f"{attributes} optsize"
    if target.system == "windows":
        return f"{attributes} uwtable"
    if target.system in ("macos", "ios"):
        return f'{attributes} "frame-pointer"="non-leaf"'
    return attributes


def completed(text: str, target: Target) -> str:
    """The module `text`, with what the target's linker expects of it."""
    if target.bare_metal:
        # Each in a section of its own, which `--gc-sections` can drop.
        text = re.sub(_FUNCTION, r'define \1@\2\3 section ".text.\2" {', text)
        return re.sub(_CONSTANT, r'\g<0>, section ".rodata.\1"', text)
    if target.system == "windows":
        return re.sub(_FUNCTION, _exported_from_dll, text) + _FLOATS_USED
    return text + _WIDE_PRODUCT if target.system == "wasm" else text


def finished(code: bytes, target: Target) -> bytes:
    """The object `code`, as the target's linker likes it."""
    if not target.bare_metal:
        return code
    # GCC's own objects lack this empty section here, and GNU ld warns of a mixture. The names of
    # sections come after all data.
    before, found, after = code.rpartition(b".note.GNU-stack\0")
    return before + found.replace(b"GNU", b"own") + after


def _exported_from_dll(definition: re.Match[str]) -> str:
    if re.search(_NOT_PUBLIC, definition[1]):
        return definition[0]
    return re.sub(r"^define (dso_local )?", r"\g<0>dllexport ", definition[0])


def is_provided(symbol: str, target: Target) -> bool:
    """Whether every program for `target` has `symbol`, even one without a C library."""
    if target.bare_metal:
        return bool(re.fullmatch(_COMPILER_LIBRARY, symbol))
    # Windows wants the pages of a large stack frame touched in order.
    return target.system == "windows" and symbol == "__chkstk"

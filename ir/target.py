"""The machine that code is made for, as data. No pass asks the host anything."""

from typing import NamedTuple

from graphkiln.ir.sizes import SYMBOL_LIMIT

_OBJECT_FORMATS = {"macos": "mach-o", "ios": "mach-o", "windows": "coff", "wasm": "wasm"}


class Target(NamedTuple):
    """`features` names every optional instruction set that passes care about, as LLVM spells it."""

    name: str
    triple: str
    cpu: str
    features: str
    # Zero if there are no vectors.
    vector_bytes: int
    # Without vectors, how many floats can be kept in registers.
    vector_registers: int
    # For the floats that the hardware has: see `fuses`.
    has_fma: bool
    l1_bytes: int = 32 * 1024
    l2_bytes: int = 512 * 1024
    # What the threads share, or zero if that is not known.
    l3_bytes: int = 0
    threads: int = 1
    # One of linux, android, macos, ios, windows, wasm, and none for bare metal.
    system: str = "linux"
    # The width of a pointer, and of `index`.
    index_bits: int = 64
    # The widest float that the hardware computes with, or zero. Wider ones take library calls.
    float_bits: int = 64
    # Where there is a choice: soft, softfp or hard on Arm; ilp32, ilp32f or ilp32d on RISC-V.
    float_abi: str = ""

    @property
    def architecture(self) -> str:
        """One of x86_64, aarch64, arm, riscv32 and wasm32, or what the host calls itself."""
        first = self.triple.partition("-")[0]
        return "arm" if first.startswith("thumb") else "aarch64" if first == "arm64" else first

    @property
    def object_format(self) -> str:
        """One of elf, mach-o, coff and wasm."""
        return _OBJECT_FORMATS.get(self.system, "elf")

    @property
    def bare_metal(self) -> bool:
        """A microcontroller: it has no system and no cache to speak of, and code must be small."""
        return self.system == "none"

    @property
    def alignment(self) -> int:
        """Of the workspace, and of the buffers in it."""
        return 16 if self.bare_metal else 64

    @property
    def size_limit(self) -> int:
        """Every size, and the bytes of every array and of the workspace, must be below this."""
        return min(SYMBOL_LIMIT, 1 << self.index_bits - 2)

    def has(self, feature: str) -> bool:
        return f",+{feature}," in f",{self.features},"

    def lanes(self, itemsize: int) -> int:
        """How many elements one register holds. Helium can only move those of 64 bits."""
        if itemsize == 8 and self.bare_metal:
            return 1
        return max(1, self.vector_bytes // itemsize)

    def fuses(self, bits: int) -> bool:
        """Whether floats of this width have a fused multiply-add."""
        return self.has_fma and bits <= self.float_bits

"""The CPUs and features that can be named, by architecture.

LLVM ends the process over some names that it does not know and ignores the others, so only what is
listed here ever reaches it.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


class Family(NamedTuple):
    # The features that each CPU has, and those that each feature needs, with spaces between.
    cpus: dict[str, str]
    features: dict[str, str]
    # Those that the calling convention cannot do without.
    essential: str = ""

    def with_needs(self, features: Iterable[str]) -> set[str]:
        found = set(features)
        while more := {y for x in found for y in self.features.get(x, "").split()} - found:
            found |= more
        return found

    def dependents(self, feature: str) -> set[str]:
        """`feature`, and all that cannot be had without it."""
        return {other for other in self.features if feature in self.with_needs([other])}

    def features_of(self, cpu: str) -> set[str]:
        return self.with_needs([*self.cpus[cpu].split(), *self.essential.split()])


def unknown(kind: str, name: str, choices: Iterable[str], where: str = "") -> ValueError:
    from difflib import get_close_matches  # Only a mistake should pay for importing it.

    choices = list(choices)
    close = get_close_matches(name.lower(), choices, n=1)
    guess = f" Did you mean {close[0]}?" if close else ""
    return ValueError(f"unknown {kind} {name!r}{where}: choose one of {', '.join(choices)}.{guess}")


def _each(names: str, features: str = "") -> dict[str, str]:
    return dict.fromkeys(names.split(), features)


_V2 = "sse4.2 popcnt cx16 sahf"
_V3 = f"{_V2} avx2 bmi bmi2 f16c fma lzcnt movbe xsave"
_V4 = f"{_V3} avx512bw avx512cd avx512dq avx512vl"

X86 = Family(
    cpus={
        "x86-64": "",
        "core2": "ssse3 cx16 sahf",
        **_each("x86-64-v2 nehalem westmere silvermont goldmont goldmont-plus tremont", _V2),
        "sandybridge": f"{_V2} avx xsave",
        "ivybridge": f"{_V2} avx xsave f16c",
        **_each("x86-64-v3 haswell broadwell skylake znver1 znver2 znver3", _V3),
        **_each("alderlake raptorlake meteorlake arrowlake lunarlake", f"{_V3} avxvnni"),
        **_each("x86-64-v4 skylake-avx512", _V4),
        **_each("cascadelake cooperlake icelake-client icelake-server", f"{_V4} avx512vnni"),
        **_each("tigerlake rocketlake znver4", f"{_V4} avx512vnni"),
        **_each("sapphirerapids emeraldrapids graniterapids znver5", f"{_V4} avx512vnni avxvnni"),
    },
    features={
        **_each("sse popcnt cx16 sahf bmi bmi2 lzcnt movbe xsave"),
        "sse2": "sse",
        "sse3": "sse2",
        "ssse3": "sse3",
        "sse4.1": "ssse3",
        "sse4.2": "sse4.1",
        "avx": "sse4.2",
        **_each("avx2 f16c fma", "avx"),
        "avxvnni": "avx2",
        "avx512f": "avx2 f16c fma",
        **_each("avx512bw avx512cd avx512dq avx512vl avx512vnni", "avx512f"),
    },
    essential="sse2",
)

AARCH64 = Family(
    cpus={
        **_each("generic cortex-a35 cortex-a53 cortex-a57 cortex-a72 cortex-a73 apple-a7"),
        **_each("apple-a11 apple-a12", "fullfp16"),
        **_each("cortex-a55 cortex-a75 cortex-a76 cortex-a77 cortex-a78", "dotprod fullfp16"),
        **_each("cortex-x1 neoverse-n1 apple-a13 apple-a14 apple-m1", "dotprod fullfp16"),
        **_each("apple-a15 apple-a16 apple-a17 apple-a18", "dotprod fullfp16 i8mm"),
        **_each("apple-m2 apple-m3 apple-m4 ampere1", "dotprod fullfp16 i8mm"),
        **_each("cortex-a510 cortex-a710 cortex-x2 cortex-x3", "dotprod i8mm sve2"),
        **_each("neoverse-n2 neoverse-v2 grace", "dotprod i8mm sve2"),
        "neoverse-v1": "dotprod i8mm sve",
    },
    features={
        **_each("fp-armv8 reserve-x18 strict-align"),
        "neon": "fp-armv8",
        **_each("dotprod i8mm fullfp16", "neon"),
        "sve": "fullfp16",
        "sve2": "sve",
    },
    essential="neon",
)

# A Cortex-M is listed with every option that it can be built with, so these can only be removed.
ARM = Family(
    cpus={
        **_each("cortex-m0 cortex-m0plus cortex-m1 cortex-m23 cortex-m3"),
        "cortex-m4": "dsp vfp4d16sp",
        "cortex-m7": "dsp fp-armv8d16",
        **_each("cortex-m33 cortex-m35p", "dsp fp-armv8d16sp"),
        **_each("cortex-m52 cortex-m55 cortex-m85", "mve.fp fp-armv8d16"),
    },
    features={
        **_each("dsp fpregs soft-float strict-align"),
        # LLVM knows these parts of the one single-precision unit, which go and come together.
        "vfp4d16sp": "fpregs vfp2sp fp16",
        **_each("vfp2sp fp16 fp-armv8d16sp fp64", "vfp4d16sp"),
        "fp-armv8d16": "fp-armv8d16sp fp64",
        "fullfp16": "fp-armv8d16sp",
        "mve": "dsp fpregs",
        "mve.fp": "mve fullfp16",
    },
)
ARM_PROFILES = {
    **_each("cortex-m0 cortex-m0plus cortex-m1", "thumbv6m"),
    "cortex-m3": "thumbv7m",
    **_each("cortex-m4 cortex-m7", "thumbv7em"),
    "cortex-m23": "thumbv8m.base",
    **_each("cortex-m33 cortex-m35p", "thumbv8m.main"),
    **_each("cortex-m52 cortex-m55 cortex-m85", "thumbv8.1m.main"),
}

RISCV32 = Family(
    cpus={
        **_each("generic-rv32 rocket-rv32"),
        "sifive-e20": "m c",
        **_each("sifive-e21 sifive-e31", "m a c"),
        **_each("sifive-e24 sifive-e34 sifive-e76", "m a f c"),
        "rp2350-hazard3": "m a c zba zbb zbs",
    },
    features={**_each("m a c zicsr zifencei zba zbb zbs zmmul"), "f": "zicsr", "d": "f"},
)

WASM32 = Family(
    cpus={"generic": "bulk-memory nontrapping-fptoint sign-ext", "mvp": ""},
    features=_each("simd128 bulk-memory nontrapping-fptoint sign-ext"),
)

FAMILIES = {"x86_64": X86, "aarch64": AARCH64, "arm": ARM, "riscv32": RISCV32, "wasm32": WASM32}

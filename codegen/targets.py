"""Descriptions of the host and of the machines that can be named."""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

from graphkiln.codegen.cache.machine import describe_host
from graphkiln.codegen.processors import ARM_PROFILES, FAMILIES, Family, unknown
from graphkiln.codegen.threads import in_forked_workers, thread_count
from graphkiln.ir.target import Target


class _Preset(NamedTuple):
    triple: str
    cpu: str
    # Beyond those of the CPU.
    features: str = ""


_X86 = "x86_64-unknown-linux-gnu"
_RISCV = "riscv32-unknown-none-elf"
_PRESETS = {
    **{cpu: _Preset(_X86, cpu) for cpu in ("x86-64", "x86-64-v3", "x86-64-v4")},
    "aarch64": _Preset("aarch64-unknown-linux-gnu", "generic"),
    # The rest of the triple follows from the CPU and the float ABI.
    **{f"cortex-m{n}": _Preset("thumb-unknown-none", f"cortex-m{n}") for n in (0, 3, 4, 7, 33, 55)},
    "riscv32": _Preset(_RISCV, "generic-rv32", "m c"),
    "riscv32-fpu": _Preset(_RISCV, "generic-rv32", "m a f c"),
    "wasm32": _Preset("wasm32-unknown-unknown", "generic", "simd128"),
    "macos-arm64": _Preset("arm64-apple-macosx11.0.0", "apple-m1"),
    "macos-x86-64": _Preset("x86_64-apple-macosx10.15.0", "x86-64-v2"),
    "windows-x86-64": _Preset("x86_64-pc-windows-msvc", "x86-64-v2"),
    "windows-arm64": _Preset("aarch64-pc-windows-msvc", "generic"),
    "ios-arm64": _Preset("arm64-apple-ios14.0.0", "apple-a7"),
    "android-arm64": _Preset("aarch64-unknown-linux-android24", "generic"),
    "android-x86-64": _Preset("x86_64-unknown-linux-android24", "x86-64-v2"),
}
TARGET_NAMES = ("host", *_PRESETS)

# The first of these words that a triple holds says what its system is.
_SYSTEMS = {
    **{system: system for system in ("wasm", "android", "ios", "macos", "windows", "none")},
    "darwin": "macos",
}
# The feature without which an architecture computes floats in software.
_FPU = {"arm": "fpregs", "riscv32": "f"}
_FLOAT_ABIS = {
    "arm": ("soft", "softfp", "hard"),
    "riscv32": ("soft", "softfp", "hard", "ilp32", "ilp32f", "ilp32d"),
}


def named_target(
    name: str, cpu: str | None = None, features: str | None = None, float_abi: str | None = None
) -> Target:
    """The target for code that leaves this process, which uses one thread.

    The other arguments override the preset. `features` is a list such as "+dsp,-fp64".
    """
    if name not in TARGET_NAMES:
        raise unknown("target", str(name), TARGET_NAMES)
    if name != "host":
        triple, usual_cpu, extras = _PRESETS[name]
        return _configured(
            Target(name, triple, usual_cpu, "", 0, 0, False), extras, cpu, features, float_abi
        )
    host = _host_machine()
    if cpu is None and not features and float_abi is None:
        return host
    if host.architecture not in FAMILIES:
        raise ValueError(f"the CPU, features and float ABI of {host.triple} cannot be chosen")
    return _configured(host, " ".join(_enabled(host)), cpu, features, float_abi)


def _configured(
    preset: Target, extras: str, cpu: str | None, features: str | None, float_abi: str | None
) -> Target:
    architecture, family = preset.architecture, FAMILIES[preset.architecture]
    where = f" for the target {preset.name}"
    cpu = preset.cpu if cpu is None else cpu
    if cpu != preset.cpu and cpu not in family.cpus:
        raise unknown("CPU", str(cpu), family.cpus, where)
    usual = family.features_of(cpu) if cpu in family.cpus else set()
    if cpu == preset.cpu and preset.name == "host":
        usual = set(extras.split())
    elif cpu == preset.cpu or architecture == "wasm32":
        usual = family.with_needs([*usual, *extras.split()])
    added, removed = _changes(features or "", family, where)
    if architecture == "arm" and (lacking := added - usual - {"soft-float", "strict-align"}):
        raise ValueError(f"a {cpu} cannot have the feature {min(lacking)}")
    abis = _FLOAT_ABIS.get(architecture, ())
    if float_abi is not None and float_abi not in abis:
        if not abis:
            raise ValueError(f"the target {preset.name} has no float ABI to choose")
        raise unknown("float ABI", str(float_abi), abis, where)
    if float_abi == "soft" or "soft-float" in added:
        removed |= family.dependents(_FPU[architecture])
    if architecture == "arm" and "vfp4d16sp" in removed and "mve" not in usual - removed:
        removed.add("fpregs")
    if clash := added & removed:
        raise ValueError(f"the feature {min(clash)} is asked for, but another option rules it out")
    has = usual - removed | family.with_needs(added)
    triple, abi = preset.triple, _float_abi(architecture, has, float_abi, cpu)
    if architecture == "arm":
        # LLVM takes the float ABI from the fourth part of the triple.
        triple = f"{ARM_PROFILES[cpu]}-unknown-none-eabi{'hf' * (abi == 'hard')}"
        has |= {"soft-float"} if abi == "soft" else set()
    # A host may lack features that its CPU's name implies.
    absent = {x[1:] for x in preset.features.split(",") if x[:1] == "-" and cpu == preset.cpu}
    listed = [*(f"+{x}" for x in sorted(has)), *(f"-{x}" for x in sorted(removed | absent - has))]
    described = _described(preset.name, triple, cpu, ",".join(listed))
    if described.bare_metal:
        return described._replace(float_abi=abi)
    return described._replace(l1_bytes=preset.l1_bytes, l2_bytes=preset.l2_bytes)


def _changes(features: str, family: Family, where: str) -> tuple[set[str], set[str]]:
    """The features that are asked for, and those that are ruled out."""
    added: set[str] = set()
    removed: set[str] = set()
    for item in features.replace(",", " ").split():
        name = item[1:] if item[0] in "+-" else item
        if name not in family.features:
            raise unknown("feature", name, family.features, where)
        if item[0] != "-":
            added.add(name)
        elif name in family.with_needs(family.essential.split()):
            raise ValueError(f"the feature {name} cannot be removed{where}: its ABI needs it")
        else:
            removed |= family.dependents(name)
    return added, removed


def _float_abi(architecture: str, has: set[str], wanted: str | None, cpu: str) -> str:
    """Unless another is wanted, the ABI that passes floats in whatever registers there are."""
    if architecture == "arm":
        usual = "hard" if "vfp4d16sp" in has else "softfp" if "mve" in has else "soft"
        abi = "soft" if wanted == "softfp" and usual == "soft" else wanted or usual
        is_possible = abi != "hard" or "fpregs" in has
    elif architecture == "riscv32":
        usual = "ilp32d" if "d" in has else "ilp32f" if "f" in has else "ilp32"
        names = {"soft": "ilp32", "softfp": "ilp32", "hard": "ilp32d" if "d" in has else "ilp32f"}
        abi = names.get(wanted, wanted) if wanted else usual
        is_possible = abi == "ilp32" or abi[-1] in has
    else:
        return ""
    if not is_possible:
        raise ValueError(
            f"the float ABI {wanted} needs floating-point registers that this {cpu} does not have"
        )
    return abi


def _described(name: str, triple: str, cpu: str, features: str) -> Target:
    """What passes need to know, worked out from the features."""
    system = next((system for word, system in _SYSTEMS.items() if word in triple), "linux")
    target = Target(name, triple, cpu, features, 16, 32, has_fma=True, system=system)
    has = target.has
    if target.architecture == "x86_64":
        if all(map(has, FAMILIES["x86_64"].features_of("x86-64-v4"))):
            return target._replace(vector_bytes=64)
        return target._replace(
            vector_bytes=32 if has("avx2") else 16, vector_registers=16, has_fma=has("fma")
        )
    if target.architecture == "wasm32":
        return target._replace(
            vector_bytes=16 * has("simd128"), vector_registers=16, has_fma=False, index_bits=32
        )
    if not target.bare_metal:
        return target
    single = has("vfp4d16sp") or has("f")
    return target._replace(
        vector_bytes=16 * has("mve"),
        vector_registers=32 if single and not has("mve") else 8,
        has_fma=single,
        l1_bytes=4 * 1024,
        l2_bytes=16 * 1024,
        index_bits=32,
        float_bits=64 if has("fp64") or has("d") else 32 * single,
    )


def _enabled(target: Target) -> set[str]:
    return {feature[1:] for feature in target.features.split(",") if feature.startswith("+")}


@cache
def host_target() -> Target:
    return _host_machine()._replace(threads=thread_count())


in_forked_workers(host_target.cache_clear)


def jit_target() -> Target:
    """The host, held to the instructions of the x86-64 level in `GRAPHKILN_TARGET`, if any."""
    host, name = host_target(), os.environ.get("GRAPHKILN_TARGET") or "host"
    if name == "host":
        return host
    levels = (level for level, preset in _PRESETS.items() if preset.triple == _X86)
    runnable = [level for level in levels if can_run(named_target(level))]
    if name not in runnable:
        raise ValueError(
            f"GRAPHKILN_TARGET is {name!r}, but this CPU runs only {', '.join(['host', *runnable])}"
        )
    return named_target(name)._replace(
        triple=host.triple,
        l1_bytes=host.l1_bytes,
        l2_bytes=host.l2_bytes,
        l3_bytes=host.l3_bytes,
        threads=host.threads,
    )


def can_run(target: Target) -> bool:
    """Whether this machine has the system and all the instructions of `target`."""
    host = _host_machine()
    is_alike = (target.architecture, target.system) == (host.architecture, host.system)
    return is_alike and (target is host or _enabled(target) <= _enabled(host))


@cache
def _host_machine() -> Target:
    target = _described("host", *describe_host())
    sizes = _data_cache_sizes()
    return target._replace(
        l1_bytes=sizes.get(1) or target.l1_bytes,
        l2_bytes=sizes.get(2) or target.l2_bytes,
        l3_bytes=sizes.get(3, 0),
    )


def _data_cache_sizes() -> dict[int, int]:
    """Bytes by level, as far as the system tells."""
    sizes = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            kind, level, size = (
                (folder / name).read_text().strip() for name in ("type", "level", "size")
            )
            if kind != "Instruction":
                sizes[int(level)] = int(size.removesuffix("K")) * 1024
        except (OSError, ValueError):
            continue
    return sizes

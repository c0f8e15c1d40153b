"""Turns an object file into a shared library, with the system's linker or else with Zig's."""

from __future__ import annotations

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from graphkiln.codegen.durable import Pieces
from graphkiln.codegen.errors import CodegenError
from graphkiln.codegen.export.interface import Library
from graphkiln.codegen.export.report import Needs
from graphkiln.codegen.targets import named_target
from graphkiln.ir.steps import step
from graphkiln.ir.target import Target

_OBJECT, _LINKED, _IMPORTS = "code.o", "linked", "linked.lib"
_LLD = {"elf": "ld.lld", "coff": "lld-link", "wasm": "wasm-ld"}
_WASM_PAGE = 1 << 16


class Linker(NamedTuple):
    """One that is a `driver` takes a C compiler's options."""

    command: list[str]
    driver: bool


def find_linkers(target: Target) -> list[Linker]:
    """Those that may be able to link for `target`, the best first."""
    wanted = list(_system_linkers(target))
    found = [
        linker._replace(command=[os.path.abspath(program), *linker.command[1:]])
        for linker in wanted
        if (program := shutil.which(linker.command[0]))
    ]
    if importlib.util.find_spec("ziglang"):
        zig = [sys.executable, "-m", "ziglang"]
        if target.object_format in _LLD:
            found.append(Linker([*zig, _LLD[target.object_format]], driver=False))
        else:
            # Without -nostdlib, Zig spends minutes on building a runtime that nothing here uses.
            options = ["-target", f"{target.architecture}-{target.system}", "-nostdlib"]
            found.append(Linker([*zig, "cc", *options], driver=True))
    if not found:
        names = " or ".join(linker.command[0] for linker in wanted) or "Apple's linker"
        raise CodegenError(
            f"linking for {target.name} needs a C compiler or a linker, and there is no {names}.\n"
            "Install one, or ziglang, which is in graphkiln's extra [link]: pip install ziglang\n"
            "Or export to a .o or a .a, which need no linker."
        )
    return found


def _system_linkers(target: Target) -> Iterator[Linker]:
    host, chosen = named_target("host"), shlex.split(os.environ.get("CC", ""))
    is_native = (host.system, host.architecture) == (target.system, target.architecture)
    if target.object_format in ("elf", "mach-o") and (chosen or is_native):
        yield Linker(chosen or ["cc"], driver=True)
    elif target.system == "linux":
        yield Linker([f"{target.architecture}-linux-gnu-gcc"], driver=True)
    elif target.object_format == host.object_format == "mach-o":
        yield Linker(["cc", "-target", target.triple], driver=True)
    if target.object_format in _LLD:
        yield Linker([_LLD[target.object_format]], driver=False)
    if is_native and target.object_format == "elf":
        yield Linker(["ld"], driver=False)


@step("link")
def link(code: Pieces, path: Path, library: Library, needs: Needs) -> dict[Path, bytes]:
    """The contents of `path`, and for a DLL those of its import library."""
    complaints = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with open(folder / _OBJECT, "wb") as file:
            file.writelines(code)
        # A DLL holds the name that it is linked under. In a folder, no name looks like an option.
        linked = Path(_LINKED, path.name)
        (folder / _LINKED).mkdir()
        for linker in find_linkers(library.target):
            steps = _options(linker, linked, library, needs, folder)
            complaint = next(filter(None, (_run([*linker.command, *x], folder) for x in steps)), "")
            if not complaint and (folder / linked).exists():
                made = {path: linked, path.with_suffix(".lib"): Path(_IMPORTS)}
                return {
                    x: (folder / y).read_bytes() for x, y in made.items() if (folder / y).exists()
                }
            complaints.append(f"{shlex.join(linker.command)}: {complaint or 'it wrote nothing'}")
    raise CodegenError("\n".join([f"could not link for {library.target.name}.", *complaints]))


def _options(
    linker: Linker, linked: Path, library: Library, needs: Needs, folder: Path
) -> list[list[str]]:
    """The arguments of each run of the linker."""
    target, files = library.target, [_OBJECT, "-o", str(linked)]
    match target.object_format:
        case "elf" if linker.driver:
            libraries = ["-nostartfiles", "-pthread"] if needs.external else ["-nostdlib"]
            return [["-shared", *libraries, *files]]
        case "elf":
            # Android may have pages of 16 kB.
            pages = ["-z", "max-page-size=16384"] * (target.system == "android")
            return [["-shared", *pages, *files]]
        case "mach-o":
            named = ["-Xlinker", "-install_name", "-Xlinker", f"@rpath/{linked.name}"]
            return [["-shared", *named, *files]]
        case "wasm":
            stack = max(x.stack_bytes for x in needs.functions.values())
            exports = [f"--export={symbol}" for symbol in (*library.symbols, "__heap_base")]
            if library.context and library.context.prints:
                exports += ["--export-table", "--growable-table"]
            size = f"stack-size={(stack // _WASM_PAGE + 1) * _WASM_PAGE}"
            return [["--no-entry", "--stack-first", "-z", size, "--strip-all", *exports, *files]]
    machine = "/machine:" + ("arm64" if target.architecture == "aarch64" else "x64")
    dll = ["/dll", "/noentry", "/nodefaultlib", "/brepro", f"/implib:{_IMPORTS}", f"/out:{linked}"]
    # Large frames call __chkstk, which every Windows process has.
    (folder / "ntdll.def").write_text("LIBRARY ntdll.dll\nEXPORTS\n__chkstk\n")
    return [
        ["/lib", machine, "/def:ntdll.def", "/out:ntdll.lib"],
        [*dll, machine, _OBJECT, "ntdll.lib"],
    ]


def _run(command: Sequence[str], folder: Path) -> str:
    """What went wrong, if anything."""
    caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(folder / "cache"))
    try:
        done = subprocess.run(
            command, cwd=folder, env=os.environ | caches, capture_output=True, errors="replace"
        )
    except OSError as error:
        return str(error)
    said = "\n".join((done.stderr or done.stdout).splitlines()[:5])
    return (said or f"it ended with the status {done.returncode}") if done.returncode else ""

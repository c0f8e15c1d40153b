"""Joins object files, with the system's C compiler as the linker."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from graphkiln.codegen.errors import CodegenError
from graphkiln.codegen.targets import named_target
from graphkiln.ir.target import Target


def link(objects: Sequence[bytes], target: Target, *, shared: bool) -> bytes:
    """A shared library, or else one object file."""
    if len(objects) == 1 and not shared:
        return objects[0]
    command = [*_compiler(target), "-shared" if shared else "-r", "-nostdlib", "-o", "linked"]
    with tempfile.TemporaryDirectory() as folder:
        for number, code in enumerate(objects):
            Path(folder, f"{number}.o").write_bytes(code)
            command.append(f"{number}.o")
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode or not Path(folder, "linked").exists():
            said = "\n".join(done.stderr.splitlines()[:5])
            raise CodegenError(f"{command[0]} could not link for {target.name}.\n{said}".strip())
        return Path(folder, "linked").read_bytes()


def _compiler(target: Target) -> list[str]:
    architecture = target.triple.split("-")[0]
    is_native = named_target("host").triple.startswith(f"{architecture}-")
    usual = "cc" if is_native else f"{architecture}-linux-gnu-gcc"
    program, *options = shlex.split(os.environ.get("CC", "")) or [usual]
    if (found := shutil.which(program)) is None:
        raise CodegenError(
            f"linking needs a C compiler, and {program} was not found.\n"
            "Install it, name another in CC, or export one function to a .o, which needs none."
        )
    return [os.path.abspath(found), *options]

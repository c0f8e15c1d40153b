"""What `graphkiln opt` does to the text of a module."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

from graphkiln.cli.data import as_text
from graphkiln.cli.errors import InputError
from graphkiln.codegen.errors import CodegenError
from graphkiln.formats.limits import read_at_most, read_file
from graphkiln.frontend.function.stages import chosen_target, stage_text
from graphkiln.ir.errors import IRError
from graphkiln.ir.text.parser import parse_module
from graphkiln.ir.text.printer import print_module
from graphkiln.ir.verifier import verify
from graphkiln.lowering.pipeline import PASSES


def transform(file: Path, passes: Sequence[str], stage: str | None, target: str | None) -> str:
    machine = chosen_target(target)
    try:
        content = read_at_most(sys.stdin.buffer) if str(file) == "-" else read_file(file)
        module = parse_module(as_text(content))
        verify(module)
        for name in passes:
            module = PASSES[name](module, machine)
        return stage_text(module, stage, machine) if stage else print_module(module)
    except (InputError, IRError, CodegenError) as error:
        raise InputError(f"{file}: {error}") from None

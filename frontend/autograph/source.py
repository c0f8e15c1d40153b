"""Finds the definition that a code object was compiled from."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import functools
import linecache
import warnings
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any

from graphkiln.frontend.autograph.lines import source_lines

_NAME = "converted__"
_JUMPS = frozenset(dis.hasjrel)
# These depend on what surrounds a function, such as whether `np` is imported in the same module.
_INCIDENTAL = frozenset({"PUSH_NULL", "EXTENDED_ARG", "NOP", "RESUME", "COPY_FREE_VARS"})


def find_definition(code: CodeType, namespace: dict[str, Any]) -> ast.FunctionDef | None:
    """A new tree for `code`, as a bare `def`. None unless it compiles to the running code."""
    for _ in range(2):
        lines = source_lines(code, namespace)
        for node in _candidates(code, lines):
            definition = _bare_definition(node)
            try:
                if _is_same_program(compile_definition(definition, code), code):
                    return definition
            except SyntaxError:
                continue
        # The module may have been edited and reloaded since its text was cached.
        linecache.checkcache(code.co_filename)
    return None


def compile_definition(
    definition: ast.FunctionDef, like: CodeType, free: Iterable[str] = ()
) -> CodeType:
    """Compile with the file, class and free variables of `like`, and the further ones in `free`."""
    # Under its own name the function would shadow the global or the cell that it recurses through.
    body: ast.stmt = copy.copy(definition)
    body.name = _NAME  # type: ignore[attr-defined]
    # The class mangles private names. Leading underscores are ignored by that, and hide its name.
    factory: Any = ast.parse(
        f"def factory({', '.join((*like.co_freevars, *free))}):\n"
        f" class ____{_enclosing_class(like)}: pass"
    )
    factory.body[0].body[0].body = [body]
    flags = like.co_flags & __future__.annotations.compiler_flag
    code: CodeType = compile(factory, like.co_filename, "exec", flags, dont_inherit=True)
    while code.co_name != _NAME:
        code = next(_inner_codes(code))
    return _renamed(code, code.co_qualname, like.co_qualname).replace(co_name=like.co_name)


def _renamed(code: CodeType, old: str, new: str) -> CodeType:
    constants = tuple(_renamed(x, old, new) if type(x) is CodeType else x for x in code.co_consts)
    return code.replace(co_qualname=code.co_qualname.replace(old, new), co_consts=constants)


def _enclosing_class(code: CodeType) -> str:
    names = code.co_qualname.split(".")
    for name, following in zip(names[-2::-1], names[::-1], strict=False):
        if name.isidentifier() and following != "<locals>":
            return name
    return ""


def _inner_codes(code: CodeType) -> Iterator[CodeType]:
    return (constant for constant in code.co_consts if type(constant) is CodeType)


def _candidates(code: CodeType, lines: list[str]) -> Iterator[ast.FunctionDef | ast.Lambda]:
    """The definitions of that name on that line. Parsing only their own lines usually does."""
    start = code.co_firstlineno - 1
    if start >= len(lines):
        return
    indent = _indent(lines[start])
    stop = max((end or 0 for _, end, _, _ in code.co_positions()), default=0)
    while stop < len(lines) and (not lines[stop].strip() or _indent(lines[stop]) > indent):
        stop += 1
    opening = "\n" * (start - 1) + "if 1:\n" if indent else "\n" * start
    yield from _definitions_in(_parse(opening + "".join(lines[start:stop])), code)
    yield from map(copy.deepcopy, _definitions_in(_parse_file("".join(lines)), code))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _parse(text: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


_parse_file = functools.lru_cache(maxsize=4)(_parse)


def _definitions_in(node: ast.AST, code: CodeType) -> Iterator[ast.FunctionDef | ast.Lambda]:
    line = code.co_firstlineno
    if isinstance(node, ast.Lambda) and (code.co_name, line) == ("<lambda>", node.lineno):
        yield node
    if isinstance(node, ast.FunctionDef):
        first = node.decorator_list[0] if node.decorator_list else node
        if (code.co_name, line) == (node.name, first.lineno):
            yield node
    for child in ast.iter_child_nodes(node):
        if (getattr(child, "end_lineno", None) or line) >= line:
            yield from _definitions_in(child, code)


def _bare_definition(node: ast.FunctionDef | ast.Lambda) -> ast.FunctionDef:
    """Without what is evaluated outside the function: decorators, defaults and annotations."""
    definition: Any = ast.copy_location(ast.parse("def lambda_(): pass").body[0], node)
    if isinstance(node, ast.Lambda):
        definition.body = [ast.copy_location(ast.Return(node.body), node.body)]
    else:
        definition.name, definition.body = node.name, node.body
    parameters = definition.args = node.args
    parameters.defaults, parameters.kw_defaults = [], [None] * len(parameters.kwonlyargs)
    for parameter in ast.walk(parameters):
        if isinstance(parameter, ast.arg):
            parameter.annotation = None
    return definition  # type: ignore[no-any-return]


def _is_same_program(compiled: CodeType, running: CodeType) -> bool:
    ours, theirs = dict.fromkeys(_instructions(compiled)), dict.fromkeys(_instructions(running))
    if any(value.startswith("'@py") for _, _, _, value in theirs):
        # pytest has rewritten the asserts, which leaves only the names to compare.
        used = {value for _, _, _, value in theirs}
        return all(value in used for _, _, name, value in ours if name == "LOAD_GLOBAL")
    # Python may be told to drop columns, and then only the order tells `a - b` from `b - a`.
    has_columns = any(column is not None for _, column, _, _ in theirs)
    is_same = ours == theirs if has_columns else list(ours) == list(theirs)
    return is_same and compiled.co_varnames == running.co_varnames


def _instructions(code: CodeType) -> Iterator[tuple[int | None, int | None, str, str]]:
    """What each instruction does, and for loads and stores of names, where it is written."""
    for instruction in dis.get_instructions(code):
        name, value, where = instruction.opname, instruction.argval, instruction.positions
        if type(value) is CodeType:
            yield from _instructions(value)
        elif name in _INCIDENTAL or (type(value) is str and ".<locals>." in value):
            continue
        elif instruction.opcode in _JUMPS:
            yield None, None, name, ""
        elif where and name.endswith(("_FAST", "_FAST_BORROW", "_GLOBAL", "_DEREF")):
            yield where.lineno, where.col_offset, name, repr(value)
        elif value is not None and name.startswith(("LOAD_ATTR", "LOAD_METHOD", "CALL", "PRECALL")):
            yield None, where.end_col_offset if where else None, "", repr(value)
        elif value is not None:
            text = repr(sorted(map(repr, value)) if type(value) is frozenset else value)
            yield where.lineno if where else None, where.col_offset if where else None, name, text

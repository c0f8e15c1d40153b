"""Makes a failing program short, by editing its source.

Hypothesis would shrink the choices that wrote it, in hundreds of attempts that each cost a compile.
This takes a few dozen, and also works on a program that an older generator wrote.
"""

import ast
import copy
import re

from oracle.reference import Reference
from oracle.scope import UNSUITABLE


def explained(judge, source, way):
    """A short program, below a comment on how it fails."""
    source = shrunk(judge, source, way)
    message = judge.failure(source, way) or "it has passed this time"
    return f"fails in {way}: " + "\n# ".join(message.splitlines()) + f"\n{source}"


def shrunk(judge, source, way):
    """A program that fails in `way` as `source` does."""

    def symptom(text):
        message = judge.failure(text, way)
        return (
            message
            and re.findall(r"^\w+Error|crashes|hangs|raises|share memory|$", message, re.M)[0]
        )

    def fails_alike(text):
        try:
            Reference(text).outcomes()
        except (*UNSUITABLE, NameError, SyntaxError):
            return False
        return symptom(text) == wanted

    if (wanted := symptom(source)) is None:
        return source
    tried, is_smaller = set(), True
    while is_smaller:
        is_smaller, skipped = False, 0
        while candidates := [*_smaller(source)][skipped:]:
            for text in candidates:
                if text not in tried and (tried.add(text) or fails_alike(text)):
                    source, is_smaller = text, True
                    break
                skipped += 1
            else:
                break
    return source


def _smaller(source):
    tree = ast.parse(source)
    function = next(x for x in tree.body if isinstance(x, ast.FunctionDef))
    for holder, field, replacement in _edits(function):
        old = copy.copy(getattr(holder, field))
        setattr(holder, field, replacement)
        lines = source.splitlines()
        lines[function.lineno - 1 : function.end_lineno] = [ast.unparse(function)]
        setattr(holder, field, old)
        yield "\n".join([*lines, ""])
    yield re.sub(r"(?m)^MACHINE = .*$", "MACHINE = {'threads': 2}", source)


def _edits(function):
    """Drop a result, a statement or the header of a block, or keep one operand of an op."""
    end = function.body[-1].value
    if isinstance(end, ast.Tuple) and len(end.elts) > 1:
        yield from ((end, "elts", [x]) for x in end.elts)
        yield from ((end, "elts", [y for y in end.elts if y is not x]) for x in end.elts)
    for node in ast.walk(function):
        for field in ("body", "orelse"):
            block = getattr(node, field, None)
            for k, line in reversed([*enumerate(block)]) if isinstance(block, list) else ():
                if line is not function.body[-1]:
                    inner = (getattr(line, name, None) for name in ("body", "orelse"))
                    for put in ([], *filter(None, inner)):
                        yield node, field, [*block[:k], *put, *block[k + 1 :]]
    for node in ast.walk(function):
        for field, child in ast.iter_fields(node):
            if field in ("value", "left", "right", "operand", "test"):
                yield from ((node, field, x) for x in _operands(child))
            elif field == "args" and isinstance(child, list) and isinstance(node, ast.Call):
                for k, argument in enumerate(child):
                    yield from (
                        (node, field, [*child[:k], x, *child[k + 1 :]]) for x in _operands(argument)
                    )


def _operands(node):
    match node:
        case ast.BinOp(left, _, right):
            return [left, right]
        case ast.Call(args=operands) | ast.BoolOp(values=operands):
            return [x for x in operands if not isinstance(x, ast.Constant | ast.Tuple | ast.List)]
        case ast.Subscript(value=operand) | ast.UnaryOp(operand=operand):
            return [operand]
    return []

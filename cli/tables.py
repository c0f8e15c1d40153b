"""Reads a table of numbers as people and spreadsheets save it, and never guesses silently."""

from __future__ import annotations

import csv
import re
from itertools import dropwhile, takewhile
from typing import NamedTuple

import numpy as np

from graphkiln.cli.errors import InputError
from graphkiln.ir.core import Array

_DELIMITERS = "\t;|,"
_LONGEST_CELL = 1000
_MISSING = frozenset(("", "na", "n/a", "#n/a", "null", "none", "nil", "missing"))
_BOOLEANS = {"true": True, "false": False}
_SPECIAL = re.compile(r"[-+]?(nan|inf|infinity)", re.IGNORECASE)
# Spreadsheets write their errors as #N/A, #DIV/0! and so on, and those are not comments.
_COMMENT = re.compile(r"\s*(#(?!N/A|[A-Z/0]+[!?])|```)")
_INTEGER = re.compile(r"[-+]?[0-9]+")
# No program writes whole numbers so, but the two halves of "-0,5" or "1,05" look like this.
_HALVES = re.compile(r"-0,[0-9]+|[-+]?[0-9]+,0[0-9]+")
# A number with a slip or a short unit, which must not pass for a column's name.
_NEARLY_A_NUMBER = re.compile(r"\W*\d[\d.,]*\s?\S{0,2}\d*")


class _Row(NamedTuple):
    line: int
    cells: list[str]


class _Notation:
    """One way of writing numbers: its decimal mark, and the mark that groups thousands."""

    def __init__(self, decimal: str, group: str) -> None:
        groups = f"{group} '\N{RIGHT SINGLE QUOTATION MARK}"
        groups += "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
        whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{groups}][0-9]{{3}})+)"
        self._pattern = re.compile(
            rf"[-+]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"
        )
        self._plain = str.maketrans(decimal, ".", groups)

    def read(self, cell: str) -> float | None:
        if self._pattern.fullmatch(cell):
            plain = cell.translate(self._plain)
            return int(plain) if _INTEGER.fullmatch(plain) else float(plain)
        return float(cell) if _SPECIAL.fullmatch(cell) else _BOOLEANS.get(cell.lower())


_POINT, _COMMA = _Notation(".", ","), _Notation(",", ".")


def read_table(text: str) -> Array:
    """The numbers below any title and header, as a matrix of int64, float64 or bool."""
    delimiter, rows = _split(text.replace("\N{MINUS SIGN}", "-"))
    header, rows = _below_the_headings(rows)
    if not any(cell for row in rows for cell in row.cells):
        raise InputError("it holds no numbers")
    if delimiter == ",":
        _check_commas_divide_columns(header, rows)
    rows = _rectangle(header, rows, delimiter)
    table = np.array(_numbers(rows, delimiter))
    if table.dtype.kind == "O":
        raise InputError("it holds an integer that does not fit into 64 bits")
    return table


def _split(text: str) -> tuple[str, list[_Row]]:
    """The delimiter, and the rows that are neither empty nor comments."""
    lines = ["" if _COMMENT.match(line) else line for line in re.split(r"\r\n?|\n", text)]
    if stated := re.fullmatch(r'"?sep=(.)"?', lines[0]):
        delimiter, lines[0] = stated[1], ""
    else:
        delimiter = _find_delimiter(lines)
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    if delimiter == '"':
        raise InputError("line 1: a quote cannot stand between columns")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [_Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}") from None
    for row in rows:
        if max(map(len, row.cells), default=0) > _LONGEST_CELL:
            raise InputError(
                f"line {row.line}: a cell is over the limit of {_LONGEST_CELL} characters"
            )
    # A lone "" is how a missing value is written in a table of one column.
    return delimiter, [row for row in rows if any(row.cells) or lines[row.line - 1] == '""']


def _find_delimiter(lines: list[str]) -> str:
    """The first delimiter that most rows of data hold. Titles and headers have no say."""
    data = [line for line in lines[:1000] if re.match(r"\W*(\d|nan|inf|true|false)", line, re.I)]
    unquoted = [re.sub(r'"[^"]*"', "", line).strip() for line in data or lines]
    for delimiter in _DELIMITERS:
        if 2 * sum(delimiter in line for line in unquoted) >= max(len(unquoted), 1):
            return delimiter
    return "," if any("," in line for line in unquoted) else " "


def _is_number(cell: str) -> bool:
    return _POINT.read(cell) is not None or _COMMA.read(cell) is not None


def _is_name(cell: str) -> bool:
    if cell.lower() in _MISSING or _NEARLY_A_NUMBER.fullmatch(cell) or _is_number(cell):
        return False
    return not cell.startswith("#") and any(character.isalpha() for character in cell)


def _is_heading(row: _Row) -> bool:
    """Whether this is a title or a header. A row that mixes names and numbers is neither."""
    return any(map(_is_name, row.cells)) and not any(map(_is_number, row.cells))


def _is_title(row: _Row, width: int) -> bool:
    """Whether it is a title with whole numbers in it, such as "Run 7", and not a row of data."""
    cells = [cell for cell in row.cells if cell]
    has_fraction = any(_is_number(cell) and not _INTEGER.fullmatch(cell) for cell in cells)
    return _is_name(row.cells[0]) and len(cells) != width and not has_fraction


def _below_the_headings(rows: list[_Row]) -> tuple[_Row | None, list[_Row]]:
    """The last line of names, if there is one, and the rows of data."""
    width = sum(map(bool, rows[-1].cells)) if rows else 0
    above = [*takewhile(lambda x: _is_heading(x) or _is_name(x.cells[0]) or not any(x.cells), rows)]
    header = max(filter(_is_heading, above), default=None)
    rows = [row for row in rows if header is None or row.line > header.line]
    rows = list(dropwhile(lambda row: header is None and _is_title(row, width), rows))
    if header is None and len(rows) > 1:
        # pandas numbers the columns that have no names.
        first, *others = rows
        if (
            first.cells[0] == ""
            and _counts(first.cells[1:])
            and _counts([x.cells[0] for x in others])
        ):
            return first, others
        are_fractions = not any(_INTEGER.fullmatch(cell) for x in others for cell in x.cells)
        if width > 2 and first.cells[0] == "0" and _counts(first.cells) and are_fractions:
            raise InputError(
                f"line {first.line} may number the columns or be a row of data; remove it, or "
                "write its numbers with decimal points as the others are"
            )
    return header, rows


def _check_commas_divide_columns(header: _Row | None, rows: list[_Row]) -> None:
    """Columns with decimal commas look like twice as many columns of whole numbers."""
    width, names = max(len(row.cells) for row in rows), len(header.cells) if header else 0
    if width % 2 or names >= width:
        return
    if not all(_INTEGER.fullmatch(cell) for row in rows for cell in row.cells):
        return
    pairs = [
        (row.line, ",".join(row.cells[start : start + 2]))
        for row in rows
        for start in range(0, len(row.cells) - 1, 2)
    ]
    halves = [(line, pair) for line, pair in pairs if _HALVES.fullmatch(pair)]
    if halves or 2 * names == width:
        line, pair = (halves or pairs)[0]
        raise InputError(
            f"{pair!r} on line {line} may be one number with a decimal comma or two numbers; "
            "write decimal points, or name every column"
        )


def _rectangle(header: _Row | None, rows: list[_Row], delimiter: str) -> list[_Row]:
    """`rows` without the columns that hold no data, checked to be of one width."""
    used = sorted({n for row in rows for n, cell in enumerate(row.cells) if cell})
    names = [] if header is None else header.cells
    named = [n for n, name in enumerate(names) if name]
    first, last = used[0], used[-1]
    if len(named) > 1 and delimiter != " ":
        first, last = min(first, named[0]), max(last, named[-1])
    if header and named == list(range(1, last + 1)) and _counts([r.cells[0] for r in rows]):
        first = 1  # The unnamed index that pandas and R write.
    width = last + 1
    for row in rows:
        if len(row.cells) < width:
            raise InputError(f"line {row.line} has {len(row.cells)} of the table's {width} columns")
    return [_Row(row.line, row.cells[first:width]) for row in rows]


def _counts(cells: list[str]) -> bool:
    return any(cells == [str(n + start) for n in range(len(cells))] for start in (0, 1))


def _numbers(rows: list[_Row], delimiter: str) -> list[list[float | None]]:
    def read(notation: _Notation) -> list[list[float | None]]:
        return [list(map(notation.read, row.cells)) for row in rows]

    def complete(table: list[list[float | None]]) -> bool:
        return not any(None in row for row in table)

    with_point = read(_POINT)
    # Semicolons and decimal commas go together, so only with one of them is a point in doubt.
    in_doubt = delimiter == ";" or any("," in cell for row in rows for cell in row.cells)
    if complete(with_point) and not in_doubt:
        return with_point
    with_comma = read(_COMMA)
    if complete(with_point) != complete(with_comma):
        return with_point if complete(with_point) else with_comma
    cells = [(row.line, cell) for row in rows for cell in row.cells]
    if not complete(with_point):
        raise InputError(_unreadable(cells))
    for line, cell in cells:
        if repr(one := _POINT.read(cell)) != repr(other := _COMMA.read(cell)):
            raise InputError(
                f"line {line}: {cell!r} may mean {one} or {other}; "
                "save the file with commas between columns, decimal points and no thousands marks"
            )
    return with_point


def _unreadable(cells: list[tuple[int, str]]) -> str:
    for line, cell in cells:
        if cell.lower() in _MISSING:
            return (
                f"line {line}: a value is missing{cell and f' ({cell!r})'}; write a number or nan"
            )
        if not _is_number(cell):
            return f"line {line}: {cell[:40]!r} is not a number"
    point, comma = (
        next(f"{cell!r} on line {line}" for line, cell in cells if notation.read(cell) is None)
        for notation in (_COMMA, _POINT)
    )
    return f"it mixes decimal points ({point}) and decimal commas ({comma})"

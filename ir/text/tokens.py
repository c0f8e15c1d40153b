"""A cursor over MLIR text."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NoReturn, TypeVar

from graphkiln.ir.errors import IRError

T = TypeVar("T")

# Of regions, lists and dictionaries together. Each pass recurses through a few frames for each.
MOST_LEVELS = 150

_BLANK = re.compile(r"(?:\s+|//[^\n]*)*+")
_STRING = re.compile(r'"((?:[^"\\\n]+|\\.)*+)"')
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
_WORD = re.compile(r"[A-Za-z_][\w.$]*", re.ASCII)
_INTEGER = re.compile(r"-?\d{1,30}")


def _unescape(match: re.Match[bytes]) -> bytes:
    code = match[1]
    return bytes([int(code, 16)]) if len(code) == 2 else {b"n": b"\n", b"t": b"\t"}.get(code, code)


class Tokens:
    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0
        # The bytes of the constants that the text gives as one repeated element.
        self.repeated_bytes = 0
        self._depth = 0
        self._advance(0)

    def _advance(self, position: int) -> None:
        blank = _BLANK.match(self.text, position)
        self.position = blank.end() if blank else position

    @property
    def line(self) -> int:
        return self.text.count("\n", 0, self.position) + 1

    @property
    def at_end(self) -> bool:
        return self.position == len(self.text)

    def fail(self, expected: str) -> NoReturn:
        found = self.text[self.position : self.position + 30].partition("\n")[0]
        raise IRError(f"expected {expected}, found {repr(found) if found else 'the end'}")

    def sees(self, literal: str) -> bool:
        return self.text.startswith(literal, self.position)

    def accept(self, literal: str) -> bool:
        if seen := self.sees(literal):
            self._advance(self.position + len(literal))
        return seen

    def expect(self, *literals: str) -> None:
        for literal in literals:
            if not self.accept(literal):
                self.fail(repr(literal))

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.position):
            self._advance(found.end())
        return found

    def take(self, pattern: re.Pattern[str], expected: str) -> re.Match[str]:
        return self.match(pattern) or self.fail(expected)

    def word(self) -> str:
        return self.take(_WORD, "a name")[0]

    def integer(self) -> int:
        return int(self.take(_INTEGER, "an integer")[0])

    def string(self) -> str:
        raw = self.take(_STRING, "a string")[1].encode()
        return _ESCAPE.sub(_unescape, raw).decode(errors="surrogatepass")

    def symbol(self) -> str:
        self.expect("@")
        return self.string() if self.sees('"') else self.word()

    def list_of(self, item: Callable[[], T], opening: str, closing: str) -> list[T]:
        self.expect(opening)
        items: list[T] = []
        self._depth += 1
        if self._depth > MOST_LEVELS:
            raise IRError(f"nested too deeply: the limit is {MOST_LEVELS} levels")
        while not self.accept(closing):
            if items and not self.accept(","):
                self.fail(f"',' or {closing!r}")
            items.append(item())
        self._depth -= 1
        return items

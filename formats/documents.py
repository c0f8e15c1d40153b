"""Reads JSON that may be damaged, so that each fault names its file and its place."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn, TypeVar

from graphkiln.formats.errors import FormatError
from graphkiln.formats.limits import is_nested_beyond

T = TypeVar("T")

MOST_LEVELS = 200
_KINDS = {dict: "an object", list: "a list", str: "a string", int: "an integer", bool: "a boolean"}


class Document:
    """A JSON value, and where it came from."""

    __slots__ = ("_file", "_place", "value")

    def __init__(
        self, value: Any, file: str | os.PathLike[str], place: tuple[str | int, ...] = ()
    ) -> None:
        self.value = value
        self._file = file
        self._place = place

    @classmethod
    def parse(cls, text: str | bytes, file: str | os.PathLike[str]) -> Document:
        try:
            data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
            if not is_nested_beyond(data, MOST_LEVELS):
                return cls(json.loads(data.decode("utf-8-sig", "surrogatepass")), file)
        except ValueError as error:
            raise FormatError(file, f"it is damaged or truncated ({error})") from None
        raise FormatError(file, f"it is nested more than {MOST_LEVELS} levels deep")

    def fail(self, problem: str) -> NoReturn:
        place = "/".join(f"{step!s:.60}" for step in self._place) or "the whole"
        raise FormatError(self._file, f"it is damaged: {place} {problem}")

    def require(self, condition: object, problem: str) -> None:
        if not condition:
            self.fail(problem)

    def _of(self, kind: type[T]) -> T:
        value = self.value
        if type(value) is not kind:
            self.fail(f"is not {_KINDS[kind]}")
        return value

    def _part(self, key: str | int) -> Document:
        return Document(self.value[key], self._file, (*self._place, key))

    def __contains__(self, key: str) -> bool:
        return key in self._of(dict)

    def __getitem__(self, key: str) -> Document:
        self.require(key in self, f"has no {key!r}")
        return self._part(key)

    def __iter__(self) -> Iterator[Document]:
        return map(self._part, range(len(self._of(list))))

    def entries(self) -> dict[str, Document]:
        return {key: self._part(key) for key in self._of(dict)}

    @property
    def text(self) -> str:
        return self._of(str)

    @property
    def flag(self) -> bool:
        return self._of(bool)

    @property
    def size(self) -> int:
        self.require(0 <= self._of(int) < 2**63, "is out of range")
        return self._of(int)

    def sizes(self, count: int | None = None) -> tuple[int, ...]:
        sizes = tuple(item.size for item in self)
        self.require(count in (None, len(sizes)), f"does not have {count} items")
        return sizes

    def one_of(self, options: Mapping[str, T]) -> T:
        """The option that this string names."""
        self.require(self.text in options, f"names {self.text!r:.60}, which is unknown")
        return options[self.text]

    def position_in(self, options: list[T]) -> T:
        """The option at this position."""
        self.require(self.size < len(options), "is out of range")
        return options[self.size]


def check_version(file: str | os.PathLike[str], kind: str, found: object, newest: int) -> None:
    if type(found) is not int or found < 1:
        raise FormatError(file, f"it is damaged: {found!r:.40} is no format version")
    if found > newest:
        raise FormatError(
            file,
            f"this {kind} has format version {found}, which is newer than this graphkiln reads "
            f"({newest}). Upgrade graphkiln to open it.",
        )

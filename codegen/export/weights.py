"""The read-only data of a library, in which equal arrays are kept once.

A large array does not pass through LLVM's text. The module has zeros behind a mark in its place,
and its bytes are put there in the finished object.
"""

from __future__ import annotations

import hashlib

import numpy as np

from graphkiln.codegen.durable import Pieces
from graphkiln.codegen.emit.syntax import constant_data
from graphkiln.codegen.errors import CodegenError
from graphkiln.ir.core import Array
from graphkiln.ir.target import Target

_LARGEST_AS_TEXT = 1 << 16
# Code reaches its data by 32-bit offsets.
_MOST_BYTES = 2**31 - 2**26


class Weights:
    def __init__(self, target: Target) -> None:
        self.definitions: dict[str, str] = {}
        self._target = target
        self._symbols: dict[bytes, str] = {}
        self._large: dict[bytes, memoryview] = {}

    def symbol(self, array: Array) -> str:
        contents = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        digest = hashlib.sha256(b"graphkiln weights")
        digest.update(contents.data)
        if (mark := digest.digest()) not in self._symbols:
            symbol = self._symbols[mark] = f"@weights.{len(self._symbols)}"
            self.definitions[symbol] = self._define(symbol, mark, contents)
        return self._symbols[mark]

    def _define(self, symbol: str, mark: bytes, contents: Array) -> str:
        alignment = 8 if self._target.bare_metal else self._target.alignment
        if len(contents) <= _LARGEST_AS_TEXT:
            return constant_data(symbol, contents, alignment)
        self._large[mark] = contents.data
        if sum(map(len, self._large.values())) > min(_MOST_BYTES, self._target.size_limit):
            raise CodegenError(
                f"the weights are more than one library for {self._target.name} can hold.\n"
                "Pass the largest as arguments, or export the model in parts."
            )
        head, rest = f"[{len(mark)} x i8]", f"[{len(contents) - len(mark)} x i8]"
        text = "\\" + mark.hex("\\")
        # Unless it is told that the contents come from elsewhere, LLVM reads the zeros itself.
        return (
            f"{symbol} = private externally_initialized constant <{{{head}, {rest}}}> "
            f'<{{{head} c"{text}", {rest} zeroinitializer}}>, align {alignment}'
        )

    def filled_in(self, code: bytes) -> Pieces:
        """The object `code`, with the large arrays that it still has room for."""
        found, at = [], 0
        for mark, contents in self._large.items():
            # They lie in order as a rule, so each is found without a look at the others.
            start = code.find(mark, at)
            if (start := code.find(mark) if start < 0 else start) >= 0:
                found.append((start, contents))
                at = start + len(contents)
        pieces, at = [], 0
        for start, contents in sorted(found, key=lambda pair: pair[0]):
            pieces += [memoryview(code[at:start]), contents]
            at = start + len(contents)
        return [*pieces, code[at:]]

"""Cuts a JIT program's LLVM IR into modules that can be compiled side by side.

The main part has the entry. The functions with loops that it calls are dealt out to the others,
each with a copy of whatever it uses, and the main part reaches them as runtime symbols.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from graphkiln.codegen.emit.entry import ENTRY
from graphkiln.codegen.emit.syntax import runtime_symbol
from graphkiln.codegen.emit.unit import Unit
from graphkiln.codegen.frame import CALL, MEASURE

_SYMBOL = re.compile(r"@[\w.]+")
# LLVM's time goes roughly by the length of the text. A part with less is not worth setting up.
_LEAST_CHARACTERS = 2500
# Two for each thread make up for that roughness.
_PARTS_PER_THREAD = 2
# With this much work for each of its lines, code that runs once is too quick to be noticed.
_WORK_PER_COLD_LINE = 2000


class Part(NamedTuple):
    text: str
    # The functions that the main part calls.
    exports: tuple[str, ...] = ()
    optimize: bool = True


def split(unit: Unit, work: int, *, entry_alone: bool) -> list[Part]:
    """The main part, and then the others. A call is known to do at least `work`."""
    uses = _Uses(unit.definitions)
    # The program's own loops are in the entry, and in its strands.
    own = {x for x in unit.repeating if x.partition(".strands")[0] == f"@{ENTRY}"}
    kernels = unit.repeating - own
    roots = [x for x in (f"@{CALL}", f"@{MEASURE}") if x in unit.definitions]
    main = uses.reached(roots, stops=kernels)
    costs = {x: uses.cost(x) for x in main if x in kernels}
    glue = [unit.definitions[x] for x in main if x not in kernels]
    lines = sum(text.count("\n") for text in glue)
    # With fastmath, how far code is optimised shows in its results.
    is_cold = work >= _WORK_PER_COLD_LINE * lines
    is_cold &= not own and not unit.fastmath
    is_alone = is_cold or entry_alone
    head_start = 0 if is_alone else sum(map(len, glue))
    shares = _deal(costs, head_start, _PARTS_PER_THREAD * unit.threads if unit.threads > 1 else 1)
    if not is_alone:
        del shares[0]
    moved = {symbol for share in shares for symbol in share}
    texts = [
        _declared(unit.definitions[x]) if x in moved else unit.definitions[x]
        for x in uses.reached(roots, stops=moved)
    ]
    text = _SYMBOL.sub(
        lambda x: runtime_symbol(x[0][1:]) if x[0] in moved else x[0], unit.text(texts)
    )
    return [Part(text, optimize=not is_cold), *(_part(unit, uses, x) for x in shares if x)]


def _deal(costs: dict[str, int], head_start: int, most: int) -> list[list[str]]:
    """Shares of about equal cost, of which the first has `head_start` already."""
    count = max(min((head_start + sum(costs.values())) // _LEAST_CHARACTERS, most), 1)
    shares: list[list[str]] = [[] for _ in range(count)]
    loads = [head_start] + [0] * (count - 1)
    for symbol in sorted(costs, key=costs.__getitem__, reverse=True):
        lightest = loads.index(min(loads))
        shares[lightest].append(symbol)
        loads[lightest] += costs[symbol]
    return shares


def _part(unit: Unit, uses: _Uses, exports: list[str]) -> Part:
    texts = {x: unit.definitions[x] for x in uses.reached(exports)}
    for symbol in exports:
        texts[symbol] = texts[symbol].replace("define internal", "define dso_local", 1)
    return Part(unit.text(texts.values()), tuple(symbol[1:] for symbol in exports))


def _declared(definition: str) -> str:
    header = definition[: definition.index(" {\n")]
    return header.replace("define internal", "declare", 1) + " nonlazybind"


class _Uses:
    """Which definitions each one refers to."""

    def __init__(self, definitions: dict[str, str]) -> None:
        self._definitions = definitions
        self._used = {
            symbol: [x for x in _SYMBOL.findall(text) if x != symbol and x in definitions]
            for symbol, text in definitions.items()
        }

    def reached(self, roots: Iterable[str], stops: Iterable[str] = ()) -> list[str]:
        """`roots` and all that they need, without looking inside `stops`."""
        found, stops = list(roots), set(stops)
        seen = set(found)
        for symbol in found:
            for used in () if symbol in stops else self._used[symbol]:
                if used not in seen:
                    seen.add(used)
                    found.append(used)
        return found

    def cost(self, symbol: str) -> int:
        """A function counts once for each call, since most are inlined."""
        text = self._definitions[symbol]
        return len(text) + sum(map(self.cost, self._used[symbol])) if text[:3] == "def" else 0

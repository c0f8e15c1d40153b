"""Decides which sizes and numbers change so often that they become run-time values."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple, TypeAlias

from graphkiln.frontend.capture.sources import Source

Seen: TypeAlias = dict[Hashable, list[Hashable]]


class Site(NamedTuple):
    """A number of some type, or one axis of an array of some rank."""

    source: Source
    kind: type | int
    axis: int | None = None

    def __str__(self) -> str:
        return self.source.name if self.axis is None else f"{self.source}.shape[{self.axis}]"


class History:
    """The values that one function's traces have seen at each site.

    The copies of a function have them `shared`, and know the sites by name.
    """

    def __init__(self, reduce_retracing: bool | None, shared: Seen | None = None) -> None:
        self._reduce_retracing = reduce_retracing
        self._is_shared = shared is not None
        self._seen: Seen = {} if shared is None else shared
        # Where the function turned out to need the value.
        self.needed: set[Site] = set()

    def varies(self, site: Site, value: Hashable) -> bool:
        if self._reduce_retracing is False or site in self.needed:
            return False
        distinct = set(self.past(site))
        return len(distinct | {value}) >= 2 if self._reduce_retracing else len(distinct) >= 3

    def past(self, site: Site) -> tuple[Hashable, ...]:
        return tuple(self._seen.get(self._key(site), ()))

    def record(self, values: dict[Site, Hashable]) -> None:
        for site, value in values.items():
            self._seen.setdefault(self._key(site), []).append(value)

    def _key(self, site: Site) -> Hashable:
        return (str(site), site.kind) if self._is_shared else site


class Variability:
    """The decisions of one attempt at a trace. Only sites in `allowed` vary, if that is given."""

    def __init__(self, history: History | None, allowed: set[Site] | None = None) -> None:
        self.history = history
        self.allowed = allowed
        self.values: dict[Site, Hashable] = {}
        self.varying: list[Site] = []

    def varies(self, site: Site, value: Hashable) -> bool:
        self.values[site] = value
        allowed = self.allowed is None or site in self.allowed
        if self.history is None or not allowed or not self.history.varies(site, value):
            return False
        self.varying.append(site)
        return True

    def course(self, site: Site) -> tuple[Hashable, ...]:
        """All values of a varying site. Sizes that have always been equal get one symbol."""
        assert self.history is not None
        return (*self.history.past(site), self.values[site])

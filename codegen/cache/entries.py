"""An entry of the cache, found by all that its contents depend on."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from graphkiln.codegen.cache.compiler_identity import compiler_identity, is_source_unchanged
from graphkiln.codegen.cache.digests import digest
from graphkiln.codegen.cache.store import Store, open_store


class Entry(NamedTuple):
    store: Store
    key: str

    def read(self) -> bytes | None:
        return self.store.read(self.key)

    def write(self, contents: bytes) -> None:
        if is_source_unchanged():
            self.store.write(self.key, contents)


def find_entry(kind: str, describe: Callable[[], bytes]) -> Entry | None:
    """None if the cache is off. `describe` tells the entry from all others of its kind."""
    if (store := open_store()) is None or (compiler := compiler_identity()) is None:
        return None
    return Entry(store, digest(f"{kind} {len(compiler)} ".encode(), compiler, describe()).hex())


def cached(kind: str, describe: Callable[[], bytes], make: Callable[[], bytes]) -> bytes:
    """What `make` gives, or gave an earlier process."""
    if (entry := find_entry(kind, describe)) is None:
        return make()
    if (contents := entry.read()) is None:
        entry.write(contents := make())
    return contents

"""The machine that code is made for, as data. No pass asks the host anything."""

from typing import NamedTuple


class Target(NamedTuple):
    name: str
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    vector_registers: int
    has_fma: bool
    l1_bytes: int = 32 * 1024
    l2_bytes: int = 512 * 1024
    threads: int = 1

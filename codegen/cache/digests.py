"""Digests of 32 bytes, for keys and checksums."""

from __future__ import annotations

try:
    # `hashlib` would load OpenSSL, which takes longer than all that a small program's hit does.
    from _blake2 import blake2b
except ImportError:
    from hashlib import blake2b

DIGEST_BYTES = 32
# From here on, the CPU's own instructions for SHA-256 repay loading OpenSSL.
_LARGE = 1 << 18


def digest(*parts: bytes) -> bytes:
    """Of the parts as one string."""
    state = blake2b(digest_size=DIGEST_BYTES)
    for part in parts:
        state.update(part)
    return state.digest()


def digest_of_memory(memory: memoryview) -> bytes:
    if memory.nbytes < _LARGE:
        return digest(memory.tobytes())
    from hashlib import sha256

    return sha256(memory).digest()

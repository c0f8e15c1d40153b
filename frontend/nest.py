"""`gk.nest`. As in TensorFlow, the leaves of a dict come in the order of its sorted keys."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from graphkiln.frontend.capture.active import current_capture
from graphkiln.frontend.structure import assemble, children

__all__ = ["assert_same_structure", "flatten", "is_nested", "map_structure", "pack_sequence_as"]


def _parts(node: Any) -> dict[Any, Any] | None:
    parts = children(node)
    return parts and {
        key: parts[key] for key in (sorted(parts) if isinstance(node, dict) else parts)
    }


def is_nested(seq: Any) -> bool:
    return children(seq) is not None


def flatten(structure: Any) -> list[Any]:
    parts = _parts(structure)
    return [structure] if parts is None else [x for part in parts.values() for x in flatten(part)]


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    if (count := len(flatten(structure))) != len(flat_sequence):
        raise ValueError(f"the structure has {count} leaves, not {len(flat_sequence)}")
    return _packed(structure, iter(flat_sequence))


def _packed(node: Any, leaves: Iterator[Any]) -> Any:
    if (parts := _parts(node)) is None:
        return next(leaves)
    packed = {key: _packed(part, leaves) for key, part in parts.items()}
    return assemble(node.__class__, {key: packed[key] for key in children(node) or ()})


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True) -> None:
    first, second = _parts(nest1), _parts(nest2)
    if first is None and second is None:
        return
    kinds = f"a {nest1.__class__.__name__} and a {nest2.__class__.__name__}"
    if first is None or second is None:
        raise ValueError(f"the structures differ: one place has {kinds}")
    if check_types and nest1.__class__ is not nest2.__class__:
        raise TypeError(f"the structures differ: one place has {kinds}")
    if [*first] != [*second]:
        raise ValueError(
            f"the structures differ: one place has the keys {[*first]} and {[*second]}"
        )
    for key, part in first.items():
        assert_same_structure(part, second[key], check_types)


def map_structure(func: Callable[..., Any], *structure: Any, check_types: bool = True) -> Any:
    """`func` of the corresponding leaves of all the structures, nested as the first is."""
    if not structure:
        raise ValueError("map_structure needs at least one structure")
    for other in structure[1:]:
        assert_same_structure(structure[0], other, check_types)
    capture = current_capture()
    call = func if capture is None else capture.calls.callee(func)
    return pack_sequence_as(structure[0], [*map(call, *map(flatten, structure))])

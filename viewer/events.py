"""A diagram as an event file for TensorBoard's Graphs tab.

The file is a few protocol buffers in TFRecord framing. Writing their dozen fields here spares every
user an install of TensorFlow's message classes.
"""

from __future__ import annotations

import re
import struct
from functools import cache

from graphkiln.frontend.plain_text import place_text, printable, source_text
from graphkiln.ir.types import BufferType, MemRefType, TensorType, Type
from graphkiln.viewer.labels import dtype_text, name_of
from graphkiln.viewer.nodes import Diagram, Node, Wire

# TensorFlow's `DataType`.
_DTYPES = {"f32": 1, "f64": 2, "i32": 3, "u8": 4, "i16": 5, "i8": 6, "i64": 9, "bool": 10}
_DTYPES |= {"u16": 17, "f16": 19, "bf16": 14, "u32": 22, "u64": 23, "i1": 10, "index": 9}
# TensorBoard draws these in ways of their own.
_OPS = {"input": "Placeholder", "output": "Identity", "constant": "Const"}


def event_file(diagram: Diagram, wall_time: float) -> bytes:
    """Two `Event`s: the file's version, and the `GraphDef`."""
    stamp = _varint(1 << 3 | 1) + struct.pack("<d", wall_time)
    return _record(stamp + _field(3, b"brain.Event:2")) + _record(
        stamp + _field(4, _graph(diagram))
    )


def _graph(diagram: Diagram) -> bytes:
    names = _names(diagram)
    inputs: dict[Node, list[Wire]] = {}
    outputs: dict[Node, dict[Wire, int]] = {}
    for wire, target in diagram.edges:
        inputs.setdefault(target, []).append(wire)
        slots = outputs.setdefault(wire.source, {})
        slots.setdefault(wire, len(slots))

    def reference(wire: Wire) -> str:
        return f"{names[wire.source]}:{outputs[wire.source][wire]}".removesuffix(":0")

    def node_def(node: Node) -> bytes:
        types = [wire.type for wire in outputs.get(node, ())]
        attrs = {"label": _field(2, printable(node.label).encode())}
        if node.text:
            attrs["text"] = _field(2, printable(node.text).encode())
        if node.location and node.location.file:
            line = f"{place_text(node.location)}: {source_text(node.location)}"
            attrs["source"] = _field(2, line.removesuffix(": ").encode())
        if types:
            attrs["dtype"] = _field(6, _DTYPES[_dtype(types[0])])
            attrs["_output_shapes"] = _field(1, b"".join(_field(7, _shape(x)) for x in types))
        op = _OPS.get(node.kind) or (name_of(node.op) if node.op else node.kind)
        fields = [_field(1, names[node].encode()), _field(2, op.encode())]
        fields += [_field(3, reference(wire).encode()) for wire in inputs.get(node, ())]
        fields += [_field(5, _field(1, key.encode()) + _field(2, x)) for key, x in attrs.items()]
        return _field(1, b"".join(fields))

    return b"".join(node_def(node) for node in diagram.nodes[1:] if not node.children)


def _names(diagram: Diagram) -> dict[Node, str]:
    """Paths in TensorFlow's alphabet, in which `/`, `:` and `^` have meanings."""
    names, taken = {diagram.root: ""}, dict[str, int]()
    for node in diagram.nodes[1:]:
        assert node.parent is not None
        label = name_of(node.op) if node.op and node.kind in ("op", "constant") else node.label
        word = re.sub(r"[^A-Za-z0-9_.-]+", "_", label).strip("_.-") or "unnamed"
        name = base = f"{names[node.parent]}/{word}".removeprefix("/")
        while name in taken:
            taken[base] += 1
            # TensorBoard would merge `add_1`, `add_2` and so on into one node, far from them all.
            name = f"{base}.{taken[base]}"
        names[node], taken[name] = name, 0
    return names


def _dtype(type_: Type) -> str:
    if isinstance(type_, TensorType | BufferType):
        return dtype_text(type_.dtype)
    return type_.element.element if isinstance(type_, MemRefType) else type_.element


def _shape(type_: Type) -> bytes:
    sizes: tuple[object, ...]
    if isinstance(type_, TensorType):
        sizes = type_.shape
    elif isinstance(type_, BufferType | MemRefType):
        sizes = (type_.size,)
    else:
        sizes = (type_.lanes,) if type_.lanes > 1 else ()
    return b"".join(_field(2, _field(1, n if isinstance(n, int) else -1)) for n in sizes)


def _varint(number: int) -> bytes:
    number, encoded = number % (1 << 64), bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _record(data: bytes) -> bytes:
    length = struct.pack("<Q", len(data))
    return length + _checksum(length) + data + _checksum(data)


def _checksum(data: bytes) -> bytes:
    """CRC-32C, masked as TFRecord has it."""
    table, crc = _crc_table(), 0xFFFFFFFF
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@cache
def _crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [x >> 1 ^ (0x82F63B78 if x & 1 else 0) for x in table]
    return table

"""What a `.tflite` file holds, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from graphkiln.ir.core import Array
from graphkiln.ir.types import DType


class UnsupportedError(Exception):
    """An operator is used in a way that is not implemented. The message follows its name."""


class Quantization(NamedTuple):
    """An integer `q` stands for `scale * (q - zero_point)`. Several scales run along `axis`."""

    scales: Array
    zero_points: Array
    axis: int = 0


class Tensor(NamedTuple):
    """`dtype` is None if there is no array for `type_name`. `open_axes` may have other sizes."""

    name: str
    shape: tuple[int, ...]
    open_axes: frozenset[int]
    dtype: DType | None
    type_name: str
    data: Array | None
    quantization: Quantization | None
    is_variable: bool

    @property
    def is_quantized(self) -> bool:
        return self.dtype in (np.int8, np.uint8, np.int16) and self.quantization is not None

    @property
    def scale(self) -> np.float32:
        return np.float32(self._single().scales[0])

    @property
    def zero_point(self) -> int:
        return int(self._single().zero_points[0])

    def _single(self) -> Quantization:
        if self.quantization is None or len(self.quantization.scales) != 1:
            raise ValueError(f"the tensor {self.name!r} needs one scale and one zero point")
        return self.quantization


class Operator(NamedTuple):
    """Tensors are given by number, and None is an optional input that is left out."""

    name: str
    inputs: tuple[int | None, ...]
    outputs: tuple[int, ...]
    options: Mapping[str, Any]


class Graph(NamedTuple):
    tensors: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class Model(NamedTuple):
    """`inputs` and `outputs` name those of the graph number `main`."""

    path: str
    graphs: tuple[Graph, ...]
    main: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

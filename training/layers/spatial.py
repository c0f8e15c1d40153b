"""Convolution and pooling layers."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.frontend.state.layer_support import in_dtype
from graphkiln.frontend.tensor import convolution
from graphkiln.frontend.tensor.math import reduce_max, reduce_mean
from graphkiln.frontend.tensor.shapes import pad, reshape
from graphkiln.training import activations, initializers
from graphkiln.training.layers.basic import require_size
from graphkiln.training.layers.layer import Layer, known_size, positive

# fmt: off
__all__ = [
    "AveragePooling1D", "AveragePooling2D", "AvgPool1D", "AvgPool2D", "Conv1D", "Conv2D",
    "DepthwiseConv2D", "GlobalAveragePooling1D", "GlobalAveragePooling2D", "GlobalAvgPool1D",
    "GlobalAvgPool2D", "GlobalMaxPool1D", "GlobalMaxPool2D", "GlobalMaxPooling1D",
    "GlobalMaxPooling2D", "MaxPool1D", "MaxPool2D", "MaxPooling1D", "MaxPooling2D",
]
# fmt: on


class _Spatial(Layer):
    """A subclass has `rank` spatial axes, and computes with the channels last."""

    rank = 2

    def __init__(self, data_format: str | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if data_format not in (None, "channels_last", "channels_first"):
            raise ValueError(f"data_format is channels_last or channels_first, not {data_format!r}")
        self.data_format = data_format or "channels_last"

    def _for_each_axis(self, given: Any, name: str) -> tuple[int, ...]:
        values = tuple(given) if isinstance(given, tuple | list) else (given,) * self.rank
        if len(values) != self.rank:
            raise ValueError(f"{name} must be one integer or {self.rank}, not {given!r}")
        return tuple([positive(value, name) for value in values])

    def _checked_padding(self, padding: Any, *others: str) -> str:
        allowed = ("valid", "same", *others)
        if not isinstance(padding, str) or padding.lower() not in allowed:
            raise ValueError(f"padding must be one of {', '.join(allowed)}, not {padding!r}")
        return padding.lower()

    def _channel_axis(self) -> int:
        return -1 if self.data_format == "channels_last" else 1

    def _compute(self, inputs: Any) -> Any:
        raise NotImplementedError

    def call(self, inputs: Any) -> Any:
        if inputs.ndim != self.rank + 2:
            raise ValueError(
                f"{self.name} needs an input of rank {self.rank + 2}, not {inputs.ndim}"
            )
        if self.data_format == "channels_last":
            return self._compute(inputs)
        outputs = self._compute(np.moveaxis(inputs, 1, -1))
        return np.moveaxis(outputs, -1, 1)


class _Convolution(_Spatial):
    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Any = 1,
        groups: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.filters, self.groups = positive(filters, "filters"), positive(groups, "groups")
        self.kernel_size = self._for_each_axis(kernel_size, "kernel_size")
        self.strides = self._for_each_axis(strides, "strides")
        self.dilation_rate = self._for_each_axis(dilation_rate, "dilation_rate")
        self.padding = self._checked_padding(padding, *["causal"] * (self.rank == 1))
        self.activation, self.use_bias = activations.get(activation), use_bias
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)

    def _channels_of_weights(self, channels: int) -> tuple[int, int, int]:
        """The last two sizes of the kernel, and the size of the bias."""
        if channels % self.groups or self.filters % self.groups:
            raise ValueError(
                f"the {channels} channels and the {self.filters} filters of {self.name} must be "
                f"multiples of its {self.groups} groups"
            )
        return channels // self.groups, self.filters, self.filters

    def build(self, input_shape: Any) -> None:
        self._channels = known_size(self, input_shape, self._channel_axis(), self.rank + 2)
        *last, outputs = self._channels_of_weights(self._channels)
        shape = (*self.kernel_size, *last)
        self.kernel = self.add_weight(shape, self.kernel_initializer, name="kernel")
        self.bias = None
        if self.use_bias:
            self.bias = self.add_weight((outputs,), self.bias_initializer, name="bias")

    def _filters(self) -> Any:
        return self.kernel

    def _compute(self, inputs: Any) -> Any:
        require_size(self, inputs, -1, self._channels)
        x, padding = in_dtype(inputs, self.dtype), self.padding
        if padding == "causal":
            reach = self.dilation_rate[0] * (self.kernel_size[0] - 1)
            x, padding = pad(x, [(0, 0), (reach, 0), (0, 0)]), "valid"
        outputs = convolution.convolution(
            x, self._filters(), self.strides, padding, dilations=self.dilation_rate
        )
        return outputs if self.bias is None else outputs + self.bias

    def call(self, inputs: Any) -> Any:
        return self.activation(super().call(inputs))


class Conv1D(_Convolution):
    rank = 1


class Conv2D(_Convolution):
    pass


class DepthwiseConv2D(_Convolution):
    """Each channel has `depth_multiplier` filters of its own."""

    def __init__(
        self,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        depth_multiplier: int = 1,
        data_format: str | None = None,
        dilation_rate: Any = 1,
        activation: Any = None,
        use_bias: bool = True,
        depthwise_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        **kwargs: Any,
    ) -> None:
        self.depth_multiplier = positive(depth_multiplier, "depth_multiplier")
        geometry = kernel_size, strides, padding, data_format, dilation_rate
        weights = use_bias, depthwise_initializer, bias_initializer
        super().__init__(depth_multiplier, *geometry, 1, activation, *weights, **kwargs)

    def _channels_of_weights(self, channels: int) -> tuple[int, int, int]:
        return channels, self.depth_multiplier, channels * self.depth_multiplier

    def _filters(self) -> Any:
        return reshape(self.kernel, (*self.kernel.shape[:2], 1, -1))


class _Pooling(_Spatial):
    _kind = "MAX"

    def __init__(
        self,
        pool_size: Any = 2,
        strides: Any = None,
        padding: str = "valid",
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.pool_size = self._for_each_axis(pool_size, "pool_size")
        self.strides = self._for_each_axis(pool_size if strides is None else strides, "strides")
        self.padding = self._checked_padding(padding)

    def _compute(self, inputs: Any) -> Any:
        return convolution.pool(inputs, self.pool_size, self._kind, self.strides, self.padding)


class MaxPooling1D(_Pooling):
    rank = 1


class MaxPooling2D(_Pooling):
    pass


class AveragePooling1D(_Pooling):
    rank, _kind = 1, "AVG"


class AveragePooling2D(_Pooling):
    _kind = "AVG"


class _GlobalPooling(_Spatial):
    _reduce = staticmethod(reduce_max)

    def __init__(
        self, data_format: str | None = None, keepdims: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.keepdims = keepdims

    def _compute(self, inputs: Any) -> Any:
        return self._reduce(inputs, tuple(range(1, 1 + self.rank)), self.keepdims)


class GlobalMaxPooling1D(_GlobalPooling):
    rank = 1


class GlobalMaxPooling2D(_GlobalPooling):
    pass


class GlobalAveragePooling2D(_GlobalPooling):
    _reduce = staticmethod(reduce_mean)


class GlobalAveragePooling1D(_GlobalPooling):
    rank, _reduce = 1, staticmethod(reduce_mean)


MaxPool1D, MaxPool2D = MaxPooling1D, MaxPooling2D
AvgPool1D, AvgPool2D = AveragePooling1D, AveragePooling2D
GlobalMaxPool1D, GlobalMaxPool2D = GlobalMaxPooling1D, GlobalMaxPooling2D
GlobalAvgPool1D, GlobalAvgPool2D = GlobalAveragePooling1D, GlobalAveragePooling2D

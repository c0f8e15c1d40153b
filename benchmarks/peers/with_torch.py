"""PyTorch's fused operators, run eagerly or under `torch.compile`. Images have channels last."""

from functools import cache, partial
from types import SimpleNamespace

import ml_dtypes
import torch
from programs import arrays, loops, models, networks, scans
from torch.nn import functional as nn
from torch.utils import _pytree as trees

from peers import functional, respell

np = SimpleNamespace(
    **{
        name: getattr(torch, name)
        for name in (
            *("exp", "tanh", "sqrt", "sin", "cos", "arctan2", "minimum", "where", "linalg"),
            *("sum", "mean", "argmin", "argmax", "reshape", "swapaxes", "concatenate", "stack"),
            *("arange", "zeros", "zeros_like", "eye", "float32", "int64"),
        )
    },
    max=lambda x, axis, keepdims=False: x.amax(axis, keepdims),
    transpose=torch.permute,
    astype=lambda x, dtype: x.to(dtype),
    take=lambda table, ids, axis: nn.embedding(ids, table),
    ascontiguousarray=lambda x: x.contiguous(),
)
OFFSET = torch.from_numpy(arrays.OFFSET)
relu = torch.relu_
gelu_erf = nn.gelu


def gelu(x):
    return nn.gelu(x, approximate="tanh")


def softmax(x):
    return torch.softmax(x, -1)


def layer_norm(x, weight, bias, epsilon=1e-5):
    return nn.layer_norm(x, weight.shape, weight, bias, epsilon)


def rms_norm(x, weight):
    return nn.rms_norm(x, weight.shape, weight, 1e-5)


def column_means(x):
    return x.mean(0)


def triad(x, y):
    return torch.add(x, y, alpha=3)


def embedding_bags(table, ids):
    return nn.embedding_bag(ids, table, mode="sum")


def linear(x, weight, bias):
    return torch.addmm(bias, x, weight)


def attention(q, k, v, mask=None):
    return nn.scaled_dot_product_attention(q, k, v, mask)


def causal_attention(q, k, v):
    return nn.scaled_dot_product_attention(q, k, v, is_causal=True)


def convolve(images, layer, stride):
    x, filters = images.permute(0, 3, 1, 2), layer["filters"].permute(3, 2, 0, 1)
    margin, groups = filters.shape[-1] // 2, x.shape[1] // filters.shape[1]
    return nn.conv2d(x, filters, layer["bias"], stride, margin, 1, groups).permute(0, 2, 3, 1)


depthwise_convolution = arrays.convolution


def max_pool(images):
    return nn.max_pool2d(images.permute(0, 3, 1, 2), 3, 2, 1).permute(0, 2, 3, 1)


def store(cache, positions, rows):
    return cache.index_copy_(2, positions, rows)


def running_minimum(x):
    return x.cummin(0).values


ALTERNATIVES = {
    "half_product": [arrays.widened_product],
    "nearest": [lambda points, centres: torch.cdist(points, centres).argmin(1)],
}

respell(globals())


def _tensor(path, array):
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    tensor = torch.from_numpy(array)
    if trees.keystr(path).endswith("['filters']"):
        return tensor.permute(3, 0, 1, 2).contiguous().permute(1, 2, 3, 0)
    return tensor


def to_numpy(tensor):
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


class _Frozen(torch.nn.Module):
    """A network whose weights the compiler may take as constants, and pack."""

    def __init__(self, network, weights):
        super().__init__()
        leaves, self.structure = trees.tree_flatten(weights)
        self.network, self.leaves = network, torch.nn.ParameterList(leaves)

    def forward(self, *inputs):
        return self.network(*inputs, trees.tree_unflatten(list(self.leaves), self.structure))


@cache
def _compiled(function):
    return torch.compile(function, dynamic=False, fullgraph=True)


def _with_compiled_step(loop):
    return lambda step, *rest: loop(_compiled(step), *rest)


_COMPILED_LOOPS = {name: _with_compiled_step(getattr(scans, name)) for name in ("repeat", "scan")}


def prepare(workload, arguments, compiled=False):
    program, tensors = workload.program, trees.tree_map_with_path(_tensor, arguments)
    spellings = [functional(program), *ALTERNATIVES.get(program.__name__, ())]
    torch.set_grad_enabled(False)
    if not compiled:
        return [partial(spelling, *tensors) for spelling in spellings]
    torch.compiler.reset()
    if program.__module__ == loops.__name__ or program is networks.gpt2_decoding:
        # It would unroll a loop, so it is given the step.
        respell(_COMPILED_LOOPS)
    elif program.__name__ in models.FILES:
        network = torch.compile(_Frozen(program, tensors.pop()).eval(), dynamic=False)
        with torch._inductor.config.patch(freezing=True):
            network(*tensors)
        spellings = [network]
    else:
        spellings = map(_compiled, spellings)
    return [partial(spelling, *tensors) for spelling in spellings]

"""A compiler for array code in Python."""

from typing import TYPE_CHECKING

from graphkiln.ir.collector import importing as _importing

with _importing():
    from graphkiln.frontend import autograph as autograph
    from graphkiln.frontend import config as config
    from graphkiln.frontend.control.functional import cond as cond
    from graphkiln.frontend.control.functional import while_loop as while_loop
    from graphkiln.frontend.errors import TraceError as TraceError
    from graphkiln.frontend.export import export as export
    from graphkiln.frontend.forks import guard_forks as _guard_forks
    from graphkiln.frontend.function import display as _display
    from graphkiln.frontend.function.decorator import Function as Function
    from graphkiln.frontend.function.decorator import function as function
    from graphkiln.frontend.function.eager import executing_eagerly as executing_eagerly
    from graphkiln.frontend.function.numpy_function import numpy_function as numpy_function
    from graphkiln.frontend.function.numpy_function import py_function as py_function
    from graphkiln.frontend.function.operations import Graph as Graph
    from graphkiln.frontend.function.operations import Operation as Operation
    from graphkiln.frontend.specs import TensorSpec as TensorSpec
    from graphkiln.frontend.state.module import Module as Module
    from graphkiln.frontend.state.scopes import *
    from graphkiln.frontend.state.updates import *
    from graphkiln.frontend.state.variable import Variable as Variable
    from graphkiln.frontend.tensor.tensor import Tensor as Tensor
    from graphkiln.frontend.tensor.tensor import TensorShape as TensorShape
    from graphkiln.frontend.tensor.tensor import constant as constant
    from graphkiln.frontend.tensor.tensor import convert_to_tensor as convert_to_tensor
    from graphkiln.frontend.tensor.tensor import is_tensor as is_tensor
    from graphkiln.viewer import notebook_html as _notebook_html

__version__ = "0.1.0"

_display.RENDERERS.append(_notebook_html)
_guard_forks()

if TYPE_CHECKING:
    from graphkiln._tensor_ops import *
    from graphkiln.frontend.control.mapping import map_fn as map_fn
    from graphkiln.frontend.control.mapping import scan as scan
    from graphkiln.frontend.data.tensor_array import TensorArray as TensorArray
    from graphkiln.frontend.function.concrete import ConcreteFunction as ConcreteFunction
    from graphkiln.frontend.gradients.custom import custom_gradient as custom_gradient
    from graphkiln.frontend.gradients.functional import grad as grad
    from graphkiln.frontend.gradients.functional import value_and_grad as value_and_grad
    from graphkiln.frontend.gradients.tape import GradientTape as GradientTape
    from graphkiln.frontend.gradients.tape import UnconnectedGradients as UnconnectedGradients
    from graphkiln.frontend.profiling.profile import Profile as Profile
    from graphkiln.frontend.profiling.profile import profile as profile
    from graphkiln.frontend.strings.ops import as_string as as_string
    from graphkiln.frontend.strings.printing import print as print
    from graphkiln.frontend.tensor.dtypes import bfloat16 as bfloat16
    from graphkiln.viewer.drawing import Drawing as Drawing
    from graphkiln.viewer.drawing import view as view
else:
    # `import graphkiln` does not wait for these, nor for the modules beside this file.
    _LATE = {
        "ConcreteFunction": "frontend.function.concrete",
        "GradientTape": "frontend.gradients.tape",
        "UnconnectedGradients": "frontend.gradients.tape",
        "custom_gradient": "frontend.gradients.custom",
        "grad": "frontend.gradients.functional",
        "value_and_grad": "frontend.gradients.functional",
        "TensorArray": "frontend.data.tensor_array",
        "as_string": "frontend.strings.ops",
        "map_fn": "frontend.control.mapping",
        "bfloat16": "frontend.tensor.dtypes",
        "print": "frontend.strings.printing",
        "scan": "frontend.control.mapping",
        "Profile": "frontend.profiling.profile",
        "profile": "frontend.profiling.profile",
        "Drawing": "viewer.drawing",
        "view": "viewer.drawing",
    }

    def __getattr__(name: str) -> object:
        from importlib import import_module, util

        if name in _LATE:
            globals()[name] = getattr(import_module(f"graphkiln.{_LATE[name]}"), name)
            return globals()[name]
        if name == "__all__":
            # A late name such as `print` would hide the builtin.
            return [x for x in __dir__() if x[0] != "_" and x not in _LATE]
        if name.isidentifier() and name[0] != "_":
            if util.find_spec(f"graphkiln.{name}"):
                return import_module(f"graphkiln.{name}")
            if name in (ops := vars(import_module("graphkiln._tensor_ops"))):
                return globals().setdefault(name, ops[name])
        raise AttributeError(f"module 'graphkiln' has no attribute {name!r}")

    def __dir__() -> list[str]:
        from graphkiln import _tensor_ops

        return sorted({*globals(), *vars(_tensor_ops), *_LATE})

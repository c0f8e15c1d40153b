"""The decorator, and what it makes. The tracer is imported at the first call."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, cast, overload

from graphkiln.codegen.call.dispatcher import Dispatcher
from graphkiln.frontend import structure
from graphkiln.frontend.autograph.lines import receive_text, source_lines
from graphkiln.frontend.capture.active import current_capture
from graphkiln.frontend.capture.wrapper import Wrapper
from graphkiln.frontend.function import eager
from graphkiln.frontend.function.options import Options
from graphkiln.frontend.specs import TensorSpec
from graphkiln.ir.collector import importing

if TYPE_CHECKING:
    import inspect

    from graphkiln.frontend.function.concrete import ConcreteFunction, Concretes


@functools.cache
def _concretes_class() -> type[Concretes]:
    """It brings the whole tracer, for which `import graphkiln` does not wait."""
    with importing():
        from graphkiln.frontend.function.concrete import Concretes
    return Concretes


class Function(Wrapper):
    """A Python function that runs as compiled code, with one graph for each signature."""

    # `__call__` is a slot that holds the dispatcher's builtin, so a call enters no Python frame.
    __slots__ = (
        "__call__",
        "__dict__",
        "__weakref__",
        "_dispatcher",
        "_options",
        "_state",
        "input_signature",
        "python_function",
    )
    __call__: Callable[..., Any]
    __name__: str
    __qualname__: str
    input_signature: tuple[Any, ...] | None

    def __init__(self, python_function: Callable[..., Any], options: Options) -> None:
        if isinstance(python_function, (staticmethod, classmethod, property)):
            kind = type(python_function).__name__
            raise TypeError(f"gk.function cannot decorate a {kind}: put @{kind} above it instead")
        if not callable(python_function):
            raise TypeError(f"gk.function needs a callable, not {type(python_function).__name__}")
        self.python_function = python_function
        signature = options.input_signature
        self.input_signature = None if signature is None else tuple(signature)
        self._options = options
        self._state: dict[None, Concretes] = {}
        self.__name__ = self.__qualname__ = type(python_function).__name__
        functools.update_wrapper(self, python_function, updated=())
        if isinstance(python_function, FunctionType):
            # The file may be edited before the first call.
            source_lines(python_function.__code__, python_function.__globals__)
        self._dispatcher = Dispatcher(self._miss, self._publish)
        eager.FUNCTIONS.add(self)

    @property
    def implements(self) -> str | None:
        return self._options.experimental_implements

    def _publish(self, call: Callable[..., Any]) -> None:
        call = self.call_compiled if eager.is_any_thread_watched() else call
        self.__call__ = self.python_function if eager.functions_run_eagerly() else call

    def call_compiled(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the compiled code, in a way that this thread's tapes and profile can see."""
        return (self._miss if eager.is_watched() else self._dispatcher.call)(*args, **kwargs)

    def refresh_call(self) -> None:
        self._publish(self._dispatcher.call)

    @property
    def _concretes(self) -> Concretes:
        if not self._state:
            # Of several threads that come here at once, `setdefault` picks one.
            self._state.setdefault(None, _concretes_class()(self, self._options, self._dispatcher))
        return self._state[None]

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        if (capture := current_capture()) is not None:
            return capture.calls.callee(self)(*args, **kwargs)
        return self._concretes.caller.call(args, kwargs)

    def conform(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        return self._concretes.conform(args, kwargs)

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """The graph for these arguments, of which arrays may be given as TensorSpecs."""
        return self._concretes.get((), args, kwargs)

    def concrete_functions(self) -> list[ConcreteFunction]:
        """One for the `input_signature`, or else for each signature that has been traced."""
        return self._concretes.all(())

    @property
    def call_signature(self) -> inspect.Signature:
        return self._concretes.traces.parameter_list.signature

    def experimental_get_tracing_count(self) -> int:
        return self._concretes.traces.count

    def pretty_printed_concrete_signatures(self, verbose: bool = True) -> str:
        return self._concretes.signatures(verbose)

    def explain(self) -> str:
        """Each trace and why it happened, with its kernels, memory and calls back into Python."""
        return self._concretes.explain()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in Function.__slots__:
            raise AttributeError(f"'Function' object has no attribute {name!r}")
        return getattr(self.python_function, name)

    def __setattr__(self, name: str, value: Any) -> None:
        """The user's own attributes go on the Python function, where a trace finds them."""
        is_ours = name.startswith("__") or name in Function.__slots__
        if is_ours or not isinstance(self.python_function, FunctionType):
            object.__setattr__(self, name, value)
        else:
            setattr(self.python_function, name, value)

    def __set_name__(self, owner: type, name: str) -> None:
        if isinstance(self.python_function, FunctionType):
            self._options = self._options._replace(is_method=True)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        if not self._options.is_method:
            if not isinstance(self.python_function, FunctionType):
                return self
            self._options = self._options._replace(is_method=True)
        return BoundFunction(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if that leads here, as for a plain function. `copies` saves tracing again."""
        from graphkiln.frontend.function import pickling

        found: Any = sys.modules.get(self.__module__)
        for name in self.__qualname__.split("."):
            found = getattr(found, name, None)
        # cloudpickle sends what `__main__` defines to processes that cannot import it.
        pickler = sys._getframe(1).f_globals.get("__name__", "")
        takes_code = "cloudpickle" in pickler
        if found is self and not (takes_code and self.__module__ == "__main__"):
            return str(self.__qualname__)
        is_closure = pickler.startswith("multiprocessing.") and "<" in self.__qualname__
        texts = pickling.texts_of(self.python_function) if takes_code or is_closure else []
        state = self.python_function, self._options._replace(is_copy=True), texts
        # The function may refer to this object, so it is pickled as state and not as an argument.
        return object.__new__, (Function,), pickling.packed(state, self) if is_closure else state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        from graphkiln.frontend.function import pickling

        function, options, texts = pickling.unpacked(*state) if type(state[0]) is bytes else state
        for code, text in texts:
            receive_text(code, text)
        Function.__init__(self, function, options)

    def note_copy(self, program: Hashable, variables: Sequence[object] = ()) -> None:
        """Of an unpickled model: copies of an equal `program` differ only in their `variables`."""
        self._options = self._options._replace(is_copy=True)
        vars(self.python_function)["copy_of"] = program, variables

    def __repr__(self) -> str:
        return f"<gk.Function {self.__qualname__}>"


class BoundFunction(functools.partial[Any], Wrapper):
    # A decorated method of one object. All objects of a class share the method's traces.
    __slots__ = ()

    @property
    def python_function(self) -> Callable[..., Any]:  # type: ignore[override]
        return MethodType(cast(Function, self.func).python_function, self.args[0])

    @property
    def input_signature(self) -> tuple[Any, ...] | None:
        return cast(Function, self.func).input_signature

    @property
    def implements(self) -> str | None:
        return cast(Function, self.func).implements

    def conform(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        args, kwargs = cast(Function, self.func).conform((self.__self__, *args), kwargs)
        return args[1:], kwargs

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.func.__doc__

    @property
    def __self__(self) -> Any:
        return self.args[0]

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        return cast(Function, self.func)._concretes.get(self.args, args, kwargs)

    def concrete_functions(self) -> list[ConcreteFunction]:
        return cast(Function, self.func)._concretes.all(self.args)

    @property
    def call_signature(self) -> inspect.Signature:
        return cast(Function, self.func)._concretes.traces.parameter_list.without(len(self.args))

    def __getattr__(self, name: str) -> Any:
        return self.python_function if name == "__wrapped__" else getattr(self.func, name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BoundFunction) and self.python_function == other.python_function

    def __hash__(self) -> int:
        return hash(self.python_function)

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundFunction, (self.func, *self.args)


@overload
def function(
    func: Callable[..., Any],
    input_signature: Sequence[Any] | None = None,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool | None = None,
    experimental_implements: str | None = None,
    *,
    fastmath: bool = False,
) -> Function: ...


@overload
def function(
    func: None = None,
    input_signature: Sequence[Any] | None = None,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool | None = None,
    experimental_implements: str | None = None,
    *,
    fastmath: bool = False,
) -> Callable[[Callable[..., Any]], Function]: ...


def function(
    func: Callable[..., Any] | None = None,
    input_signature: Sequence[Any] | None = None,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool | None = None,
    experimental_implements: str | None = None,
    *,
    fastmath: bool = False,
) -> Any:
    """Compile `func`, and all that it calls, to native code. It is always compiled.

    `input_signature` has a TensorSpec, or a structure of them, for each leading parameter.
    With `autograph=False`, `if` and loops are left as Python, and cannot depend on array values.
    `reduce_retracing` says when a size or number that changes becomes a run-time value: at its
    second value if True, after three if None, and never if False.
    With `experimental_implements`, each call is one op of that name: see `gk.composites`.
    `fastmath` lets floating-point arithmetic be reordered.
    """
    if input_signature is not None and not _is_signature(input_signature):
        raise TypeError(
            "input_signature must be a list or tuple of TensorSpecs, which may be nested, "
            f"not {input_signature!r}"
        )
    if not isinstance(name := experimental_implements, str | None) or name == "":
        raise TypeError(f"experimental_implements must be the name of an op, not {name!r:.80}")
    options = Options(
        input_signature, bool(autograph), reduce_retracing, experimental_implements, bool(fastmath)
    )
    return functools.partial(Function, options=options) if func is None else Function(func, options)


def _is_signature(value: object) -> bool:
    leaves, _ = structure.flatten(value)
    return isinstance(value, (list, tuple)) and all(isinstance(x, TensorSpec) for x in leaves)

"""The ways of running a program. Each raises `AssertionError` if it differs from the reference."""

import ctypes
import functools

import numpy as np

import graphkiln as gk
from graphkiln.codegen import llvm, loader
from graphkiln.codegen.export.header import header_text
from graphkiln.codegen.export.report import FunctionNeeds, Needs
from graphkiln.codegen.export.support import Support
from graphkiln.codegen.export.unit import library_source
from graphkiln.frontend.function.exporting import lower_library
from oracle.libraries import Fences, Library
from oracle.machine import Machine
from oracle.reference import ClearError, Reference, in_c_order, module_of, outcome
from oracle.upstream import Upstream
from support.compare import assert_same

_CAPACITY = 1 << 14
_FORMS = {bool: bool, int: int, float: float, np.ndarray: np.array}


class Trial:
    """Of one program. `folder` is for its files."""

    def __init__(self, source, folder):
        self._reference, self._folder = Reference(source), folder
        program = module_of(source)
        self._f, self._calls, self._signature = (program[k] for k in ("f", "CALLS", "SIGNATURE"))
        self._machine = Machine(**program["MACHINE"])
        self.function = gk.function(self._f, input_signature=self._signature)
        self.expected = self._reference.outcomes()
        arrays = [x for call in self._calls for x in call() if isinstance(x, np.ndarray)]
        self._is_plain = all(x.flags.c_contiguous and x.flags.owndata for x in arrays)
        self._with_threads = None

    @functools.cached_property
    def _expected_in_c_order(self):
        return self.expected if self._is_plain else self._reference.outcomes(in_c_order)

    def _check_calls(self, function):
        found = [outcome(function, call()) for call in self._calls]
        for number, (expected, actual) in enumerate(zip(self.expected, found, strict=True)):
            expected.check(actual, number, aliases=True)
        return found

    def jit(self):
        """With every pass, on several threads."""
        with self._machine.compiling():
            self._with_threads = self._check_calls(self.function)

    def retraced(self):
        """Without a signature, so that each new size is traced, and then becomes a symbol."""
        with self._machine.compiling(threads=1, quickly=True):
            self._check_calls(gk.function(self._f))

    def loaded(self):
        """Saved and loaded, without the passes that only optimise, on one thread."""
        gk.saved_model.save(self.function, self._folder / "model")
        model = gk.saved_model.load(self._folder / "model")
        for number, expected in enumerate(self._expected_in_c_order):
            with self._machine.compiling(threads=1, passes=False, quickly=True):
                actual = outcome(model, in_c_order(self._calls[number]()))
            expected.check(self._as_numbers(actual, expected.outcome), number)

    def _as_numbers(self, actual, expected):
        """A number whose type differs between paths is saved as a NumPy scalar."""
        if not (actual.results and expected.results):
            return actual
        kinds = self.function.get_concrete_function().trace[0].returned.kinds
        results = (
            _FORMS.get(type(wanted), lambda x: x)(x) if kind == "scalar" else x
            for x, wanted, kind in zip(actual.results, expected.results, kinds, strict=True)
        )
        return actual._replace(results=tuple(results))

    @functools.cached_property
    def _capacity(self):
        calls = [x.outcome for x in self.expected]
        sizes = (np.size(x) for call in calls for x in (*call.arguments, *(call.results or ())))
        return max([_CAPACITY, *(2 * size for size in sizes)])

    @functools.cached_property
    def _library(self):
        with self._machine.compiling(threads=1) as target:
            return lower_library(
                {"f": self.function.get_concrete_function()}, target, None, self._capacity
            )

    def _load_library(self):
        """What `gk.export` would write, without the time that its report and a linker take."""
        library, support = self._library, Support(self._library.target)
        with self._machine.compiling(quickly=True):
            code = llvm.to_object(library_source(library, support), library.target)
        image = loader.Library(b"".join(support.weights.filled_in(code)), None)
        needs = Needs(
            "host", 0, 0, 0, {"f": FunctionNeeds(library.functions[0].workspace_bytes, 0)}, ()
        )
        return Library(header_text("f", library, needs), image.address, self._signature)

    def _check_library(self, run, *, sides=1, failures=True):
        found = []
        for number, expected in enumerate(self._expected_in_c_order):
            for side in range(sides if failures or not expected.outcome.error else 0):
                actual = run(in_c_order(self._calls[number]()), (number + side) % 2 == 0)
                if actual.error in ("CapacityError", "TraceError"):
                    raise ClearError(actual.error)
                expected.check_in_c(actual, number)
                found.append(actual)
        return found

    def exported(self):
        """With every pass, on one thread. Not a bit may differ from `jit`."""
        found = self._check_library(self._load_library().run)
        # A captured array is a constant in a library, and may take another schedule.
        if self._with_threads and self._is_plain and not self._reference.captures:
            for one, several in zip(found, self._with_threads, strict=True):
                results = [*map(np.asarray, several.results or ())]
                # So may a result that a library has to put in C order.
                if all(x.flags.c_contiguous for x in results):
                    found_alone = [*map(np.asarray, one.results or ())]
                    assert_same(found_alone, results, path="on one thread, a result")

    def linked(self):
        """By `gk.export` and the system's linker, with a pool of threads in the library."""
        path = self._folder / "libf.so"
        with self._machine.compiling() as target:
            gk.export(self.function, path, capacity=self._capacity, threads=target.threads)
        shared = ctypes.CDLL(path)

        def address(name):
            return ctypes.cast(shared[name], ctypes.c_void_p).value

        self._check_library(
            Library(path.with_name("f.h").read_text(), address, self._signature).run
        )

    def fenced(self):
        """Exported, with a forbidden page after each temporary, and then before it."""
        with (fences := Fences()).emitting(self._library.functions[0].module):
            library = self._load_library()

        def run(arguments, at_end):
            fences.start_call(at_end)
            return library.run(arguments, at_end)

        self._check_library(run, sides=2)

    def upstream(self):
        # Upstream has no way to end a call that is refused while it runs.
        self._check_library(self._load_library().run)
        upstream = Upstream(self._library.functions[0].module, self._library.target)
        self._check_library(upstream.run, failures=False)

    def facts(self):
        """What says whether the program was worth running."""
        facts = {"elements": sum(x.shares for x in self.expected).tolist()}
        facts["raises"] = any(x.outcome.error for x in self.expected)
        if self._with_threads:
            graph = self.function.get_concrete_function().trace[0].module
            facts["ops"] = sum(1 for _ in graph.entry.body.walk())
        return facts | {"is_split": self._machine.has_split}

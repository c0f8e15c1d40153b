"""How each peer is given a program. A peer is imported only in the process that times it.

A peer's module has `prepare(workload, arguments)`. It gives a call without arguments for each of
the peer's spellings of the workload, with the arguments in the peer's own arrays, and not yet
compiled. A function there that has the name of one in `programs` takes its place.
"""

from importlib import import_module

import numpy as np
from programs import arrays, loops, networks, scans, steps

OURS, UNKNOWN_SIZES = "graphkiln", "unknown-sizes"

PEERS = {
    OURS: ("graphkiln", {}),
    UNKNOWN_SIZES: ("graphkiln", {"unknown_sizes": True}),
    "numpy": ("numpy", {}),
    "jax": ("jax", {}),
    "tf": ("tensorflow", {}),
    "tf-xla": ("tensorflow", {"xla": True}),
    "numba": ("numba", {}),
    "torch": ("torch", {}),
    "torch.compile": ("torch", {"compiled": True}),
    "onnxruntime": ("onnxruntime", {}),
}
RIVALS = [peer for peer in PEERS if peer not in (OURS, UNKNOWN_SIZES)]


def respell(spellings):
    """Replace whatever the programs' modules have under the names in `spellings`."""
    for module in arrays, loops, networks, scans:
        for name in vars(module).keys() & spellings.keys() - {"arrays", "loops", "scans"}:
            if not name.startswith("_"):
                setattr(module, name, spellings[name])


def functional(program):
    """`program` as a framework runs it, after `respell`."""
    module = scans if program.__module__ == loops.__name__ else import_module(program.__module__)
    return getattr(module, program.__name__)


def prepare(peer, workload, arguments):
    """A call for each spelling, and what makes a list of arrays to check from a call's result."""
    name, options = PEERS[peer]
    if not isinstance(workload.program, steps.Task):
        module = import_module(f"peers.with_{name}")
        convert = getattr(module, "to_numpy", np.array)
        return module.prepare(workload, arguments, **options), lambda result: [convert(result)]

    # What is checked of a step is how it changes each of the weights.
    def changes(_):
        return [np.asarray(x) - y for x, y in zip(step.weights(), arguments[-1], strict=True)]

    module = steps if name == "numpy" else import_module(f"peers.{name}_steps")
    step = module.prepare(workload.program, *arguments, **options)
    return [step.run], changes

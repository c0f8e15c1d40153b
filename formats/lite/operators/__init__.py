"""TFLite's operators as array code. Importing this fills `OPERATORS`."""

from graphkiln.formats.lite.operators import (
    activations,
    arithmetic,
    control,
    layers,
    movement,
    recurrent,
    reductions,
    resizing,
)
from graphkiln.formats.lite.operators.call import OPERATORS, Call

__all__ = [
    "OPERATORS",
    "Call",
    "activations",
    "arithmetic",
    "control",
    "layers",
    "movement",
    "recurrent",
    "reductions",
    "resizing",
]

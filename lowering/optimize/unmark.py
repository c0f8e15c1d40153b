"""Drops the ops that only gradients look at."""

from graphkiln.ir.core import Module
from graphkiln.ir.graph.copier import Copier
from graphkiln.ir.graph.marks import is_mark


def unmark(module: Module) -> Module:
    marks = set(filter(is_mark, module.entry.body.walk()))
    return Copier(dropped=marks).module(module) if marks else module

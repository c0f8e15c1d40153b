"""Fused lowerings for the ops that `gk.function(experimental_implements=...)` makes."""

from graphkiln.frontend.composites.lowerings import *

"""Random numbers that are the same eagerly and compiled."""

from graphkiln.frontend.state.random import *

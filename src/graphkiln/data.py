"""Input pipelines."""

from graphkiln.frontend.data.dataset import *

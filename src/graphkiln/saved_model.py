"""`gk.saved_model`: functions and their variables in a folder, to be run without their source."""

from graphkiln.formats.saved_model.loading import SERVING, contains_saved_model, load
from graphkiln.formats.saved_model.saving import save
from graphkiln.formats.saved_model.signatures import DEFAULT_SERVING_SIGNATURE_DEF_KEY

__all__ = ["DEFAULT_SERVING_SIGNATURE_DEF_KEY", "SERVING", "contains_saved_model", "load", "save"]

"""Records what TensorFlow and Keras give for tests/support/keras_cases.py."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.keras_cases import CASES, RECORDING, results

arrays = {f"{name}/{k}": array for name in CASES for k, array in enumerate(results(name, tf))}
np.savez_compressed(RECORDING, **arrays)

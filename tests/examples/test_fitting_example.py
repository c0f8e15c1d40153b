"""The fit through an ODE solver finds what SciPy finds with its own solver and no gradients."""

import runpy
from pathlib import Path

import numpy as np
import pytest


@pytest.mark.slow
def test_the_rates_of_hares_and_lynxes(capsys):
    pytest.importorskip("tqdm")
    integrate, optimize = map(pytest.importorskip, ("scipy.integrate", "scipy.optimize"))
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "predators.py"))
    pelts = example["PELTS"]

    def residuals(logarithms):
        births, eaten, deaths, fed, *start = np.exp(logarithms)

        def slope(y, _):
            return y[0] * (births - eaten * y[1]), y[1] * (fed * y[0] - deaths)

        path = integrate.odeint(slope, start, np.arange(len(pelts)), rtol=1e-10)
        return np.log(path / pelts).ravel()

    expected = optimize.least_squares(residuals, np.log(example["GUESS"]), diff_step=1e-5).x
    np.testing.assert_allclose(example["fit"](), np.exp(expected), rtol=1e-2)
    assert "600/600" in capsys.readouterr().err

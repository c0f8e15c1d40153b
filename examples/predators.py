"""Fits the Lotka-Volterra equations to counts of hares and lynxes, through an adaptive ODE solver.

The solver is plain NumPy. How many steps its `while` loop takes depends on the parameters, and the
gradient goes back through all of them.

pip install '.[examples]'
python examples/predators.py
"""

import numpy as np
from tqdm import trange

import graphkiln as gk

# The pelts that the Hudson's Bay Company bought in each year from 1900 to 1920, in thousands.
# fmt: off
HARES = [30.0, 47.2, 70.2, 77.4, 36.3, 20.6, 18.1, 21.4, 22.0, 25.4, 27.1,
         40.3, 57.0, 76.6, 52.3, 19.5, 11.2, 7.6, 14.6, 16.2, 24.7]
LYNXES = [4.0, 6.1, 9.8, 35.2, 59.4, 41.7, 19.0, 13.0, 8.3, 9.1, 7.4,
          8.0, 12.3, 19.5, 45.7, 51.1, 29.7, 15.8, 9.7, 10.1, 8.6]
# fmt: on
PELTS = np.column_stack([HARES, LYNXES])

NAMES = ("hare births", "hares eaten", "lynx deaths", "lynx births", "first hares", "first lynxes")
GUESS = np.array([0.7, 0.04, 0.7, 0.02, *PELTS[0]])


def growth(populations, rates):
    hares, lynxes = populations
    return populations * np.array([rates[0] - rates[1] * lynxes, rates[3] * hares - rates[2]])


def solve(slope, y, years, tolerance=1e-6):
    """The solution in each year, by the Bogacki-Shampine method with steps that adapt."""
    path, t, step = np.empty((years, len(y))), 0.0, 0.1
    for year in range(years):
        while t < year:
            h = min(step, year - t)
            k1 = slope(y)
            k2 = slope(y + h / 2 * k1)
            k3 = slope(y + 3 * h / 4 * k2)
            proposal = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
            gap = h * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * slope(proposal)) / 72
            error = float(np.max(np.abs(gap / y))) / tolerance
            if error <= 1:
                t, y = t + h, proposal
            step = h * min(5.0, 0.9 / max(error, 1e-9) ** (1 / 3))
        path[year] = y
    return path


def misfit(logarithms):
    """The mean squared error of the logarithms of the counts. The parameters stay positive."""
    parameters = np.exp(logarithms)
    path = solve(lambda y: growth(y, parameters[:4]), parameters[4:], len(PELTS))
    return np.mean(np.log(path / PELTS) ** 2)


def fit(steps=600):
    logarithms = gk.Variable(np.log(GUESS))
    optimizer = gk.optimizers.Adam(gk.optimizers.schedules.CosineDecay(0.03, steps))

    @gk.function
    def improve():
        loss, gradient = gk.value_and_grad(misfit)(logarithms.numpy())
        optimizer.apply([gradient], [logarithms])
        return loss

    for _ in (progress := trange(steps, unit="step")):
        progress.set_postfix(misfit=improve(), refresh=False)
    return np.exp(logarithms.numpy())


if __name__ == "__main__":
    for name, guess, fitted in zip(NAMES, GUESS, fit(), strict=True):
        print(f"{name:>12}: {guess:7.3f} -> {fitted:7.3f}")

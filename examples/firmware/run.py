"""A Kalman filter, written in NumPy, as Cortex-M4 firmware under QEMU.

    python examples/firmware/run.py [FOLDER]

It needs arm-none-eabi-gcc and qemu-system-arm. The build is kept if FOLDER is given.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import graphkiln as gk

HERE = Path(__file__).resolve().parent
COMPILER, EMULATOR = "arm-none-eabi-gcc", "qemu-system-arm"

SECONDS_PER_READING, NOISE = 0.05, 0.3
MOTION = np.array([[1, SECONDS_PER_READING], [0, 1]], np.float32)
DRIFT = np.diag([1e-5, 2e-2]).astype(np.float32)


class Tracker(gk.Module):
    """Estimates a position and a velocity from noisy readings of the position."""

    def __init__(self):
        super().__init__()
        self.estimate = gk.Variable(np.zeros(2, np.float32))
        self.covariance = gk.Variable(10 * np.eye(2, dtype=np.float32))

    def update(self, reading):
        x = MOTION @ self.estimate.numpy()
        p = MOTION @ self.covariance.numpy() @ MOTION.T + DRIFT
        surprise, variance = reading - x[0], p[0, 0] + NOISE**2
        if surprise**2 < 25 * variance:  # Anything further out is a glitch of the sensor.
            gain = p[:, 0] / variance
            x = x + gain * surprise
            p = p - np.outer(gain, p[0])
        self.estimate.assign(x)
        self.covariance.assign(p)
        return x


def simulate():
    """True positions, and what a sensor makes of them."""
    truth = 3 * np.sin(0.6 * SECONDS_PER_READING * np.arange(200))
    readings = truth + np.random.default_rng(0).normal(0, NOISE, truth.shape)
    readings[[60, 140]] = 25
    return truth, readings.astype(np.float32)


def build(folder, readings):
    update = gk.function(Tracker().update).get_concrete_function(gk.TensorSpec([], gk.float32))
    gk.export(update, folder / "tracker.o", target="cortex-m4", name="tracker")
    (folder / "readings.inc").write_text("".join(f"{float(x).hex()}f,\n" for x in readings))
    options = "-mthumb -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16 -Os -Wall -I."
    options += " -ffreestanding -nostdlib -Wl,--gc-sections -o firmware.elf"
    sources = ["-T", HERE / "link.ld", HERE / "startup.c", HERE / "main.c", "tracker.o", "-lgcc"]
    subprocess.run([COMPILER, *options.split(), *sources], cwd=folder, check=True)


def emulate(folder):
    """The firmware writes each estimate to the serial port, in micrometres."""
    options = "-M mps2-an386 -display none -monitor none -nic none -serial stdio -no-reboot"
    command = [EMULATOR, *options.split(), "-kernel", folder / "firmware.elf"]
    lines = subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True, timeout=60)
    return np.loadtxt(lines.splitlines()) / 1e6


def main(folder):
    truth, readings = simulate()
    build(folder, readings)
    estimates = emulate(folder)
    tracker = Tracker()
    in_python = np.array([tracker.update(reading) for reading in readings])
    np.testing.assert_allclose(estimates, in_python, atol=1e-4)

    print("step    truth  reading  firmware   Python")
    for step in range(0, len(readings), 20):
        row = truth[step], readings[step], estimates[step, 0], in_python[step, 0]
        print(f"{step:4}", *(f"{x:8.3f}" for x in row))
    errors = [np.sqrt(np.mean((x - truth) ** 2)) for x in (readings, estimates[:, 0])]
    print("RMS error: {:.3f} m in the readings, {:.3f} m in the estimates".format(*errors))
    print(f"The firmware is within {np.abs(estimates - in_python).max():.1e} of Python.")
    sys.stdout.flush()
    subprocess.run(["arm-none-eabi-size", "tracker.o", "firmware.elf"], cwd=folder, check=True)


if __name__ == "__main__":
    if missing := [program for program in (COMPILER, EMULATOR) if shutil.which(program) is None]:
        sys.exit(f"This needs {' and '.join(missing)} (Debian: gcc-arm-none-eabi qemu-system-arm).")
    with tempfile.TemporaryDirectory() as scratch:
        chosen = Path(sys.argv[1] if len(sys.argv) > 1 else scratch).resolve()
        chosen.mkdir(parents=True, exist_ok=True)
        main(chosen)

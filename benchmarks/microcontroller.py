"""The MLPerf Tiny models on an emulated Cortex-M4, beside TensorFlow Lite Micro with CMSIS-NN.

    python benchmarks/microcontroller.py FOLDER [--target T]

FOLDER holds the four reference models of MLCommons' MLPerf Tiny. Each is exported, linked and run
under QEMU, which counts instructions and not cycles. Outputs are checked against `tflite-micro`.
"""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import graphkiln as gk

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import boards
from support.lite_models import oracle, typical_input

INPUTS = 3
MOST_STACK_BYTES = 2048


class Cost(NamedTuple):
    instructions: int
    ram: int
    flash: int


# TensorFlow Lite Micro 90b983c with CMSIS-NN 4ab83cc and int8 kernels alone, built by GCC 12.2 and
# run on the same board. RAM is its arena, and flash includes the model's file.
BASELINE = {
    "kws_ref_model": Cost(7_844_708, 22_820, 109_112),
    "vww_96_int8": Cost(24_720_164, 100_708, 388_464),
    "pretrainedResnet_quant": Cost(29_876_183, 54_996, 150_260),
    "ad01_int8": Cost(582_260, 2_580, 304_928),
}


def measure(path, target):
    """The cost of the dearest of a few inputs, and the bytes of stack."""
    contents, rng = path.read_bytes(), np.random.default_rng(0)
    inputs = [typical_input(contents, rng) for _ in range(INPUTS)]
    expected = [oracle(contents, [x])[0] for x in inputs]
    with tempfile.TemporaryDirectory() as folder:
        code = Path(folder, "model.o")
        needs = gk.export(gk.lite.load(path), code, target=target, name="model").needs
        workspace = needs.functions["model"].workspace_bytes
        arguments = [np.zeros_like(expected[0]), boards.Workspace(workspace)]
        calls = [boards.Call("model", [x, *arguments]) for x in inputs]
        results = boards.run(target, [code], calls, count=True)
    for result, output in zip(results, expected, strict=True):
        if result.status or not np.array_equal(result.arrays[1], output):
            sys.exit(f"{path.name}: the output differs from TensorFlow Lite Micro's")
    ram = workspace + inputs[0].nbytes + expected[0].nbytes + needs.context_bytes
    cost = Cost(max(x.instructions for x in results), ram, needs.flash_bytes)
    return cost, max(x.stack_bytes for x in results)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "folder", type=Path, nargs="?", default=os.environ.get("GRAPHKILN_MLPERF_TINY")
    )
    parser.add_argument("--target", default="cortex-m4", help="the baseline stays the Cortex-M4's")
    parser.add_argument("--only", choices=BASELINE, action="append", help="measure this model")
    options = parser.parse_args()
    if options.folder is None:
        parser.error("name the folder of the models, here or in GRAPHKILN_MLPERF_TINY")
    print("| Model | Instructions | Baseline | Ratio | RAM | Baseline | Stack | Flash | Baseline |")
    print("|---|" + "--:|" * 8)
    ratios, misses = [], []
    for name in options.only or BASELINE:
        ours, stack = measure(options.folder / f"{name}.tflite", options.target)
        theirs = BASELINE[name]
        ratios.append(theirs.instructions / ours.instructions)
        print(
            f"| {name} | {ours.instructions:,} | {theirs.instructions:,} | {ratios[-1]:.2f}x "
            f"| {ours.ram:,} | {theirs.ram:,} | {stack:,} | {ours.flash:,} | {theirs.flash:,} |",
            flush=True,
        )
        reached = {
            "instructions": ours.instructions <= 1.1 * theirs.instructions,
            "RAM": ours.ram <= theirs.ram,
            "stack": stack <= MOST_STACK_BYTES,
            "flash": ours.flash < theirs.flash,
        }
        misses += [f"{name} ({what})" for what, is_reached in reached.items() if not is_reached]
    mean = statistics.geometric_mean(ratios)
    print(f"\nGeometric mean: {mean:.2f}x. Every output equals TensorFlow Lite Micro's.")
    misses += ["the geometric mean"] * (mean <= 1)
    if misses and options.target == "cortex-m4":
        sys.exit(f"Behind the baseline: {', '.join(misses)}")


if __name__ == "__main__":
    main()

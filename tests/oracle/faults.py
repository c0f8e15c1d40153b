"""Faults to plant in the passes, which show whether the fuzzer can find one."""

import functools
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from oracle.judge import Judge, ways_for
from oracle.programs import numbered

CHECKOUT = Path(__file__).parents[2]


class Fault(NamedTuple):
    file: str
    right: str
    wrong: str

    def planted(self):
        source = (CHECKOUT / self.file).read_text()
        assert source.count(self.right) == 1, f"{self.file} must have `{self.right}` once"
        return source.replace(self.right, self.wrong)


FAULTS = {
    "adding-zero-is-dropped": Fault(
        "lowering/optimize/simplify.py", "zero_sign = -1 if", "zero_sign = 1 if"
    ),
    "slices-are-shared-whatever-their-steps": Fault(
        "lowering/optimize/rewriter.py",
        "return (op.kind, op.operands, attrs_key(op.attrs))",
        'return (op.kind, op.operands, attrs_key({**op.attrs, "steps": ()}))',
    ),
    "checks-in-loops-and-branches-are-pruned": Fault(
        "lowering/optimize/prune.py",
        "if op.kind.effect:",
        "if op.kind.effect and not (parent and op.kind is control.check):",
    ),
    "carried-arrays-are-not-moved-at-once": Fault(
        "lowering/kernels/ownership.py", "if k > position]", "if k > position + 1]"
    ),
    "shifted-maps-are-joined": Fault(
        "lowering/kernels/siblings.py", "    return is_apart\n", "    return gap > 0\n"
    ),
    "a-buffer-dies-within-a-loop": Fault(
        "lowering/loops/memory.py", "if op.kind is not control.if_:", "if not op.regions:"
    ),
    "masked-lanes-count-in-a-reduction": Fault(
        "lowering/loops/nests.py",
        "fresh = first_lanes(stop - first,",
        "fresh = first_lanes(stop - first + 1,",
    ),
    "a-split-reduction-loses-its-last-part": Fault(
        "lowering/loops/tasks.py",
        '    count = ceildiv(op.attrs["extent"], chunk)',
        '    count = maximum(floordiv(op.attrs["extent"], chunk), 1)',
    ),
    "phases-without-taps-are-not-zeroed": Fault(
        "lowering/kernels/phases.py", "== list(geometry.strides):", "<= list(geometry.strides):"
    ),
    "a-gradient-is-transposed-forwards": Fault(
        "ir/graph/views.py", "[*map(order.index, sorted(order))]", "[*order]"
    ),
}


_program = functools.cache(numbered)


def first_to_find(fault, numbers, objects, ways=()):
    """Says which program fails with `fault`, and only with it. None if there is no such program."""
    with tempfile.TemporaryDirectory() as name:
        package = Path(name, "graphkiln")
        # The links in the package are followed, so the copy shares no file with the checkout.
        shutil.copytree(CHECKOUT / "src/graphkiln", package, ignore=shutil.ignore_patterns("*.pyc"))
        (package / fault.file).write_text(fault.planted())
        with Judge(name, objects=objects) as faulty, Judge(objects=objects) as sound:
            for count, number in enumerate(numbers, 1):
                verdict = faulty.verdict(source := _program(number), ways or ways_for(number))
                for way, message in verdict.having("failed").items():
                    if not sound.failure(source, way):
                        return f"found by program {count}, in {way}: {message.splitlines()[0]}"
    return None

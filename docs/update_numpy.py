"""Rewrites the last section of numpy.md from the registry: `python docs/update_numpy.py`."""

import textwrap
from collections import defaultdict
from pathlib import Path

from graphkiln.frontend.numpy_ops.registry import covered

PAGE = Path(__file__).with_name("numpy.md")
HEADING = "## Everything that is covered\n"
INTRODUCTION = "`python docs/update_numpy.py` generates this section, with the newest NumPy.\n"
UFUNC_METHODS = ("outer", "reduce", "accumulate", "reduceat", "at")


def _section_of(name: str) -> tuple[str, str]:
    """The title of the list that `name` is in, and how it is spelled there."""
    owner, _, last = name.rpartition(".")
    if name.startswith("."):
        return "Methods and attributes of arrays and numbers", last
    if last in UFUNC_METHODS and owner not in ("np", "np.linalg"):
        return f"`ufunc.{last}`", owner.removeprefix("np.")
    return (f"`{owner}`" if owner else "Python's builtins"), last


def updated(page: str) -> str:
    sections = defaultdict(list)
    for title, name in map(_section_of, covered()):
        sections[title].append(f"`{name}`")
    lists = [
        f"### {title}\n\n{textwrap.fill(' '.join(names), 100)}\n"
        for title, names in sorted(
            sections.items(), key=lambda item: (item[0][:3] != "`np", item[0].strip("`"))
        )
    ]
    return "\n".join([page[: page.index(HEADING)] + HEADING, INTRODUCTION, *lists])


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text()))

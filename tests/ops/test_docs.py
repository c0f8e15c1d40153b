import re
import runpy
from pathlib import Path

import numpy as np

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "update_numpy.py"))


def names_in(text):
    sections = text.partition(SCRIPT["HEADING"])[2].split("### ")[1:]
    return {(x.splitlines()[0], name) for x in sections for name in re.findall("`(.+?)`", x)}


def test_the_page_lists_what_is_covered():
    page = SCRIPT["PAGE"].read_text()
    listed, covered = names_in(page), names_in(SCRIPT["updated"](page))
    # The page is made with the newest NumPy, which has dropped this alias.
    assert covered - listed - {("`np`", "trapz")} == set(), "run `python docs/update_numpy.py`"
    # An older NumPy lacks some of the functions.
    assert not {name for title, name in listed - covered if title != "`np`" or hasattr(np, name)}

"""The firmware and the web page, each started by its one command."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support.boards import on_board
from support.browser import needs_chromium, open_page

EXAMPLES = Path(__file__).parents[2] / "examples"
pytestmark = pytest.mark.slow


@on_board("cortex-m4")
def test_the_firmware_tracks_as_python_does():
    command = [sys.executable, EXAMPLES / "firmware" / "run.py"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    readings, estimates = map(float, re.search(r"error: (\S+) m .*, (\S+) m", text).groups())
    assert estimates < 0.2 < 2 < readings
    assert float(re.search(r"within (\S+) of Python", text)[1]) < 1e-4


def arc(x, y, across, down, start, stop):
    """Clockwise from `start` to `stop`, in degrees from three o'clock."""
    angles = np.radians(np.linspace(start, stop, 10))
    return list(zip(x + across * np.cos(angles), y + down * np.sin(angles), strict=True))


# Strokes in a square of side 100, with y downwards.
DIGITS = [
    [arc(50, 50, 26, 40, 270, -95)],
    [[(52, 10), (50, 50), (49, 90)]],
    [[*arc(49, 31, 23, 21, 190, 400), (25, 89), (78, 88)]],
    [[*arc(47, 29, 24, 19, 205, 450), *arc(47, 69, 28, 21, 270, 515)]],
    [[(48, 10), (22, 63), (82, 62)], [(65, 32), (60, 92)]],
    [[(33, 12), (29, 47), *arc(47, 66, 27, 24, 240, 510)], [(33, 12), (74, 11)]],
    [[(62, 9), (42, 25), (30, 50), *arc(51, 71, 23, 19, 180, -170)]],
    [[(23, 13), (77, 12), (58, 50), (43, 90)]],
    [[*arc(50, 29, 21, 19, 90, 450), *arc(50, 69, 25, 21, 270, -90)]],
    [[*arc(49, 30, 23, 20, 0, -360), (72, 60), (64, 82), (50, 90), (32, 88)]],
]


def draw(page, strokes, scale=1.0, slant=0.0, shift=0.0):
    page.click("#clear")
    box = page.locator("#pad").bounding_box()
    for stroke in strokes:
        points = (np.array(stroke) - 50) @ [[1, 0], [-slant, 1]] * scale + 50 + shift
        for number, (x, y) in enumerate(points * box["width"] / 100):
            page.mouse.move(box["x"] + x, box["y"] + y)
            if not number:
                page.mouse.down()
        page.mouse.up()
    return page.inner_text("#answer")


@on_board("wasm32")
@needs_chromium
def test_the_page_recognises_digits_drawn_with_the_mouse():
    pytest.importorskip("sklearn")
    command = [sys.executable, EXAMPLES / "web" / "run.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(line.split()[1] for line in server.stdout if line.startswith("Open"))
            with open_page(address) as page:
                page.get_by_text("Draw one from").wait_for()
                assert [draw(page, strokes) for strokes in DIGITS] == list("0123456789")
                small = [draw(page, strokes, 0.5, 0.1, 18) for strokes in DIGITS]
                assert small == list("0123456789")
                assert draw(page, []) == "?"
        finally:
            server.terminate()

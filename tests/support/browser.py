"""A page in headless Chromium, driven by Playwright."""

import shutil
from contextlib import contextmanager

import pytest

from support.tools import needs

needs_chromium = needs("chromium")
_QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


@contextmanager
def open_page(address, width=900, height=640):
    """The page at `address`, which must not report an error while it is open."""
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET)
        page, errors = browser.new_page(viewport={"width": width, "height": height}), []
        page.on("pageerror", errors.append)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.goto(address)
        yield page
        browser.close()
    assert errors == []

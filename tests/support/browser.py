"""What the tests of the dashboard do in a browser."""

import os
import sys
from pathlib import Path

import pytest

MARKUP = """<img id=x src=x onerror=alert(1)>"'</pre></title><b id=x>"""
AXE = Path(sys.prefix, "axe.min.js")
# The elements whose text is cut, hidden, or beyond the edge of the screen.
OUT_OF_SIGHT = """(selector) => [...document.querySelectorAll(selector)].filter((one) => {
    const box = one.getBoundingClientRect();
    return !box.width || box.right > innerWidth || one.scrollWidth > one.clientWidth + 1;
}).map((one) => one.textContent)"""


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def accessibility_faults(page):
    """Returns the rules of axe-core that the page breaks, in the light theme or the dark, each with an example."""
    if not AXE.exists() and not os.environ.get("CI"):
        pytest.skip("needs axe-core, which `make test-slow` fetches")
    page.evaluate(AXE.read_text())
    faults = {}
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        for violation in page.evaluate("axe.run({preload: false})")["violations"]:
            example = violation["nodes"][0]
            faults[violation["id"]] = f"{scheme}: {example['html'][:200]}: {example['failureSummary']}"
    return faults

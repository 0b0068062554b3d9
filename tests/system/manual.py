"""The manual's steps for installing each service, read from its pages so that the tests follow what readers follow."""

import re

from tests.support.workspace import PROJECT

CONTROLLER_PAGE = "docs/guides/serving.md"
NODE_PAGE = "docs/guides/cluster.md"


def in_first_release(page):
    return page.replace("guides/", "")


def steps(text, about="systemctl enable"):
    """The lines of the page's first `sh` block that has this command."""
    blocks = re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return next(block for block in blocks if about in block).splitlines()


def pip_steps():
    """The steps that the host takes as it builds the image."""
    pages = [(PROJECT / page).read_text() for page in (CONTROLLER_PAGE, NODE_PAGE)]
    return [step for page in pages for step in steps(page) if "pip install" in step]


def guest_steps(text, about="systemctl enable"):
    """The steps that are left for the guest."""
    return [step for step in steps(text, about) if "pip install" not in step]

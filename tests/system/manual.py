"""The manual's steps for installing each service, read from its pages so that the tests follow what readers follow."""

import re

from tests.support.workspace import PROJECT

CONTROLLER_PAGE = "docs/guides/serving.md"
NODE_PAGE = "docs/guides/cluster.md"


def steps(text):
    """The lines of the page's first `sh` block that enables a service."""
    blocks = re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return next(block for block in blocks if "systemctl enable" in block).splitlines()


def pip_steps():
    """The steps that the host takes as it builds the image."""
    pages = [(PROJECT / page).read_text() for page in (CONTROLLER_PAGE, NODE_PAGE)]
    return [step for page in pages for step in steps(page) if "pip install" in step]


def guest_steps(text):
    """The steps that are left for the guest."""
    return [step for step in steps(text) if "pip install" not in step]

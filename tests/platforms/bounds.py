"""The lowest versions that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

PROJECT = Path(__file__).parents[2]
_DECLARED = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]


def lowest_python():
    return _DECLARED["requires-python"].removeprefix(">=") + ".0"


def lowest_libraries():
    """Returns the lower bound of each library that the product needs on Linux. Raises TypeError if one has none."""
    requirements = [*_DECLARED["dependencies"], *_DECLARED["optional-dependencies"]["cluster"]]
    requirements = [requirement for requirement in requirements if "sys_platform == 'win32'" not in requirement]
    matches = [re.match(r"([\w-]+)>=([0-9.]+)", requirement) for requirement in requirements]
    return {match[1]: match[2] for match in matches}

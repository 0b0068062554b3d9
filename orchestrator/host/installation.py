"""Works out the version of the code that this process runs, from the package's files."""

import os
import time
import zlib
from functools import cache
from pathlib import Path

from orchestrator.model import versions

_PACKAGE = Path(__file__).parents[1]
_LOADED_AT = time.time()


@cache
def version() -> str:
    """Returns the version with its build. A lasting process must call it early, before an upgrade replaces its files.

    The first call reads every module, so `run` and its runner do without it.
    """
    checksum = 0
    for name in _modules():
        with open(os.path.join(_PACKAGE, name), "rb", buffering=0) as module:
            checksum = zlib.crc32(os.fsencode(name) + module.read(), checksum)
    return f"{versions.NUMBER}+{checksum:08x}"


@cache
def version_in_hindsight() -> str:
    """Returns the version of a process that did not ask early. Its build is `replaced` if its files have been."""
    try:
        if max(((_PACKAGE / name).stat().st_ctime for name in _modules()), default=_LOADED_AT) < _LOADED_AT:
            return version()
    except OSError:  # an upgrade is under way
        pass
    return f"{versions.NUMBER}+replaced"


def _modules() -> list[str]:
    """Returns the modules' paths within the package. `Path.rglob` would take longer than reading them does."""
    found = []
    for folder, _, names in os.walk(_PACKAGE):
        within = Path(folder).relative_to(_PACKAGE).parts
        found += ["/".join((*within, name)) for name in names if name.endswith(".py") and not name.startswith(".")]
    return sorted(found)

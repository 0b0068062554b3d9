"""The defaults that keep Open MPI within a task's share of a machine.

Each setting has two names: one for Open MPI 4 and one for Open MPI 5.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from orchestrator.host import files

# Every mpirun binds its ranks from the first core on, so two on one machine would share the same few cores.
NO_BINDING = {"OMPI_MCA_hwloc_base_binding_policy": "none", "PRTE_MCA_hwloc_default_binding_policy": "none"}
# A host that is named only once in a host file would get a rank for each core of its machine.
_ONE_SLOT_A_LINE = {"OMPI_MCA_orte_set_default_slots": "1", "PRTE_MCA_prte_set_default_slots": "1"}

_PLACEMENT = re.compile(r"bind[-_]to|(?:binding|mapping)_policy|-map-by|cpus[-_]per[-_](?:proc|rank)")
_SITE_FILES = ("/etc/openmpi/openmpi-mca-params.conf", "/etc/openmpi/prte-mca-params.conf")
_USER_FILES = (".openmpi/mca-params.conf", ".prte/mca-params.conf")
_LONGEST_FILE = 2**16


def mentions_placement(texts: Iterable[str]) -> bool:
    """Says whether any of these commands, variable names or settings chooses how ranks are mapped or bound."""
    return any(map(_PLACEMENT.search, texts))


@cache
def is_placement_configured(home: str) -> bool:
    """Whether the user's or the site's parameter file chooses a placement, which our variables would override."""
    lines: list[str] = []
    for path in (*_SITE_FILES, *(os.path.join(home, name) for name in _USER_FILES)):
        with suppress(OSError):
            _, data = files.read_piece(path, 0, _LONGEST_FILE)
            lines += data.decode(errors="replace").splitlines()
    return mentions_placement(line.partition("#")[0] for line in lines)


def host_file_defaults(hosts: Iterable[tuple[str, int]]) -> dict[str, str]:
    """Returns the variables that make Open MPI count a host file's lines, given the cores on each host."""
    cores: Counter[str] = Counter()
    for host, number in hosts:
        cores[host] += number
    # They also limit an mpirun that has no host file, which is how a task on one machine often calls it.
    return _ONE_SLOT_A_LINE if len(cores) > 1 and 1 in cores.values() else {}

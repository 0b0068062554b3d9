"""What a node can enforce, and what it does enforce."""

from collections.abc import Iterable
from enum import StrEnum
from itertools import groupby

from msgspec import Struct

# The numbers by which the kernel knows some CPUs, socket by socket. Each socket's best CPUs come first.
CpusBySocket = list[list[int]]


class Enforced(StrEnum):
    """The values of the Cluster's `enforce`."""

    MEMORY = "memory"
    CORES = "cores"


class LimitSupport(Struct, frozen=True):
    """The methods by which a runner can enforce limits, and its CPUs, as it reports them in its hello."""

    memory_method: str
    cores_method: str
    cpus: CpusBySocket  # all that it may use
    why_no_cgroups: str = ""  # empty if it uses them, or has yet to look for them


class Enforcement(Struct, frozen=True, omit_defaults=True):
    """How a node enforces one resource. All fields are empty if the Cluster does not ask it to."""

    method: str = ""
    obstacle: str = ""  # why there is no method
    why_no_cgroups: str = ""


class NodeLimits(Struct, frozen=True, omit_defaults=True):
    """The limits that are in force on a node."""

    memory: Enforcement = Enforcement()
    cores: Enforcement = Enforcement()
    cpus: CpusBySocket = []  # one for each of the node's cores, if those are enforced


def all_cpus(cpus: CpusBySocket) -> list[int]:
    return [cpu for socket in cpus for cpu in socket]


def cpu_list_text(cpus: Iterable[int]) -> str:
    """Writes CPUs as `taskset -c` takes them, such as 0-3,8."""
    runs = groupby(enumerate(sorted(cpus)), lambda entry: entry[1] - entry[0])
    spans = ([cpu for _, cpu in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)

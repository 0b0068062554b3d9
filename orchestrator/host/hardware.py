"""What this machine has to offer."""

import os
import socket
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil
from msgspec.structs import replace

from orchestrator.host import cgroups, gpus, installation, users, zones
from orchestrator.model.spec.limits import CpusBySocket
from orchestrator.model.spec.resources import Hardware, Machine


def host_name() -> str:
    return socket.gethostname()


def machine(cores: int | None = None, is_node: bool = True, has_network: bool = False) -> Machine:
    found = _measure(cores)
    return Machine(
        name=found.host,
        cores=found.cores,
        sockets=found.sockets,
        memory=found.memory,
        gpus=found.gpus,
        is_node=is_node,
        user=users.own_name(),
        timezone=zones.local_zone(),
        has_network=has_network,
    )


def of_node(cores: int | None) -> Hardware:
    """Returns what an agent tells the controller of its machine, and of itself."""
    return replace(_measure(cores), agent_version=installation.version())


def _measure(cores: int | None) -> Hardware:
    """Measures what this process and its children may use of the machine. A given number of cores is taken as it is."""
    usable = os.sched_getaffinity(0)
    cores = cores or _within(len(usable), cgroups.cpu_limit())
    memory = _within(psutil.virtual_memory().total, cgroups.memory_limit())
    return Hardware(host_name(), cores, len(usable_cpus()), memory, gpus.usable_gpus())


def usable_cpus() -> CpusBySocket:
    return by_socket(os.sched_getaffinity(0), Path("/sys/devices/system/cpu"))


def by_socket(cpus: Iterable[int], descriptions: Path) -> CpusBySocket:
    """Groups CPUs by socket. Each socket lists one thread of every physical core before any core's second thread."""
    sockets: dict[str, list[tuple[int, int]]] = {}
    threads_seen: Counter[str] = Counter()
    for cpu in sorted(cpus):
        socket_id = ""
        core = str(cpu)
        with suppress(OSError):
            socket_id = (descriptions / f"cpu{cpu}/topology/physical_package_id").read_text()
            core = (descriptions / f"cpu{cpu}/topology/thread_siblings_list").read_text()
        sockets.setdefault(socket_id, []).append((threads_seen[core], cpu))
        threads_seen[core] += 1
    return [[cpu for _, cpu in sorted(ranked)] for ranked in sockets.values()]


def _within(amount: int, limit: int | None) -> int:
    return min(amount, limit or amount)


if sys.platform == "win32":
    from orchestrator.host.windows.hardware import (  # noqa: F401
        of_node,
        usable_cpus,
    )

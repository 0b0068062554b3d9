"""What this machine has to offer."""

import os
import socket
from contextlib import suppress
from pathlib import Path

import psutil

from orchestrator.host import cgroups, gpus, users, zones
from orchestrator.model.spec.resources import Hardware, Machine


def host_name() -> str:
    return socket.gethostname()


def machine(cores: int | None = None, is_node: bool = True, has_network: bool = False) -> Machine:
    found = of_node(cores)
    return Machine(
        name=found.host,
        cores=found.cores,
        sockets=found.sockets,
        memory=found.memory,
        gpus=found.gpus,
        is_node=is_node,
        user=users.user_name(os.geteuid()),
        timezone=zones.local_zone(),
        has_network=has_network,
    )


def of_node(cores: int | None) -> Hardware:
    """Measures what this process and its children may use of the machine. A given number of cores is taken as it is."""
    usable = os.sched_getaffinity(0)
    packages = set()
    for cpu in usable:
        with suppress(OSError):
            packages.add(Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/physical_package_id").read_text())
    cores = cores or _within(len(usable), cgroups.cpu_limit())
    memory = _within(psutil.virtual_memory().total, cgroups.memory_limit())
    return Hardware(host_name(), cores, len(packages) or 1, memory, gpus.usable_gpus())


def _within(amount: int, limit: int | None) -> int:
    return min(amount, limit or amount)

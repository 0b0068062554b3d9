"""What a Windows machine has to offer."""

import ctypes
import os
import socket
from collections.abc import Iterator
from ctypes import wintypes

import psutil

from orchestrator.host import gpus, installation
from orchestrator.host.windows import users
from orchestrator.model.spec.limits import CpusBySocket
from orchestrator.model.spec.resources import Hardware
from orchestrator.model.spec.systems import System

_CORE = 0
_PACKAGE = 3
_MOST_RELATIONS = 1024


class _Relation(ctypes.Structure):
    """SYSTEM_LOGICAL_PROCESSOR_INFORMATION: some CPUs that share a core, a cache or a socket."""

    _fields_ = (("mask", ctypes.c_size_t), ("kind", ctypes.c_int), ("details", ctypes.c_uint64 * 2))


def of_node(cores: int | None) -> Hardware:
    """Returns what an agent tells the controller of its machine, and of itself."""
    return Hardware(
        host=socket.gethostname(),
        cores=cores or os.cpu_count() or 1,
        sockets=len(usable_cpus()),
        memory=psutil.virtual_memory().total,
        gpus=gpus.usable_gpus(),
        agent_version=installation.version(),
        os=System.WINDOWS,
        account=users.own_account(),
    )


def usable_cpus() -> CpusBySocket:
    """Groups the CPUs of our processor group, of which there are at most 64, by socket. Second threads come last."""
    usable = psutil.Process().cpu_affinity()
    relations = list(_relations(usable))
    first_threads = {cpus[0] for kind, cpus in relations if kind == _CORE}
    sockets = [cpus for kind, cpus in relations if kind == _PACKAGE] or [usable]
    return [sorted(cpus, key=lambda cpu: cpu not in first_threads) for cpus in sockets]


def _relations(usable: list[int]) -> Iterator[tuple[int, list[int]]]:
    found = (_Relation * _MOST_RELATIONS)()
    size = wintypes.DWORD(ctypes.sizeof(found))
    if ctypes.windll.kernel32.GetLogicalProcessorInformation(found, ctypes.byref(size)):
        for relation in found[: size.value // ctypes.sizeof(_Relation)]:
            if cpus := [cpu for cpu in usable if relation.mask >> cpu & 1]:
                yield relation.kind, cpus

"""Chooses the memory limit and the CPUs of each attempt that starts."""

from collections.abc import Iterable

from msgspec.structs import replace

from orchestrator.model.protocol.messages import Configure, Grant
from orchestrator.model.spec.limits import CpusBySocket, all_cpus
from orchestrator.model.spec.specs import NODE_TASKS, TaskKind
from orchestrator.node.decisions.allocations import Held
from orchestrator.node.executor import Launch, Limits

_PROCESSES_PER_CORE = 4096


class LimitPolicy:
    """The limits that the controller last told the node to enforce. They apply to the attempts that start next."""

    def __init__(self) -> None:
        self._limits_memory = False
        self._cpus: CpusBySocket = []
        self._host = ""

    def configure(self, order: Configure, host: str) -> None:
        self._limits_memory = order.limits_memory
        self._cpus = order.cpus
        self._host = host

    @property
    def is_enforcing(self) -> bool:
        return self._limits_memory or bool(self._cpus)

    def cpus_for(self, held: Held, others: Iterable[Held]) -> list[int]:
        """Chooses the CPUs that an attempt, or a whole series, keeps until it leaves its slot.

        No two jobs share a CPU. Within a job, a Service instance shares its CPUs with sub-tasks, as it does its cores.
        """
        if not self._cpus or held.kind in (TaskKind.PREP, TaskKind.RELEASE):
            return []
        taken: set[int] = set()
        shareable: set[int] = set()
        for other in others:
            if other.cpus:
                is_partner = other.allocation is held.allocation and _is_service(other) != _is_service(held)
                (shareable if is_partner else taken).update(other.cpus)
        every = set(all_cpus(self._cpus))
        chosen: list[int] = []
        # The last choice is needed only while attempts that started before the node was made smaller still run.
        for allowed in (shareable - taken, every - shareable - taken, taken):
            candidates = [[cpu for cpu in socket if cpu in allowed] for socket in self._cpus]
            chosen += _on_fewest_sockets(candidates, held.grant.size.cores - len(chosen))
        return chosen

    def applied_to(self, launch: Launch, grant: Grant, cpus: list[int]) -> Launch:
        """Returns the launch with its limits. This is the only place where a grant's size becomes a limit."""
        if not self.is_enforcing:
            return launch
        # A launcher such as mpiexec starts the ranks of the machine's other nodes inside this attempt's process tree.
        parts_here = 1 + sum(host == self._host for _, host, _ in grant.elsewhere)
        stated = grant.size.memory if grant.stated_memory is None else grant.stated_memory
        memory = stated * parts_here if self._limits_memory and launch.kind not in NODE_TASKS else 0
        pinned = (cpus or all_cpus(self._cpus)) if parts_here == 1 else []
        processes = _PROCESSES_PER_CORE * max(grant.size.cores, 1) * parts_here
        return replace(launch, limits=Limits(memory, frozenset(pinned), processes))


def _is_service(held: Held) -> bool:
    return held.kind is TaskKind.SERVICE


def _on_fewest_sockets(free: CpusBySocket, number: int) -> list[int]:
    """Takes up to that many CPUs. The fullest socket that has room is used, so that others stay whole."""
    sockets = sorted(free, key=len)
    chosen: list[int] = []
    while sockets and (missing := number - len(chosen)):
        socket = next((socket for socket in sockets if len(socket) >= missing), sockets[-1])
        sockets.remove(socket)
        chosen += socket[:missing]
    return chosen

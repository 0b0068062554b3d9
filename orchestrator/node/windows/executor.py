"""Implements the executor interface with a pool of Windows slots."""

from orchestrator.host import children, hardware
from orchestrator.host.identity import Identity
from orchestrator.host.windows.jobs import Job
from orchestrator.model.protocol.messages import Define, Stop, Welcome
from orchestrator.model.spec.limits import LimitSupport
from orchestrator.node.slots.executor import SlotExecutor
from orchestrator.node.slots.pool import Pool, SlotHandle
from orchestrator.node.slots.slot import SlotKind
from orchestrator.node.windows.launching import WindowsLauncher
from orchestrator.node.windows.slot import WindowsSlot

_METHOD = "jobObject"


class WindowsExecutor(SlotExecutor):
    def define(self, welcome: Welcome, definition: Define) -> WindowsLauncher:
        return WindowsLauncher(welcome, definition)

    def set_enforcing(self, is_on: bool) -> None:
        """Does nothing, since every attempt has a Job Object anyway."""

    def limit_support(self) -> LimitSupport:
        return LimitSupport(_METHOD, _METHOD, hardware.usable_cpus())

    def container_runtimes(self) -> list[str]:
        return []

    def stop(self, slot: SlotHandle, order: Stop, process: Identity | None, stop_signal: str) -> None:
        slot.send(order)  # it keeps its usual priority on a workstation, so it can act at once


class WindowsPool(Pool):
    _slot_class = WindowsSlot
    # By slot: the job that holds it and its attempts' jobs. Our handle keeps that within reach after the slot's death.
    _jobs: dict[SlotHandle, Job] = {}  # noqa: RUF012  # a process has one pool

    def _fork(self, kind: SlotKind) -> SlotHandle:
        slot = super()._fork(kind)
        self._jobs[slot] = Job.of(slot.identity)
        return slot

    def _kill_strays(self) -> bool:
        occupied = [job for slot in self._dead if not (job := self._jobs[slot]).is_empty()]
        for job in occupied:
            job.kill()
        return bool(occupied)

    def _retire(self, slot: SlotHandle) -> None:
        if not slot.attempt_ids:  # its journal cannot be deleted while it has that open
            slot.kill()
            children.reap(slot.identity.pid, wait=True)
        super()._retire(slot)

    def _clear_up_after(self, slot: SlotHandle) -> None:
        super()._clear_up_after(slot)
        self._jobs.pop(slot, None)

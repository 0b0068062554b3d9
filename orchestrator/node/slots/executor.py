"""Implements the executor interface with a pool of slots."""

from orchestrator.host import hardware
from orchestrator.host.identity import Identity
from orchestrator.model.protocol.messages import Define, Recall, Stop, Welcome
from orchestrator.model.spec.limits import LimitSupport
from orchestrator.node.executor import Executor, Launch
from orchestrator.node.home import Home
from orchestrator.node.slots.containers.preparing import installed_runtimes
from orchestrator.node.slots.delegation import NoSubtree
from orchestrator.node.slots.launching import Launcher
from orchestrator.node.slots.messages import Series
from orchestrator.node.slots.pool import Pool, SlotHandle
from orchestrator.node.slots.recovery import SlotRecovery
from orchestrator.node.slots.slot_cgroups import SlotCgroups
from orchestrator.node.slots.yielding import Yielding


class SlotExecutor(SlotRecovery, Executor[SlotHandle, Launcher]):
    def __init__(self, home: Home, pool: Pool) -> None:
        super().__init__(home.folder)
        self._pool = pool
        self._yielding = Yielding()
        self._why_no_cgroups = ""

    def define(self, welcome: Welcome, definition: Define) -> Launcher:
        return Launcher(welcome, definition)

    def set_enforcing(self, is_on: bool) -> None:
        if is_on and not self._pool.cgroups:
            try:
                self._pool.cgroups = SlotCgroups(self._folder)
            except NoSubtree as why:
                self._why_no_cgroups = str(why)
        self._pool.uses_cgroups = is_on and self._pool.cgroups is not None

    def limit_support(self) -> LimitSupport:
        cpus = hardware.usable_cpus()
        if cgroups := self._pool.cgroups:
            return LimitSupport("cgroup", "cgroup" if cgroups.has_cpuset else "affinity", cpus)
        return LimitSupport("watch", "affinity", cpus, self._why_no_cgroups)

    def container_runtimes(self) -> list[str]:
        return installed_runtimes()

    def set_low_priority(self, is_low: bool) -> None:
        self._pool.is_lowered = is_low

    def reserve(self, launcher: Launcher, attempt_ids: list[int]) -> SlotHandle:
        program = launcher.definition.program
        return self._pool.take(attempt_ids, launcher.account, program.scratch, program.container is not None)

    def unreserve(self, slot: SlotHandle) -> None:
        self._pool.put_back(slot)

    def start(self, slot: SlotHandle, launches: list[Launch]) -> None:
        slot.send(Series(launches))

    def recall(self, slot: SlotHandle, attempt_id: int) -> None:
        slot.send(Recall(attempt_id))

    def stop(self, slot: SlotHandle, order: Stop, process: Identity | None, stop_signal: str) -> None:
        self._yielding.stop(slot, order, process, stop_signal)

    def stop_leftovers(self, slot: SlotHandle, order: Stop) -> None:
        slot.send(order)

    def kill(self, slot: SlotHandle) -> None:
        slot.kill()

    def clean_up(self, now: float) -> float | None:
        return self._pool.reap_slots(now)

    def advance_stops(self, now: float) -> float | None:
        return self._yielding.advance(now)

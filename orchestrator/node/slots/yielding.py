"""Stops tasks promptly on a busy workstation, where they and their slots get almost no CPU.

The runner keeps its usual priority, so it sends the signals. It also lifts the slot and its task to that priority for
a moment, since a process needs the CPU to act on a signal and to free its memory.
"""

import math
import time
from dataclasses import dataclass

from orchestrator.host import containers, priority, processes
from orchestrator.host.identity import Identity
from orchestrator.model.protocol.messages import Stop
from orchestrator.node.slots.messages import Signalled
from orchestrator.node.slots.pool import SlotHandle

# A task that uses its grace period to go on computing must not compete with the user for all of it.
_LIFTED_FOR = 1.5


@dataclass(eq=False)
class _Stopping:
    attempt_id: int
    process: Identity | None  # the command's, once its slot has named it
    stop_signal: str
    kill_at: float = math.inf
    lower_at: float = math.inf
    grace_period: float | None = None  # of an order that has yet to be carried out
    is_signalled: bool = False


class Yielding:
    def __init__(self) -> None:
        self._stopping: dict[SlotHandle, _Stopping] = {}
        self._sessions_to_set: dict[SlotHandle, bool] = {}  # whether each is to be lowered

    def stop(self, slot: SlotHandle, order: Stop, process: Identity | None, stop_signal: str) -> None:
        """Has a slot stop an attempt. Only one that is known to be running is signalled from here."""
        if not (slot.kind.is_lowered and process):
            slot.send(order)
        if not slot.kind.is_lowered:
            return
        stopping = self._stopping.setdefault(slot, _Stopping(order.id, process, stop_signal))
        if order.id == stopping.attempt_id or process:
            stopping.attempt_id = order.id
            stopping.process = process
            stopping.grace_period = order.grace_period
            stopping.kill_at = min(stopping.kill_at, time.monotonic() + order.grace_period)
        slot.is_spent = True  # its priority is no longer what its kind says

    def advance(self, now: float) -> float | None:
        """Sends the signals and sets the priorities that are due. Returns when it next needs calling."""
        if not self._stopping:
            return None
        self._stopping = {slot: one for slot, one in self._stopping.items() if slot.attempt_ids}
        due = [slot for slot, one in self._stopping.items() if _next_time(one) <= now]
        children = processes.children_by_parent() if due else {}
        for slot in due:
            self._act(slot, self._stopping[slot], processes.trees([slot.identity.pid], children=children), now)
        for slot, is_low in list(self._sessions_to_set.items()):
            if slot not in self._stopping or priority.set_session(slot.identity.pid, is_low):
                del self._sessions_to_set[slot]
        wake_times = [_next_time(one) for one in self._stopping.values()]
        if self._sessions_to_set:
            wake_times.append(now + priority.AUTOGROUP_INTERVAL / 2)
        return min(wake_times, default=None)

    def _act(self, slot: SlotHandle, stopping: _Stopping, tree: list[int], now: float) -> None:
        is_ordered = stopping.grace_period is not None
        is_overdue = stopping.kill_at <= now
        of_task = [pid for pid in tree if pid != slot.identity.pid]
        if stopping.process and stopping.grace_period is not None:
            # A command that has already exited keeps its own outcome, which only its slot can know.
            if not stopping.is_signalled and processes.is_alive(stopping.process):
                stopping.is_signalled = True
                slot.send(Signalled(stopping.attempt_id, stopping.grace_period))
                name = "SIGKILL" if is_overdue else stopping.stop_signal
                if slot.kind.has_containers:
                    containers.signal_contents(of_task, name)
                else:
                    processes.signal_tree(of_task, stopping.process.pid, name)
            else:
                slot.send(Stop(stopping.attempt_id, stopping.grace_period))
        if is_overdue and stopping.is_signalled:
            processes.send_signal(of_task)
        is_low = not (is_ordered or is_overdue)
        priority.set_processes(tree, is_low)
        self._sessions_to_set[slot] = is_low
        stopping.grace_period = None
        stopping.kill_at = math.inf if is_overdue else stopping.kill_at
        stopping.lower_at = math.inf if is_low or (is_overdue and stopping.is_signalled) else now + _LIFTED_FOR


def _next_time(stopping: _Stopping) -> float:
    return 0.0 if stopping.grace_period is not None else min(stopping.kill_at, stopping.lower_at)

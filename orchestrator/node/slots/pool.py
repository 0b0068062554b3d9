"""The runner's side of its slots: forking them, reusing them, and clearing up after one that dies."""

import os
import selectors
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from orchestrator.host import cgroup_tree, children, processes
from orchestrator.host.identity import Identity
from orchestrator.host.users import Account
from orchestrator.model.protocol.frames import FrameReader, encode_frames
from orchestrator.model.protocol.messages import Ended, FilesChecked, LogPiece
from orchestrator.node.executor import AttemptReport, Cleared, HandedBack, Postponed
from orchestrator.node.fault_log import FaultLog
from orchestrator.node.home import Home
from orchestrator.node.slots import item_file, journal
from orchestrator.node.slots.idle import IdleSlots
from orchestrator.node.slots.messages import Crashed, SlotOrder, SlotReport
from orchestrator.node.slots.scratch_cleaners import ScratchCleaners
from orchestrator.node.slots.slot import Slot, SlotKind, SlotPaths, serve
from orchestrator.node.slots.slot_cgroups import SlotCgroups

_KILL_INTERVAL = 0.02
_REAP_INTERVAL = 0.2
_TAKES_ORDERS_WITHIN = 5.0
_LAST_REPORTS = Ended, Postponed, Cleared, LogPiece, FilesChecked


@dataclass(eq=False)
class SlotHandle:
    identity: Identity
    connection: socket.socket
    kind: SlotKind
    paths: SlotPaths
    frames: FrameReader[SlotReport] = field(default_factory=lambda: FrameReader(SlotReport))
    attempt_ids: deque[int] = field(default_factory=deque)  # the one under way, and those that follow it
    is_spent: bool = False  # it is not to be used again
    fault: str = ""  # the unexpected exception that ended it

    def kill(self) -> None:
        self.is_spent = True
        if processes.is_alive(self.identity):
            processes.send_signal([self.identity.pid])

    def send(self, message: SlotOrder) -> None:
        try:
            self.connection.sendall(encode_frames([message]))
        except TimeoutError:  # its user has suspended it, and the node must not wait
            processes.send_signal([self.identity.pid])
        except OSError:
            pass  # its death is noticed by reading


class Pool:
    """The runner's slots.

    `on_report` gets their reports, and None for an attempt whose slot died, once none of its processes is left.
    `other_children` lists the runner's children that are not slots, which must not be taken for a dead slot's.
    """

    _slot_class = Slot

    def __init__(
        self,
        selector: selectors.BaseSelector,
        on_report: Callable[[int, AttemptReport | LogPiece | FilesChecked], None],
        other_children: Callable[[], list[int]],
        home: Home,
        fault_log: FaultLog,
    ) -> None:
        self.is_lowered = False  # whether the slots that are taken from now on have the lowest priority
        self.cgroups: SlotCgroups | None = None
        self.uses_cgroups = False  # whether the slots that are taken from now on have one
        self._other_children = other_children
        self._home = home
        self._fault_log = fault_log
        self._selector = selector
        self._on_report = on_report
        self._slots: set[SlotHandle] = set()
        self._idle: IdleSlots[SlotHandle] = IdleSlots()
        self._dead: list[SlotHandle] = []  # those that died at work
        self._leaving: list[SlotHandle] = []  # idle ones that we have dismissed, and have yet to reap
        self._cleaners = ScratchCleaners(home.folder)
        self._cleaners.start_all()

    def take(
        self, attempt_ids: list[int], account: Account | None, has_scratch: bool = False, has_containers: bool = False
    ) -> SlotHandle:
        state_dir = str(self._home.state_dir)
        kind = SlotKind(account, self.is_lowered, state_dir, has_scratch, has_containers, self.uses_cgroups)
        slot = self._idle.take(lambda idle: idle.kind == kind and not idle.is_spent)
        if slot is None:
            slot = self._fork(kind)
        elif kind.account:
            processes.resume(slot.identity.pid)
        slot.attempt_ids = deque(attempt_ids)
        return slot

    def put_back(self, slot: SlotHandle) -> None:
        slot.attempt_ids.clear()
        self._idle.add(slot, time.monotonic())

    def spend_all(self) -> None:
        """Has every slot replaced once it is idle."""
        for slot in self._slots:
            slot.is_spent = True

    def reap_slots(self, now: float) -> float | None:
        """Dismisses idle slots and clears up after dead ones. Returns when it next needs calling."""
        for slot in self._idle.expired(now):
            self._retire(slot)
        if self._leaving:
            self._leaving = [slot for slot in self._leaving if not children.reap(slot.identity.pid, wait=False)]
        if self._cleaners.running:
            self._cleaners.reap()
        if self._dead:
            if self._kill_strays():
                return now + _KILL_INTERVAL
            while self._dead:
                slot = self._dead.pop()
                # The next runner looks for these only if the slot has an attempt with no result.
                item_file.remove_left_by(slot.identity, self._home.state_dir)
                while slot.attempt_ids:
                    self._on_report(slot.attempt_ids.popleft(), None)
                self._clear_up_after(slot)
        if self._leaving or self._cleaners.running:
            return now + _REAP_INTERVAL
        return self._idle.next_expiry

    def close(self) -> None:
        for slot in list(self._slots):
            self._retire(slot)
        while self._leaving:
            children.reap(self._leaving.pop().identity.pid, wait=True)
        if self.cgroups:
            self.cgroups.remove_all()

    def _kill_strays(self) -> bool:
        """Kills what dead slots have left running. Returns whether there was anything."""
        # A dead slot's processes have become ours, and are all that we have besides the living slots.
        processes.reap_children()
        ours = {*self._other_children(), *(slot.identity.pid for slot in (*self._slots, *self._leaving))}
        strays = processes.descendants(os.getpid(), spare=ours | self._cleaners.running.keys())
        if strays:
            for cgroup in filter(None, (slot.paths.cgroup for slot in self._dead)):
                cgroup_tree.kill(cgroup)
            processes.send_signal(strays)
        return bool(strays)

    def _fork(self, kind: SlotKind) -> SlotHandle:
        record = self._cleaners.new_record(kind.account) if kind.has_scratch or kind.has_containers else None
        paths = SlotPaths(self._home.folder, record, self.cgroups.make() if self.cgroups and kind.has_cgroup else None)
        pid, ours = children.fork_connected(partial(serve, kind=kind, paths=paths, slot_class=self._slot_class))
        if kind.account:
            ours.settimeout(_TAKES_ORDERS_WITHIN)
        slot = SlotHandle(processes.identify(pid) or Identity(pid, 0), ours, kind, paths)
        self._slots.add(slot)
        self._selector.register(ours, selectors.EVENT_READ, lambda _: self._read(slot))
        return slot

    def _read(self, slot: SlotHandle) -> None:
        if slot not in self._slots:
            return
        try:
            is_open = self._take_reports(slot)
        except Exception as error:  # we no longer know what it is doing, but its journal will say
            slot.fault = self._fault_log.log("reading a slot's reports", error)
            is_open = False
            slot.kill()
        if not is_open:
            self._retire(slot)

    def _take_reports(self, slot: SlotHandle) -> bool:
        """Passes on what a slot has sent. Returns whether the slot is still there."""
        data = b""
        with suppress(ConnectionError, TimeoutError):
            data = slot.connection.recv(65536)
        for report in slot.frames.feed(data):
            if isinstance(report, Crashed):
                self._fault_log.log_trace("working as a slot", report.cause, report.trace)
                slot.fault = report.cause
                slot.kill()  # what it started becomes ours to kill
                return False
            if isinstance(report, HandedBack):
                for _ in range(report.count):
                    self._on_report(slot.attempt_ids.pop(), report)
                continue
            attempt_id = slot.attempt_ids.popleft() if isinstance(report, _LAST_REPORTS) else slot.attempt_ids[0]
            if not slot.attempt_ids:
                self.put_back(slot)
            self._on_report(attempt_id, report)
        return bool(data)

    def _retire(self, slot: SlotHandle) -> None:
        self._slots.remove(slot)
        self._idle.discard(slot)
        self._selector.unregister(slot.connection)
        slot.connection.close()
        if slot.attempt_ids:
            self._dead.append(slot)
            children.reap(slot.identity.pid, wait=True)
            return
        if slot.kind.account:  # its user could have suspended it
            slot.kill()
        # On a busy workstation it may take seconds to exit, and the runner must not wait for that.
        self._leaving.append(slot)
        self._clear_up_after(slot)

    def _clear_up_after(self, slot: SlotHandle) -> None:
        if slot.paths.scratch_record:
            self._cleaners.start(slot.paths.scratch_record)
        if slot.paths.cgroup:
            cgroup_tree.remove(slot.paths.cgroup)
        with suppress(OSError):
            journal.path_of(self._home.folder, slot.identity).unlink()

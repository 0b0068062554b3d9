"""The runner's loop: starts what it is granted as room allows, keeps its own timers, and reports what happened."""

import os
import selectors
import socket
import time
from collections import deque
from dataclasses import dataclass, field

from msgspec.structs import replace

from orchestrator.model import messages
from orchestrator.model.errors import UserError
from orchestrator.model.messages import Ended, Ending, Grant, Returned, Started
from orchestrator.model.resources import NOTHING, Resources
from orchestrator.model.states import Reason
from orchestrator.node.launching import Launcher
from orchestrator.node.pool import Pool, SlotHandle
from orchestrator.node.recovery import lost
from orchestrator.node.slot import Postponed, Running, SlotReport
from orchestrator.node.spool import Accepted, Result, Spawned, Spool, Starting
from orchestrator.node.uplink import Uplink

_BATCH_INTERVAL = 0.025  # results wait this long for company, but only while there is more to start
_SYNC_AFTER = 1.0  # a result that no controller has taken by then is synced to our own disk
_RETRY_INTERVAL = 0.5
_FIRST_CALL_WITHIN = 10.0


@dataclass(eq=False, slots=True)
class _Stay:
    size: Resources = NOTHING
    used: Resources = NOTHING
    deadline: float | None = None
    launchers: dict[int, Launcher] = field(default_factory=dict)
    backlog: deque["_Held"] = field(default_factory=deque)


@dataclass(eq=False, slots=True)
class _Held:
    grant: Grant
    launcher: Launcher
    stay: _Stay
    slot: SlotHandle | None = None
    gpus: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    started: Started | None = None
    stopped: bool = False
    expired: bool = False


class Runner:
    def __init__(self, listener: socket.socket, spool: Spool) -> None:
        self.spool = spool
        self.selector = selectors.DefaultSelector()
        self.uplink = Uplink(self.selector, listener, spool, self._greet, self._obey)
        self.pool = Pool(self.selector, self._on_slot_report)
        self.welcome: messages.Welcome | None = None
        self.stays: dict[int, _Stay] = {}
        self.held: dict[int, _Held] = {}
        self.busy_gpus: set[str] = set()
        self.trouble = ""
        self.retry_at = self.flushed_at = 0.0

    def run(self) -> None:
        give_up_at = time.monotonic() + _FIRST_CALL_WITHIN
        while True:
            now = time.monotonic()
            wake_times = [self.pool.tend(now), self._expire(now), self._start(now), self._flush(now), self._sync(now)]
            if not self.uplink.is_connected and not self.held and not (self.spool.trouble and self.spool.results):
                if self.uplink.has_been_called or now >= give_up_at:
                    break
                wake_times.append(give_up_at)
            wake_at = min((at for at in wake_times if at is not None), default=now + 3600)
            for key, events in self.selector.select(min(wake_at - now, 3600)):
                key.data(events)
        self.pool.close()
        self.spool.rewrite()

    def _greet(self) -> messages.Hello:
        self.stays = {stay_id: stay for stay_id, stay in self.stays.items() if stay.backlog or stay.used != NOTHING}
        reports: list[messages.Report] = [held.started for held in self.held.values() if held.started]
        reports += [*self.spool.results.values(), messages.Trouble(self.trouble)]
        backlog = self.uplink.batch(reports)
        return messages.Hello(
            messages.PROTOCOL, os.getpid(), self.spool.name, self.spool.last_grant, list(self.held), backlog
        )

    def _obey(self, orders: list[messages.Order]) -> None:
        # Grants are written down before anything else can be said of them. One at or below the mark is a repeat.
        fresh = {order.id: None for order in orders if isinstance(order, Grant) and order.id > self.spool.last_grant}
        if fresh:
            self.spool.add(Accepted(list(fresh)))
        for order in orders:
            match order:
                case Grant() if order.id in fresh:
                    del fresh[order.id]
                    stay = self.stays[order.stay_id]
                    self.held[order.id] = _Held(order, stay.launchers[order.task_id], stay)
                    stay.backlog.append(self.held[order.id])
                case messages.Stay():
                    stay = self.stays.setdefault(order.id, _Stay())
                    stay.size = order.size
                    stay.deadline = None if order.time_left is None else time.monotonic() + order.time_left
                case messages.Define():
                    assert self.welcome
                    self.stays[order.stay_id].launchers[order.task_id] = Launcher(self.welcome, order)
                case messages.Recall() if (held := self.held.get(order.id)) and held.slot is None:
                    self._give_back(held)
                case messages.Stop() if held := self.held.get(order.id):
                    self._stop(held, order.grace_period)
                case messages.Leave():
                    self.stays.pop(order.stay_id, None)
                    self.uplink.report(messages.Left(order.stay_id))
                case messages.Welcome():
                    self.welcome = order

    def _stop(self, held: _Held, grace_period: float) -> None:
        held.stopped = True
        if held.slot is None:
            self._give_back(held)
        else:
            held.slot.send(messages.Stop(held.grant.id, grace_period))

    def _give_back(self, held: _Held) -> None:
        held.stay.backlog.remove(held)
        self._finish(Returned(held.grant.id, held.expired))

    def _expire(self, now: float) -> float | None:
        deadlines = [stay.deadline for stay in self.stays.values() if stay.deadline is not None]
        if deadlines and min(deadlines) <= now:
            for held in list(self.held.values()):
                if held.stay.deadline is not None and held.stay.deadline <= now and not held.stopped:
                    held.expired = True
                    self._stop(held, held.launcher.definition.grace_period)
        return min((deadline for deadline in deadlines if deadline > now), default=None)

    def _start(self, now: float) -> float | None:
        if now < self.retry_at:
            return self.retry_at
        if self.spool.trouble:
            self.spool.rewrite()
        trouble = self.spool.trouble
        for stay in self.stays.values():
            while not trouble and stay.backlog and stay.backlog[0].grant.size.times_in(stay.size - stay.used):
                trouble = self._launch(stay.backlog.popleft())
        # Trouble is over only when no slot can still answer that it is not.
        if trouble or (self.trouble and all(held.started or not held.slot for held in self.held.values())):
            self._set_trouble(trouble)
        return self.retry_at if trouble else None

    def _launch(self, held: _Held) -> str:
        """Returns what kept it from starting, if that may pass."""
        grant = held.grant
        gpus = [gpu for gpu in held.launcher.welcome.gpus if gpu not in self.busy_gpus][: grant.size.gpus]
        try:
            launch = held.launcher.prepare(grant, gpus, self.spool.marker(grant.id))
            slot = self.pool.take(grant.id)
        except UserError as error:
            now, message = time.time(), f"could not be rendered: {error.message}"
            self._finish(Ended(grant.id, Ending.FAILED, now, now, None, Reason.PLACEHOLDER_FAILED, message))
            return ""
        except OSError as error:
            held.stay.backlog.appendleft(held)
            return f"cannot start a task: {error}"
        if not self.spool.add(Starting(grant.id, time.time(), slot.identity, launch.grace_period)):
            self.pool.put_back(slot)
            self._postpone(held)
            return self.spool.trouble
        held.slot, held.gpus, held.files = slot, gpus, launch.files
        held.stay.used += grant.size
        self.busy_gpus.update(gpus)
        slot.send(launch)
        return ""

    def _postpone(self, held: _Held) -> None:
        self.spool.add(Accepted([held.grant.id]))
        held.stay.backlog.appendleft(held)
        if held.stopped:
            self._give_back(held)

    def _set_trouble(self, trouble: str) -> None:
        if trouble:
            self.retry_at = time.monotonic() + _RETRY_INTERVAL
        if trouble != self.trouble:
            self.trouble = trouble
            self.uplink.report(messages.Trouble(trouble))

    def _on_slot_report(self, attempt_id: int, report: SlotReport | None) -> None:
        held = self.held[attempt_id]
        if self.trouble and not isinstance(report, Postponed) and time.monotonic() >= self.retry_at:
            self._set_trouble(self.spool.trouble)
        if isinstance(report, Running):
            held.started = Started(attempt_id, report.at, held.files)
            self.uplink.report(held.started)
            if report.process:
                self.spool.add(Spawned(attempt_id, report.process))
            return
        held.slot = None
        held.stay.used -= held.grant.size
        self.busy_gpus.difference_update(held.gpus)
        if isinstance(report, Postponed):
            self._postpone(held)
            self._set_trouble(report.why)
        elif report is None:
            self._finish(lost(attempt_id, held.started.at if held.started else time.time(), "its slot process died"))
        else:
            is_expiry = held.expired and report.ending is Ending.STOPPED
            self._finish(replace(report, ending=Ending.EXPIRED) if is_expiry else report)

    def _finish(self, result: Result) -> None:
        del self.held[result.id]
        self.spool.add(result)
        self.uplink.report(result)

    def _flush(self, now: float) -> float | None:
        if not self.uplink.pending:
            return None
        due = self.flushed_at + _BATCH_INTERVAL
        stays = self.stays.values()
        if now < due and any(s.backlog for s in stays) and all(s.backlog or s.used == s.size for s in stays):
            return due
        self.flushed_at = now
        self.uplink.flush()
        return None

    def _sync(self, now: float) -> float | None:
        since = self.spool.unsynced_since
        if since is not None and self.uplink.is_connected and now < since + _SYNC_AFTER:
            return since + _SYNC_AFTER
        if since is not None:
            self.spool.sync()
        return None

"""Watches the controller's own health, and reports each fault once."""

import asyncio
import time
from collections.abc import Callable

from orchestrator.controller.loop import HealthError, Loop
from orchestrator.controller.notifying.service import Notifier

_INTERVAL = 1.0
_FORGET_AFTER = 600.0  # a fault that comes back sooner is the same fault
# These often pass by themselves, as when a runner is restarted or git is at work in the folder.
_GRACE_PERIODS = {"RunnerDown": 15.0, "NetworkDown": 15.0, "FolderNotApplied": 60.0}


class TroubleWatch:
    def __init__(self, loop: Loop, health_error: Callable[[], HealthError | None], notifier: Notifier) -> None:
        self._loop = loop
        self._health_error = health_error
        self._notifier = notifier
        self._since: dict[str, float] = {}  # by reason: when the present fault began
        self._last_seen: dict[str, float] = {}  # by reason, of the faults that have been reported

    async def run(self) -> None:
        while True:
            await self.look()
            await asyncio.sleep(_INTERVAL)

    async def look(self) -> None:
        now = time.monotonic()
        self._last_seen = {reason: at for reason, at in self._last_seen.items() if now < at + _FORGET_AFTER}
        fault = self._present_fault()
        self._since = {fault.reason: self._since.get(fault.reason, now)} if fault else {}
        if fault is None or now < self._since[fault.reason] + _GRACE_PERIODS.get(fault.reason, 0.0):
            return
        is_news = fault.reason not in self._last_seen
        self._last_seen[fault.reason] = now
        if is_news:
            await self._notifier.report_trouble(f"{fault.reason}: {fault.message}")

    def _present_fault(self) -> HealthError | None:
        core = self._loop.core
        if fault := self._health_error():
            return fault
        return HealthError("FolderNotApplied", core.folder_status) if core and core.folder_status else None

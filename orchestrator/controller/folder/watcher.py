"""Decides when to scan the folder, and hands what it finds to the core."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from orchestrator.controller.fault_log import log_fault, logging_faults
from orchestrator.controller.folder.read_cache import ReadCache
from orchestrator.controller.folder.scanner import UNCLOSED_AFTER, Scan, Scanner
from orchestrator.controller.loop import RETRY_INTERVAL, Loop, NotSaved, resolve, wait_for
from orchestrator.controller.threads import in_own_thread
from orchestrator.core.engine import Decisions
from orchestrator.core.engine.inputs import FolderBusy, FolderSeen
from orchestrator.host import file_systems
from orchestrator.model.errors import UserError
from orchestrator.model.faults import internal_error
from orchestrator.model.folder import FolderView, Step

T = TypeVar("T")

RESCAN_INTERVAL = 5.0
SILENT_AFTER = 5.0
_HINTS_STOP_WITHIN = 2.0
_MIN_GAP = 0.02
_MENTION_GIT_AFTER = 2.0
_SYNC_TIMEOUT = UNCLOSED_AFTER + 2


class _Waiter(Struct, eq=False):
    confirm: bool
    owner: str | None  # it waits only for this user's files
    give_up_at: float
    steps: asyncio.Future[list[Step]]
    first_scan_at: float | None = None  # it need not wait for what changes after that


class Watcher:
    def __init__(self, root: str, state_dir: Path, loop: Loop) -> None:
        self.root = root
        self._loop = loop
        self._scanner = Scanner(root, state_dir, loop.is_admin_blocking, read_cache=ReadCache(state_dir, root))
        self._due = 0.0
        self._wake = asyncio.Event()
        self._has_looked = asyncio.Event()
        self._waiters: list[_Waiter] = []
        self._delivered: FolderView | None = None
        self._is_wanted = False
        self._prune_at: float | None = None
        self._busy_since: float | None = None

    async def sync(self, confirm: bool, owner: str | None) -> list[Step]:
        """Makes a pass over the folder as it is now."""
        waiter = _Waiter(confirm, owner, time.monotonic() + _SYNC_TIMEOUT, asyncio.get_running_loop().create_future())
        self._waiters.append(waiter)
        self._scan_within(0)
        return await waiter.steps

    async def first_pass(self) -> None:
        """Waits until the folder has been applied once, or found to be out of reach for now."""
        await self._has_looked.wait()

    def start_over(self) -> None:
        self._delivered = None
        self._scan_within(RETRY_INTERVAL)

    def offer_again(self, decisions: Decisions) -> None:
        if decisions.wants_scan:
            self._is_wanted = True
            self._scan_within(0)

    async def run(self) -> None:
        from orchestrator.controller.folder.hints import Hints

        event_loop = asyncio.get_running_loop()
        hints = Hints(self._scanner, lambda seconds: event_loop.call_soon_threadsafe(self._scan_within, seconds))
        try:
            while True:
                while (left := self._due - time.monotonic()) > 0:
                    await wait_for(self._wake, left)
                self._due = time.monotonic() + RESCAN_INTERVAL
                waiters = list(self._waiters)  # only a scan that began after they asked will do
                scan = await self._scan(match_all_globs=any(waiter.first_scan_at is None for waiter in waiters))
                with logging_faults("changes are found by the rescan alone"):
                    await self._in_folder(partial(hints.arm, scan.view or self._delivered))
                await self._act_on(scan, [waiter for waiter in waiters if waiter in self._waiters])
                if scan.view or scan.busy:
                    self._has_looked.set()
                await asyncio.sleep(_MIN_GAP)
        finally:
            await asyncio.wait([in_own_thread(hints.stop)], timeout=_HINTS_STOP_WITHIN)

    async def _in_folder(self, call: Callable[[], T]) -> T:
        """Makes a call that uses the folder in a thread, and reports it if the folder's server does not answer."""
        outcome = in_own_thread(call)
        await asyncio.wait([outcome], timeout=SILENT_AFTER)
        while not outcome.done():
            # A large folder takes long too, so only the silence of a call that is always quick counts.
            probe = in_own_thread(partial(file_systems.wait_for_servers, self.root))
            await asyncio.wait([outcome], timeout=SILENT_AFTER)
            while not (probe.done() or outcome.done()):
                await self._report_silence()
                await asyncio.wait([outcome], timeout=RETRY_INTERVAL)
        return outcome.result()

    async def _report_silence(self) -> None:
        """Says that the folder does not answer, and lets go of all that waits for a pass."""
        message = f"the file system of {self.root} does not answer"
        notice = f"{message}; jobs stay as they are, and changes wait for it"
        self._delivered = None
        if self._loop.core and self._loop.core.folder_status != notice:
            with suppress(UserError):
                await self._loop.submit(FolderBusy(notice))
        self._has_looked.set()
        while self._waiters:
            resolve(self._waiters.pop().steps, UserError(message, "nothing was changed; try again when it is back"))

    async def _scan(self, match_all_globs: bool) -> Scan:
        """Scans the folder in a thread, and looks up the groups of the users that it names."""
        try:
            scan = await self._in_folder(partial(self._scanner.scan, match_all_globs=match_all_globs))
            if scan.view:
                await self._loop.memberships.prepare_for_folder(scan.view)
            return scan
        except Exception as error:
            log_fault(error, "changes to the folder wait")
            return Scan(None, RETRY_INTERVAL, f"looking at the folder raised an {internal_error(error).message}")

    def _scan_within(self, seconds: float) -> None:
        self._due = min(self._due, time.monotonic() + seconds)
        self._wake.set()

    async def _act_on(self, scan: Scan, waiters: list[_Waiter]) -> None:
        now = time.monotonic()
        self._busy_since = (self._busy_since or now) if scan.busy else None
        outcomes: dict[_Waiter, list[Step] | UserError] = {}
        ready = []
        for waiter in waiters:
            waiter.first_scan_at = waiter.first_scan_at or now
            unsettled = self._scanner.unsettled_at(waiter.first_scan_at, waiter.owner)
            if scan.view and not unsettled:
                if now >= waiter.give_up_at or not self._scanner.awaits_globs(waiter.first_scan_at, waiter.owner):
                    ready.append(waiter)
            elif now >= waiter.give_up_at and scan.busy:
                outcomes[waiter] = UserError(scan.busy, "finish or abort that first")
            elif now >= waiter.give_up_at:
                message = f"{next(iter(unsettled), 'the folder')} keeps changing"
                outcomes[waiter] = UserError(message, "if it is not a manifest, list it in .orchestratorignore")
        try:
            if self._busy_since and now - self._busy_since >= _MENTION_GIT_AFTER:
                self._delivered = None
                await self._loop.submit(FolderBusy(f"{scan.busy}; changes wait for it"))
            is_prune_due = self._prune_at is not None and now >= self._prune_at
            if scan.view and (scan.view is not self._delivered or ready or is_prune_due or self._is_wanted):
                confirm = any(waiter.confirm for waiter in ready)
                self._delivered = scan.view
                self._is_wanted = False
                steps = await self._loop.submit(FolderSeen(scan.view, confirm))
                self._prune_at = self._loop.core.next_prune() if self._loop.core else None
                outcomes |= dict.fromkeys(ready, steps)
        except UserError as error:
            outcomes = dict.fromkeys(waiters, error)
            if isinstance(error, NotSaved):
                self.start_over()
        if scan.again_in is not None:
            self._scan_within(scan.again_in)
        elif self._prune_at is not None and self._delivered:
            self._scan_within(self._prune_at - time.monotonic())
        for waiter, outcome in outcomes.items():
            self._waiters.remove(waiter)
            resolve(waiter.steps, outcome)

"""The controller's loop: feeds the core, saves what it decides, and only then acts on it or answers anyone."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from orchestrator.core.clock import Now
from orchestrator.core.core import Core, Decisions
from orchestrator.model.errors import UserError
from orchestrator.model.records import Event
from orchestrator.store.writer import Writer

T = TypeVar("T")
log = logging.getLogger("orchestrator")

RETRY_INTERVAL = 1.0


class NotSaved(UserError):
    """The input was dropped, with all that followed from it."""


def now() -> Now:
    return Now(time.time(), time.monotonic())


async def wait_for(event: asyncio.Event, seconds: float | None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    event.clear()


def resolve(future: asyncio.Future[T], outcome: T | UserError) -> None:
    if future.cancelled():
        return
    if isinstance(outcome, UserError):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)


class Loop:
    def __init__(self, store: Writer, load_core: Callable[[], Core]) -> None:
        self.store = store
        self.core: Core | None = (core := load_core())
        self.machine, self._cluster = core.world.machine, core.world.cluster
        self.trouble = ""
        self.on_saved: list[Callable[[Decisions], None]] = []
        self.on_reset: list[Callable[[], None]] = []  # the core was dropped: whoever fed it must start over
        self._load_core = load_core
        self._inbox: list[tuple[Callable[[Core, Now], Any], asyncio.Future[Any]]] = []
        self._wake = asyncio.Event()

    def is_admin(self, user: str) -> bool:
        """By the Cluster that was last saved. Any thread may ask."""
        return self._cluster.has_admin(user, self.machine)

    def submit(self, action: Callable[[Core, Now], T]) -> asyncio.Future[T]:
        """Its result comes once what it changed is on disk."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._inbox.append((action, future))
        self._wake.set()
        return future

    async def run(self) -> None:
        while True:
            self._step()
            await wait_for(self._wake, self.core.seconds_to_next_timer(now()) if self.core else RETRY_INTERVAL)

    def _step(self) -> None:
        batch, self._inbox = self._inbox, []
        try:
            core = self.core = self.core or self._load_core()
            outcomes = [_outcome(action, core) for action, _ in batch]
            decisions = core.decide(now())
            self.store.commit(decisions.changes)
        except Exception as error:
            self._reset(error)
            outcomes = [NotSaved(self.trouble, "nothing was changed; work resumes once it can be saved")] * len(batch)
        else:
            if self.trouble:
                log.info("the state can be saved again" if self.trouble.startswith("cannot") else "work resumes")
                self.trouble = ""
            self._cluster = core.world.cluster
            for carry_out in self.on_saved:
                carry_out(decisions)
            for event in decisions.changes.events:
                log.info("%s", _line(event))
        for (_, future), outcome in zip(batch, outcomes, strict=True):
            resolve(future, outcome)

    def _reset(self, error: Exception) -> None:
        is_disk = isinstance(error, sqlite3.OperationalError | OSError)
        trouble = f"cannot save the state: {error}" if is_disk else f"internal error: {error!r}"
        if trouble != self.trouble:
            log.error("%s; nothing starts until that passes", trouble, exc_info=not is_disk)
        self.core, self.trouble = None, trouble
        for reset in self.on_reset:
            reset()


def _outcome(action: Callable[[Core, Now], Any], core: Core) -> Any:
    try:
        return action(core, now())
    except UserError as error:
        return error


def _line(event: Event) -> str:
    subject = f"{event.kind.lower()} {event.name}" + (f" ({event.job_id})" if event.job_id else "")
    return f"{subject} {event.reason}: {event.message} [{event.cause}]"

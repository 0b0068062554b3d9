"""Keeps a queue of the notices that each channel is owed, and works through them."""

import asyncio
import itertools
import math
import sqlite3
import time
from collections.abc import Iterable
from contextlib import suppress

from msgspec import DecodeError

from orchestrator.controller.api.log_reads import LogReads
from orchestrator.controller.loop import RETRY_INTERVAL, Loop, log, wait_for
from orchestrator.core.engine import Decisions
from orchestrator.core.engine.inputs import NoticesSettled, TroubleSeen
from orchestrator.model.errors import NotFound, UserError, suggest
from orchestrator.model.protocol.commands import ChannelStatus, Reply, TestChannel
from orchestrator.model.records.notices import Notice, Occurrence, notices_for
from orchestrator.model.spec.notifications import (
    AppriseChannel,
    EmailChannel,
    Notifications,
    NotifyEvent,
    check_recipients,
)
from orchestrator.model.spec.specs import digest
from orchestrator.model.values import format_duration, pluralize
from orchestrator.notify.errors import NotSent, Rejected
from orchestrator.notify.queue import Batch, ChannelQueue

_SETTLE_AFTER = 0.05  # so that one commit deletes many notices
_WAIT_SILENTLY = 2.0  # at the exit
_LONGEST_ERROR = 500
_CONTROLLER = "Controller"


class Notifier:
    """Sends the notices that are owed, and tells the core how far each has got."""

    def __init__(self, loop: Loop, logs: LogReads) -> None:
        self._loop = loop
        self._logs = logs
        self._queues: dict[str, ChannelQueue] = {}
        self._workers: dict[str, asyncio.Task[None]] = {}
        self._wakes: dict[str, asyncio.Event] = {}
        self._delivered: list[Notice] = []  # the store has yet to hear of these three
        self._given_up: list[Notice] = []
        self._partly_delivered: list[Notice] = []
        self._settling: asyncio.Task[None] | None = None
        self._settings: Notifications | None = None  # as the queues last saw them
        self._numbers = itertools.count()
        self._has_started = False
        self._is_exiting = False

    def start(self) -> None:
        """Starts delivering, beginning with what earlier controllers left undelivered."""
        self._has_started = True
        with suppress(sqlite3.Error, DecodeError):  # the core meets the same fault, and reports it
            for notice in self._loop.store.notices():
                self._add(notice)

    def carry_out(self, decisions: Decisions) -> None:
        """Queues the notices that have just been saved, and tries failing channels again if the Cluster has changed."""
        if self._loop.cluster.notifications is not self._settings:
            self._settings = self._loop.cluster.notifications
            self._retry_now(self._queues)
        if self._has_started:  # `start` reads the earlier ones
            for notice in filter(None, decisions.changes.notices.values()):
                is_queued = notice.reached or notice.occurrence.kind == _CONTROLLER  # see `report_trouble`
                if not is_queued:
                    self._add(notice)

    async def report_trouble(self, message: str) -> None:
        """Tells of a fault of the controller's. The notices go out even if they cannot be saved."""
        occurrence = self._occurrence(NotifyEvent.CONTROLLER_TROUBLE, _CONTROLLER, self._loop.machine.name, message)
        settings = self._loop.cluster.notifications
        notices = notices_for(occurrence, [rule for rule in settings.rules if occurrence.event in rule.events])
        saving = self._loop.submit(TroubleSeen(message, notices))
        for notice in notices:
            self._add(notice)
        with suppress(UserError):
            await saving

    async def test(self, request: TestChannel, user: str) -> Reply:
        """Sends a test message at once. Raises UserError, with what went wrong."""
        from orchestrator.controller.notifying.sending import send

        settings = self._loop.cluster.notifications
        name = request.channel.lower()
        channel = settings.channels.get(name)
        if channel is None:
            remedy = suggest(name, settings.channels) if settings.channels else "declare one in the Cluster's channels"
            raise NotFound(f'the Cluster in force has no channel "{request.channel}"', remedy)
        to = request.to or list(dict.fromkeys(to for rule in settings.rules if rule.channel == name for to in rule.to))
        if isinstance(channel, EmailChannel) and not to:
            raise UserError(f'the e-mail channel "{name}" needs a recipient', "add --to ADDRESS")
        check_recipients(name, to, settings.channels)
        occurrence = self._occurrence(NotifyEvent.TEST, "Channel", name, f"{user} asked for this test message")
        try:
            await send(self._loop, self._logs, name, [occurrence], to)
        except NotSent as error:
            raise UserError(f'the channel "{name}" failed: {str(error)[:_LONGEST_ERROR]}') from None
        self._retry_now(self._queues.keys() & {name})
        return Reply(messages=[f'The channel "{name}" took a test message' + (f" for {', '.join(to)}." if to else ".")])

    def statuses(self, is_admin: bool) -> list[ChannelStatus]:
        """Says how each channel is doing. Other users are told only its name and kind."""
        kinds = {name: channel.kind for name, channel in self._loop.cluster.notifications.channels.items()}
        if not is_admin:
            return [ChannelStatus(name, kind) for name, kind in kinds.items()]
        removed = {name: "removed" for name, queue in self._queues.items() if queue and name not in kinds}
        found = []
        for name, kind in (kinds | removed).items():
            queue = self._queues.get(name) or ChannelQueue()
            found.append(ChannelStatus(name, kind, len(queue), queue.oldest_time, queue.failing_since, queue.error))
        return found

    async def finish(self, seconds: float) -> None:
        """Gives each channel a last, limited chance to send what it is owed, and then stops delivering."""
        self._is_exiting = True
        self._retry_now(self._queues)
        try:
            if self._workers:
                await asyncio.wait(self._workers.values(), timeout=_WAIT_SILENTLY)
            if self._workers:
                left = seconds - _WAIT_SILENTLY
                log.warning("waiting up to %s for %s to take notices", format_duration(left), ", ".join(self._workers))
                await asyncio.wait(self._workers.values(), timeout=left)
            if self._settling:
                await asyncio.wait([self._settling], timeout=RETRY_INTERVAL)
        finally:
            self._has_started = False
            for task in filter(None, [*self._workers.values(), self._settling]):
                task.cancel()
        for name, queue in self._queues.items():
            if queue:
                why = queue.error or "there was no time left"
                owed = pluralize(len(queue), "notice")
                log.warning("%s for the channel %s will be sent by the next controller: %s", owed, name, why)

    def _retry_now(self, names: Iterable[str]) -> None:
        for name in names:
            self._queues[name].retry_now()
            self._wakes[name].set()

    def _occurrence(self, event: NotifyEvent, kind: str, name: str, message: str) -> Occurrence:
        now = time.time()
        return Occurrence(f"msg_{digest([now, next(self._numbers), event, name])}", event, now, kind, name, message)

    def _add(self, notice: Notice) -> None:
        name = notice.channel
        self._queues.setdefault(name, ChannelQueue()).add(notice, time.monotonic())
        self._wakes.setdefault(name, asyncio.Event()).set()
        if name not in self._workers:
            self._workers[name] = asyncio.create_task(self._work(name))

    async def _work(self, name: str) -> None:
        """Sends a channel's notices until none is left or, at the exit, until only those that have failed are."""
        queue = self._queues[name]
        try:
            while queue:
                channel = self._loop.cluster.notifications.channels.get(name)
                queue.combines = isinstance(channel, EmailChannel | AppriseChannel)
                queue.is_hurried = self._is_exiting
                if batch := queue.take(time.monotonic()):
                    await self._try(name, queue, batch)
                elif self._is_exiting:
                    return
                else:
                    due = queue.next_due()
                    await wait_for(self._wakes[name], None if math.isinf(due) else due - time.monotonic())
        finally:
            del self._workers[name]

    async def _try(self, name: str, queue: ChannelQueue, batch: Batch) -> None:
        from orchestrator.controller.notifying.sending import send

        last_error = queue.error
        try:
            await send(self._loop, self._logs, name, [notice.occurrence for notice in batch.notices], list(batch.to))
        except Rejected as error:
            why = str(error)[:_LONGEST_ERROR]
            self._given_up += queue.note_rejected(batch, why, error.reached, time.monotonic(), time.time())
            if error.reached:
                self._partly_delivered += batch.notices
        except NotSent as error:
            self._given_up += queue.note_unreachable(str(error)[:_LONGEST_ERROR], time.monotonic(), time.time())
        else:
            queue.note_sent(batch, time.monotonic())
            self._delivered += batch.notices
        if queue.error != last_error:
            log.info("the channel %s %s", name, f"failed: {queue.error}" if queue.error else "is not failing now")
        if self._has_unsaved_progress and self._settling is None:
            self._settling = asyncio.create_task(self._settle())

    @property
    def _has_unsaved_progress(self) -> bool:
        return bool(self._delivered or self._given_up or self._partly_delivered)

    async def _settle(self) -> None:
        """Has the core delete the notices that need no further try, and save whom the others have reached."""
        try:
            while self._has_unsaved_progress:
                await asyncio.sleep(0 if self._is_exiting else _SETTLE_AFTER)
                settled = NoticesSettled(list(self._delivered), list(self._given_up), list(self._partly_delivered))
                try:
                    await self._loop.submit(settled)
                except UserError:  # the state cannot be saved at present
                    await asyncio.sleep(RETRY_INTERVAL)
                else:
                    del self._delivered[: len(settled.delivered)]
                    del self._given_up[: len(settled.given_up)]
                    del self._partly_delivered[: len(settled.partly_delivered)]
        finally:
            self._settling = None

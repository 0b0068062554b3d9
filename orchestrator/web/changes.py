"""The route that answers once the controller has saved something new, so that a client can wait without polling."""

import asyncio
import re
import secrets
from collections import Counter
from contextlib import suppress

import msgspec
from aiohttp import web

from orchestrator.core.engine import Decisions
from orchestrator.model.errors import BadRequest
from orchestrator.model.protocol.routes import MOST_WATCHED_JOBS, Position
from orchestrator.model.records.transfers import Changes
from orchestrator.web import params
from orchestrator.web.connections import most_connections

LONGEST_WAIT = 60_000  # milliseconds
USUAL_WAIT = 30_000
JOB_IDS = f"[0-9]{{1,18}}(,[0-9]{{1,18}}){{0,{MOST_WATCHED_JOBS - 1}}}"

_MOST_TOPICS = 100_000
_NO_CHANGES = Changes()

_Topic = tuple[int | None, bool]  # a job's id, or None for everything; and whether only events count


class ChangeFeed:
    """Counts the controller's commits, and remembers the latest that concerned each job."""

    def __init__(self) -> None:
        self._run = secrets.token_hex(8)  # a cursor from before a restart must not pass for a current one
        self._commits = 0
        self._latest: dict[_Topic, int] = {}
        self._forgotten_until = 0
        self._waiters: dict[_Topic, set[asyncio.Event]] = {}
        self._waiting: Counter[str] = Counter()  # by user
        self._most_waiting = most_connections() // 2

    def note(self, decisions: Decisions) -> None:
        """Wakes the requests that wait for what has just been saved."""
        if decisions.changes == _NO_CHANGES:
            return
        if len(self._latest) > _MOST_TOPICS:
            self._latest.clear()
            self._forgotten_until = self._commits
        self._commits += 1
        for topic in _topics_of(decisions.changes):
            self._latest[topic] = self._commits
            for waiter in self._waiters.get(topic, ()):
                waiter.set()

    async def answer(self, request: web.Request) -> web.Response:
        only_events = params.is_true(request, "eventsOnly")
        topics: set[_Topic] = {(job_id, only_events) for job_id in _job_ids(request)} or {(None, only_events)}
        seconds = params.number(request, "wait", USUAL_WAIT, most=LONGEST_WAIT) / 1000
        if self._is_current(request.query.get("after", ""), topics):
            await self._wait(params.user_of(request), topics, seconds)
        return web.json_response(msgspec.to_builtins(Position(f"{self._run}-{self._commits}")))

    def _is_current(self, cursor: str, topics: set[_Topic]) -> bool:
        latest = max(self._latest.get(topic, self._forgotten_until) for topic in topics)
        match = re.fullmatch(f"{self._run}-([0-9]{{1,18}})", cursor)
        return match is not None and int(match[1]) >= latest

    async def _wait(self, user: str, topics: set[_Topic], seconds: float) -> None:
        # Each waiter holds a descriptor. One who has more than are left gets an answer at once, and so polls.
        if self._waiting[user] >= self._most_waiting - self._waiting.total():
            return
        waiter = asyncio.Event()
        self._waiting[user] += 1
        for topic in topics:
            self._waiters.setdefault(topic, set()).add(waiter)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await waiter.wait()
        finally:
            self._waiting[user] -= 1
            for topic in topics:
                self._waiters[topic].remove(waiter)
                if not self._waiters[topic]:
                    del self._waiters[topic]


def _topics_of(changes: Changes) -> set[_Topic]:
    with_events = {event.job_id for event in changes.events}
    changed = {None, *with_events, *changes.jobs, *(task.job_id for task in changes.tasks)}
    topics: set[_Topic] = {(job_id, False) for job_id in changed}
    if with_events:
        topics |= {(job_id, True) for job_id in (None, *with_events)}
    return topics


def _job_ids(request: web.Request) -> list[int]:
    if "jobs" not in request.query:
        return []
    text = request.query["jobs"]
    if not re.fullmatch(JOB_IDS, text):
        raise BadRequest(f'jobs cannot be "{text[:40]}"', f"give up to {MOST_WATCHED_JOBS} ids, separated by commas")
    return [int(word) for word in text.split(",")]

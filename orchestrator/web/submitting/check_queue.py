"""Runs each user's checks one at a time and off the event loop, so that nobody can use up the controller's threads."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

from orchestrator.controller.threads import in_own_thread
from orchestrator.model.errors import UserError

T = TypeVar("T")


class CheckQueue:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def run(self, user: str, work: Callable[[], T]) -> T:
        """Returns the work's result, or raises UserError if it is late. Late work keeps its turn until it ends."""
        lock = self._locks[user]
        try:
            async with asyncio.timeout(self._seconds):
                await lock.acquire()
                outcome = in_own_thread(work)
                outcome.add_done_callback(lambda _: lock.release())
                return await asyncio.shield(outcome)
        except TimeoutError:
            message = f"the check did not end within {self._seconds:g} seconds, and nothing was submitted"
            raise UserError(message, "try again, or use orchestrator submit") from None

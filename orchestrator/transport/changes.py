"""Waits until a controller has saved something new."""

import math
import time
from collections.abc import Collection

import msgspec

from orchestrator.model.errors import NoController, NotFound
from orchestrator.model.protocol.routes import CHANGES_ROUTE, MOST_WATCHED_JOBS, Position
from orchestrator.transport.base import ANSWER_WITHIN, NotServed, Transport

_LONGEST_WAIT = 30.0  # proxies break off a request that takes much longer


class Changes:
    """Follows one controller. Read what you need, `wait`, and read again; no change in between is missed.

    Two waits end at least `interval` seconds apart, so that a busy job does not keep its watchers busy too.
    """

    def __init__(self, transport: Transport, interval: float = 0.05) -> None:
        self._transport = transport
        self._interval = interval
        self._cursor = ""
        self._ended_at = -math.inf
        self._is_served = True

    def wait(
        self,
        job_ids: Collection[int] = (),
        only_events: bool = False,
        until: float = math.inf,
        give_up_at: float = math.inf,
    ) -> None:
        """Returns when one of the jobs may have changed or, with no jobs, anything. Raises NoController.

        With `only_events`, a change counts only if it left an event, as the end of a job always does. It also
        returns at the monotonic time `until`, and now and then for no reason. With a controller that reports no
        changes, it returns after every interval. `give_up_at` ends the patience with a controller that is away.
        """
        time.sleep(max(min(self._ended_at + self._interval, until) - time.monotonic(), 0))
        try:
            if self._is_served:
                self._cursor = self._next_cursor(job_ids, only_events, until, give_up_at)
        except (NotServed, NotFound):  # the first release answers an unknown path with NotFound
            self._is_served = False
        except NoController:
            self._cursor = ""
            raise
        finally:
            self._ended_at = time.monotonic()

    def _next_cursor(self, job_ids: Collection[int], only_events: bool, until: float, give_up_at: float) -> str:
        seconds = max(min(until - time.monotonic(), _LONGEST_WAIT), 0)
        path = f"{CHANGES_ROUTE}?wait={math.ceil(1000 * seconds)}&eventsOnly={str(only_events).lower()}"
        if self._cursor:
            path += f"&after={self._cursor}"
        if 0 < len(job_ids) <= MOST_WATCHED_JOBS:
            path += f"&jobs={','.join(map(str, job_ids))}"
        answer = self._transport.get(path, seconds + ANSWER_WITHIN, give_up_at)
        return msgspec.json.decode(answer, type=Position).cursor

"""Decides which of one channel's notices to send next, and when.

A channel that people read combines notices. After each message, the same recipients get no other for a pause, which
doubles while notices keep coming. A channel that a program reads gets every notice by itself, at once.

A channel that is down is tried again after a growing delay, and keeps its order. A message that a working channel
rejects has a delay of its own, and is not combined with later notices, so that it holds up no other. A notice is given
up when it fails at a day old, unless it has only just been loaded.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from orchestrator.model.records.notices import Notice

GIVE_UP_AFTER = 86400.0
MOST_COMBINED = 1000

# A controller that starts after days may do so before its network, so it tries an old notice for a while.
_TRY_AT_LEAST = 600.0
_OLDEST_KEPT = 7 * GIVE_UP_AFTER  # or controllers that never last that while would keep a notice for ever
_GATHER_FOR = 0.5  # what happens within this time of a first notice goes into the same message
_FIRST_PAUSE = 2.0
_LONGEST_PAUSE = 300.0
_QUIET_AFTER = 60.0  # this long after a pause has ended with nothing to send, a burst is over
_FIRST_RETRY = 1.0
_LONGEST_RETRY = 600.0

_Recipients = tuple[str, ...]


@dataclass(slots=True)
class _BackOff:
    retry_at: float = -math.inf
    delay: float = 0.0

    def fail(self, now: float) -> None:
        self.delay = min(2 * self.delay or _FIRST_RETRY, _LONGEST_RETRY)
        self.retry_at = now + self.delay


@dataclass(eq=False, slots=True)
class _Entry:
    notice: Notice
    to: _Recipients  # those who have yet to get it
    added_at: float
    back_off: _BackOff = field(default_factory=_BackOff)

    def has_expired(self, now: float, wall: float) -> bool:
        limit = GIVE_UP_AFTER if now >= self.added_at + _TRY_AT_LEAST else _OLDEST_KEPT
        return wall - self.notice.occurrence.time >= limit


def _not_reached(notice: Notice) -> _Recipients:
    return tuple(recipient for recipient in notice.to if recipient not in notice.reached)


class _Pause(NamedTuple):
    length: float
    ends_at: float


class Batch(NamedTuple):
    """The notices for one message."""

    entries: list[_Entry]
    to: _Recipients

    @property
    def notices(self) -> list[Notice]:
        return [entry.notice for entry in self.entries]


class ChannelQueue:
    """Holds the notices that one channel is owed. Times named `now` are monotonic, and `wall` is the wall clock."""

    def __init__(self) -> None:
        self.combines = False
        self.is_hurried = False  # the controller is about to exit, so it waits for no more to combine
        self.error = ""  # of the last try that failed, while anything that has failed is waiting
        self.failing_since: float | None = None  # by the wall clock
        self._entries: dict[str, _Entry] = {}
        self._rejected: set[_Entry] = set()
        self._pauses: dict[_Recipients, _Pause] = {}
        self._outage = _BackOff()

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def oldest_time(self) -> float | None:
        return min((entry.notice.occurrence.time for entry in self._entries.values()), default=None)

    def add(self, notice: Notice, now: float) -> None:
        self._entries.setdefault(notice.key, _Entry(notice, _not_reached(notice), now))

    def retry_now(self) -> None:
        """Ends every delay that a failure has caused, since its cause may have been mended."""
        self._outage = _BackOff()
        for entry in self._rejected:
            entry.back_off = _BackOff()

    def next_due(self) -> float:
        return max(min(map(self._due, self._entries.values()), default=math.inf), self._outage.retry_at)

    def take(self, now: float) -> Batch | None:
        """Returns what is to be sent now, if anything is. It stays in the queue until it is sent or given up."""
        if now < self._outage.retry_at:
            return None
        first = next((entry for entry in self._entries.values() if self._due(entry) <= now), None)
        if first is None:
            return None
        if not self.combines:
            return Batch([first], first.to)
        is_retry = first in self._rejected
        alike = [one for one in self._entries.values() if one.to == first.to and (one in self._rejected) == is_retry]
        return Batch(alike[:MOST_COMBINED], first.to)

    def note_sent(self, batch: Batch, now: float) -> None:
        self._outage = _BackOff()
        self._remove(batch.entries)
        if not self._rejected:
            self._clear_error()
        if self.combines:
            self._pause_after(batch, now)

    def note_unreachable(self, why: str, now: float, wall: float) -> list[Notice]:
        """Records that the channel is down. Returns the notices that are given up."""
        self._outage.fail(now)
        return self._fail(why, list(self._entries.values()), now, wall)

    def note_rejected(self, batch: Batch, why: str, reached: list[str], now: float, wall: float) -> list[Notice]:
        """Records that a message was rejected, for all recipients but those `reached`. Returns what is given up."""
        self._outage = _BackOff()
        if reached and self.combines:
            self._pause_after(batch, now)
        for entry in batch.entries:
            entry.notice = replace(entry.notice, reached=entry.notice.reached + reached)
            entry.to = _not_reached(entry.notice)
            entry.back_off.fail(now)
            self._rejected.add(entry)
        return self._fail(why, batch.entries, now, wall)

    def _due(self, entry: _Entry) -> float:
        if self.is_hurried or not self.combines:
            return entry.back_off.retry_at
        pause = self._pauses.get(entry.to)
        return max(entry.back_off.retry_at, entry.added_at + _GATHER_FOR, pause.ends_at if pause else -math.inf)

    def _pause_after(self, batch: Batch, now: float) -> None:
        self._pauses = {to: pause for to, pause in self._pauses.items() if now < pause.ends_at + _QUIET_AFTER}
        last = self._pauses.get(batch.to)
        length = min(2 * last.length, _LONGEST_PAUSE) if last else _FIRST_PAUSE
        self._pauses[batch.to] = _Pause(length, now + length)

    def _fail(self, why: str, entries: list[_Entry], now: float, wall: float) -> list[Notice]:
        self.error = why
        self.failing_since = self.failing_since or wall
        expired = [entry for entry in entries if entry.has_expired(now, wall)]
        self._remove(expired)
        if not self._entries:
            self._clear_error()
            self._outage = _BackOff()
        return [entry.notice for entry in expired]

    def _remove(self, entries: list[_Entry]) -> None:
        for entry in entries:
            del self._entries[entry.notice.key]
            self._rejected.discard(entry)

    def _clear_error(self) -> None:
        self.error = ""
        self.failing_since = None

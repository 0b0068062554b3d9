"""Weekly windows of availability. The controller and a node's runner both work them out from here."""

import math
import re
from datetime import date, datetime, time, timedelta, tzinfo
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

from orchestrator.model.errors import UserError
from orchestrator.model.states import Reason
from orchestrator.model.values import parse_duration, zone_named

DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
DAY = 86400

_MOST_DAYS_OFFLINE = 366
_HORIZON_DAYS = 9  # more than a week, so that a span that reaches it never ends


class Window(Struct, frozen=True):
    """A weekly window. It belongs to the day it starts on, and ends the next day if `end` is not after `start`."""

    days: list[int]  # Monday is 0
    start: int  # seconds after midnight
    end: int


class UserActivity(Struct, frozen=True):
    input_idle_for: float | None
    cpu_below: float | None
    cpu_idle_for: float
    probe: str | None
    folder: str  # where the probe runs


class Availability(Struct, frozen=True):
    timezone: str | None
    windows: list[Window]
    drain: float
    user_activity: UserActivity | None
    controller_timezone: str | None = None  # applies if no manifest names one


class Phase(Enum):
    OPEN = auto()
    DRAINING = auto()
    CLOSED = auto()


class Moment(NamedTuple):
    phase: Phase
    changes_at: float | None
    closes_at: float | None


ALWAYS_OPEN = Moment(Phase.OPEN, None, None)


class Span(NamedTuple):
    start: float
    end: float


def parse_days(value: str | int) -> list[int]:
    """Returns the weekdays in `Mon`, `saturday`, `Sun-Fri`, or several of these with commas."""
    days = []
    for part in str(value).split(","):
        first = _parse_day(part.partition("-")[0])
        last = _parse_day(part.rpartition("-")[2])
        days += [(first + step) % 7 for step in range((last - first) % 7 + 1)]
    return days


def _parse_day(text: str) -> int:
    word = text.strip().lower()
    for number, name in enumerate(DAYS):
        if len(word) >= 3 and name.lower().startswith(word):
            return number
    raise UserError(f'"{text.strip()}" is not a day', "write Mon to Sun, or a range such as Mon-Fri")


def parse_time_of_day(value: str | int) -> int:
    match = re.fullmatch(r"([0-9]{1,2}):([0-5][0-9])(?::([0-5][0-9]))?", str(value).strip())
    if match:
        seconds = int(match[1]) * 3600 + int(match[2]) * 60 + int(match[3] or 0)
        if seconds <= DAY:
            return seconds
    raise UserError(f'"{value}" is not a time of day', "write HH:MM or HH:MM:SS on the 24-hour clock, like 18:00")


def parse_time_offline(value: str) -> float:
    """Returns the seconds for which `node offline --for` keeps a node from taking work."""
    seconds = parse_duration(value)
    if not 1 <= seconds <= _MOST_DAYS_OFFLINE * DAY:
        raise UserError(f"a node cannot be taken offline for {value}", f"use 1s to {_MOST_DAYS_OFFLINE}d")
    return seconds


def zone_of(availability: Availability) -> tzinfo | None:
    return zone_named(availability.timezone or availability.controller_timezone)


def open_spans(availability: Availability, around: float) -> list[Span]:
    """Returns the times when a window is open, merged, from two days before `around` until the horizon."""
    zone = zone_of(availability)
    today = datetime.fromtimestamp(around, zone).date()
    spans = sorted(
        _span_on(day, window, zone)
        for day in (today + timedelta(days=offset) for offset in range(-2, _HORIZON_DAYS + 2))
        for window in availability.windows
        if day.weekday() in window.days
    )
    merged: list[Span] = []
    for start, end in spans:
        if merged and start <= merged[-1].end:
            merged[-1] = Span(merged[-1].start, max(merged[-1].end, end))
        elif start < end:
            merged.append(Span(start, end))
    return merged


def _span_on(day: date, window: Window, zone: tzinfo | None) -> Span:
    end = window.end if window.end > window.start else window.end + DAY
    return Span(instant(day, window.start, zone), instant(day, end, zone))


def moment_at(availability: Availability, now: float) -> Moment:
    for start, end in open_spans(availability, now):
        if now < start:
            return Moment(Phase.CLOSED, start, None)
        if end > now + _HORIZON_DAYS * DAY:
            return ALWAYS_OPEN
        if now < end - availability.drain:
            return Moment(Phase.OPEN, end - availability.drain, end)
        if now < end:
            return Moment(Phase.DRAINING, end, end)
    return Moment(Phase.CLOSED, None, None)


def closing_for_good(moment: Moment, closes_at: float, now: float) -> Moment:
    """Returns the moment of a node that closes at a set time and never opens again, whatever its windows say."""
    if closes_at <= now:
        return Moment(Phase.CLOSED, None, None)
    changes_at = min(moment.changes_at or closes_at, closes_at)
    return Moment(moment.phase, changes_at, min(moment.closes_at or closes_at, closes_at))


def why_work_must_leave(moment: Moment, is_user_active: bool) -> Reason | None:
    """Returns why a node's window or its user evicts all work now, or None. A closed window comes first."""
    if moment.phase is Phase.CLOSED:
        return Reason.WINDOW_CLOSED
    return Reason.USER_ACTIVE if is_user_active else None


def longest_window(availability: Availability, around: float) -> float:
    """Returns the length of the longest window in which anything may start, or minus infinity if there is none."""
    lengths = [end - start for start, end in open_spans(availability, around)]
    longest = max((length for length in lengths if length > availability.drain), default=-math.inf)
    return math.inf if longest > _HORIZON_DAYS * DAY else longest


def instant(day: date, seconds: int, zone: tzinfo | None) -> float:
    """Returns the timestamp of a time of day.

    A wall time that repeats means its first instant, and one that is skipped means the next valid one.
    """
    wall = datetime.combine(day, time()) + timedelta(seconds=seconds)
    late = int(wall.replace(tzinfo=zone, fold=0).timestamp())
    early = int(wall.replace(tzinfo=zone, fold=1).timestamp())
    while late - early > 1:  # only inside a gap, where the two readings lie on either side of the change
        middle = (early + late) // 2
        if datetime.fromtimestamp(middle, zone).replace(tzinfo=None) >= wall:
            late = middle
        else:
            early = middle
    return late

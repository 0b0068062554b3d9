"""A job's deadline as its manifest writes it: a date and time, a time of day, or a duration."""

import re
from datetime import datetime, time, timedelta

from orchestrator.model.errors import UserError
from orchestrator.model.values import parse_duration, parse_time, to_timestamp, zone_named

Deadline = datetime | time | timedelta

_LONGEST = timedelta(days=3650)


def parse_deadline(value: str | int) -> Deadline:
    text = str(value).strip()
    if match := re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])", text):
        return time(int(match[1]), int(match[2]))
    if re.match(r"[0-9]{4}-", text):
        if len(text) <= len("2027-01-31"):
            raise UserError(f'"{text}" could mean the start of that day or its end', f"add a time: {text} 18:00")
        return parse_time(text)
    if not re.fullmatch(r"[0-9.]+ ?[A-Za-z0-9. ]*", text):
        raise UserError(f'"{text[:40]}" is not a deadline', "write it like 4h, 07:00 or 2027-01-31 18:00")
    seconds = parse_duration(text)
    if not 0 < seconds <= _LONGEST.total_seconds():
        raise UserError(f"{text} is out of range", f"use more than 0, and at most {_LONGEST.days}d")
    return timedelta(seconds=seconds)


def deadline_time(deadline: Deadline, start: float, timezone: str | None) -> float:
    """Returns when a deadline falls for a run that was scheduled for, or submitted at, `start`."""
    if isinstance(deadline, timedelta):
        return start + deadline.total_seconds()
    if isinstance(deadline, datetime):
        return to_timestamp(deadline, timezone)
    day = datetime.fromtimestamp(start, zone_named(timezone)).date()
    same_day = to_timestamp(datetime.combine(day, deadline), timezone)
    return same_day if same_day > start else to_timestamp(datetime.combine(day + timedelta(days=1), deadline), timezone)

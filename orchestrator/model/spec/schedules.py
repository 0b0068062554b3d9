"""A job's `schedule`, and the times that it gives."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, tzinfo
from enum import StrEnum
from itertools import count, islice, takewhile
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from orchestrator.model.errors import UserError
from orchestrator.model.spec.cron import Cron, parse_cron
from orchestrator.model.spec.windows import DAY, instant
from orchestrator.model.values import as_list, parse_duration, zone_named

TIME_FIELDS = frozenset({"cron", "every"})  # a schedule has one of these

_LONGEST_GAP = 50 * 366 * DAY
_LONGEST_INTERVAL_DAYS = 366
_SOME_TIME = 1_900_000_000
_TIMES_COMPARED = 50


class Overlap(StrEnum):
    SKIP = "Skip"
    QUEUE = "Queue"
    REPLACE = "Replace"


class Schedule(Struct, frozen=True, omit_defaults=True):
    """The times of a job's runs. They follow from these fields alone, and never from when the job arrived or ran."""

    cron: str  # empty if there is an interval
    timezone: str | None
    overlap: Overlap
    every: int | None = None  # seconds, counted from the Unix epoch
    except_dates: frozenset[date] = frozenset()  # in the schedule's zone

    def times_after(self, time: float) -> Iterator[float]:
        recurrences = self._recurrences_after(time)
        while (at := next(recurrences, None)) is not None:
            if day := self._excepted_date_of(at):
                recurrences = self._recurrences_after(max(at, instant(day, DAY, self._zone) - 1))
            else:
                yield at

    def next_after(self, time: float) -> float | None:
        return next(self.times_after(time), None)

    def latest_until(self, time: float) -> float | None:
        """Returns the last scheduled time that is not after `time`."""
        latest = self._last_recurrence_until(time)
        while latest is not None and (day := self._excepted_date_of(latest)):
            latest = self._last_recurrence_until(min(latest, instant(day, 0, self._zone)) - 1)
        return latest

    def recurs_like(self, other: "Schedule") -> bool:
        """Says whether two schedules have the same times, but for their `except` dates."""
        if self.every or other.every:
            return self.every == other.every
        return self.cron == other.cron and self.timezone == other.timezone

    def has_all_times_of(self, other: "Schedule") -> bool:
        """Says whether another schedule's times are among this one's, going by a sample and by the `except` dates."""
        samples = list(islice(other.times_after(_SOME_TIME), _TIMES_COMPARED))
        for day in self.except_dates:
            samples += islice(other.times_after(instant(day, 0, self._zone) - 1), 1)
        return all(self.next_after(time - 1) == time for time in samples)

    def with_default_zone(self, timezone: str | None) -> "Schedule":
        return self if self.timezone else replace(self, timezone=timezone)

    @property
    def _zone(self) -> tzinfo | None:
        return zone_named(self.timezone or "UTC")

    def _excepted_date_of(self, time: float) -> date | None:
        """Returns the date on which a time falls, if that date is skipped."""
        day = datetime.fromtimestamp(time, self._zone).date()
        return day if day in self.except_dates else None

    def _recurrences_after(self, time: float) -> Iterator[float]:
        """Yields the times of the interval or the cron expression, including those on skipped dates."""
        if self.every:
            return map(float, count((int(time) // self.every + 1) * self.every, self.every))
        from cronsim import CronSim

        # From the second reading of a repeated hour, cronsim first offers times of the first reading.
        found = CronSim(self.cron, datetime.fromtimestamp(time, self._zone))
        return (at for one in found if (at := one.timestamp()) > time)

    def _last_recurrence_until(self, time: float) -> float | None:
        if self.every:
            return float(int(time) // self.every * self.every)
        # It looks back ever further, so that a long outage costs no more than a short one.
        back = 60
        while not (found := list(takewhile(lambda at: at <= time, self._recurrences_after(time - back)))):
            if (back := back * 4) > _LONGEST_GAP:
                return None
        return found[-1]


def parse_interval(value: str | int) -> int:
    """Returns the seconds in a schedule's `every`."""
    seconds = round(parse_duration(value), 3)  # 1.1h is not exact as a float
    if not (1 <= seconds <= _LONGEST_INTERVAL_DAYS * DAY and seconds.is_integer()):
        raise UserError(f"{value} cannot be an interval", f"use whole seconds, from 1s to {_LONGEST_INTERVAL_DAYS}d")
    return int(seconds)


def parse_date(value: str | int) -> date:
    text = str(value).strip()
    if match := re.fullmatch(r"(?P<year>[0-9]{4})-(?P<month>[0-9]{1,2})-(?P<day>[0-9]{1,2})", text):
        if not 1970 <= int(match["year"]) < 9000:
            raise UserError(f'"{text}" is out of range', "use a year from 1970 to 8999")
        with suppress(ValueError):
            return date(int(match["year"]), int(match["month"]), int(match["day"]))
    raise UserError(f'"{text[:80]}" is not a date', "list each date as year-month-day: [2027-12-24, 2027-12-25]")


def schedule_of(spec: dict[str, Any]) -> Schedule | None:
    if (declared := spec.get("schedule")) is None:
        return None
    cron = parse_cron(declared["cron"]) if "cron" in declared else Cron("", None)
    return Schedule(
        cron=cron.expression,
        timezone=cron.timezone or declared.get("timezone"),  # the latter may be a template's default
        overlap=Overlap(declared.get("overlap", "Skip")),
        every=parse_interval(declared["every"]) if "every" in declared else None,
        except_dates=frozenset(map(parse_date, as_list(declared.get("except")))),
    )


def merged_schedule(defaults: dict[str, Any], declared: dict[str, Any]) -> dict[str, Any]:
    """Lays a schedule over its defaults. Its `cron` or `every` takes the place of whichever of them they have."""
    replaced = TIME_FIELDS if TIME_FIELDS & declared.keys() else frozenset()
    return {field: value for field, value in defaults.items() if field in declared or field not in replaced} | declared


def time_text(time: float, timezone: str | None) -> str:
    """Formats a time as `job.scheduledTime` gives it."""
    return datetime.fromtimestamp(time, zone_named(timezone or "UTC")).isoformat(timespec="seconds")

"""Cron expressions as people write them, rewritten in the narrower syntax that `cronsim` reads.

An expression that `cronsim` reads already is only put in lower case. Timetables store the result, and one that changed
with a new release would look like an edit of the schedule.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from orchestrator.model.errors import UserError
from orchestrator.model.values import parse_timezone

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FORM = "write minute, hour, day of the month, month and day of the week: '30 2 * * Mon-Fri'"
_LONGEST = 500
_ZONE_PREFIX = re.compile(r"""(?:CRON_)?TZ=(?P<quote>["']?)(?P<zone>\S*?)(?P=quote)(?: |$)""", re.IGNORECASE)
_RANGE = re.compile(r"(?P<first>\w+)-(?P<last>\w+)(?:/(?P<step>[0-9]+))?")
_STEP = re.compile(r"(?P<start>\*|\w+)(?:-(?P<end>\w+))?/(?P<step>[0-9]+)")


class Cron(NamedTuple):
    expression: str  # five fields that `cronsim` reads
    timezone: str | None  # from a leading CRON_TZ= or TZ=


class UnevenStep(NamedTuple):
    """The warning about a step that does not give the interval which it seems to."""

    message: str
    remedy: str


class _Field(NamedTuple):
    unit: str
    period: str  # after which its values start again
    values: range
    duration_unit: str = ""  # as `every` writes it, if it can
    names: tuple[str, ...] = ()

    def number_of(self, word: str) -> int | None:
        """Returns the value that a number or a name of three letters stands for, or None if there is none."""
        short_names = [name[:3] for name in self.names]
        if word in short_names:
            return self.values[short_names.index(word)]
        if not re.fullmatch("[0-9]+", word):
            return None
        if self is _WEEKDAY and int(word) == len(self.values):
            return 0  # Sunday has two numbers
        return int(word) if int(word) in self.values else None


_MONTH_NAMES = "january february march april may june july august september october november december"
_WEEKDAY_NAMES = "sunday monday tuesday wednesday thursday friday saturday"
_DAY = _Field("day", "month", range(1, 32), "d")
_WEEKDAY = _Field("day", "week", range(7), "d", tuple(_WEEKDAY_NAMES.split()))
_FIELDS = (
    _Field("minute", "hour", range(60), "m"),
    _Field("hour", "day", range(24), "h"),
    _DAY,
    _Field("month", "year", range(1, 13), names=tuple(_MONTH_NAMES.split())),
    _WEEKDAY,
)


def parse_cron(value: str | int) -> Cron:
    from cronsim import CronSim, CronSimError

    text = " ".join(str(value).split())
    timezone = None
    if prefix := _ZONE_PREFIX.match(text[:_LONGEST]):
        timezone = parse_timezone(prefix["zone"])
        text = text[prefix.end() :]
    words = _SHORTHANDS.get(text.lower(), text.lower()).split()
    if len(words) != len(_FIELDS) or len(text) > _LONGEST:
        raise _not_five_fields(text)
    expression = " ".join(map(_rewritten, _FIELDS, words))
    try:
        next(CronSim(expression, datetime(2000, 1, 1, tzinfo=UTC)))
    except CronSimError as error:
        raise UserError(f'"{value}" has a {str(error).lower()}', _FORM) from None
    except (StopIteration, AssertionError, TypeError):
        raise UserError(f'"{value}" never comes', _FORM) from None
    return Cron(expression, timezone)


def _not_five_fields(text: str) -> UserError:
    problem = f'"{text[:80]}" is not five fields'
    words = text.split()
    if len(words) == 2 and words[0].lower() == "@every":
        return UserError(f"{problem}, but an interval", f"write schedule: {{every: {words[1][:40]}}}")
    if len(words) in (6, 7):
        return UserError(
            f"{problem}: it has {len(words)}, and a schedule has no field for the seconds, a year or a command",
            f"if the first field is the seconds, write '{' '.join(words[1:6])[:80]}'; Sunday is 0 or 7, and Monday 1",
        )
    return UserError(f"{problem}, nor one of {', '.join(_SHORTHANDS)}", _FORM)


def _rewritten(field: _Field, word: str) -> str:
    """Rewrites one field. Whatever is wrong in it is left for `cronsim` to refuse."""
    shortened = re.sub("[a-z]{4,}", lambda name: _short_name(field, name[0]), word.replace("?", "*"))
    return ",".join(_unwrapped(field, term) for term in shortened.split(","))


def _short_name(field: _Field, word: str) -> str:
    return word[:3] if any(name.startswith(word) for name in field.names) else word


def _unwrapped(field: _Field, term: str) -> str:
    """Returns a range that runs past the end of its field, such as `fri-mon`, as a list. Other terms are unchanged."""
    match = _RANGE.fullmatch(term)
    if match is None:
        return term
    first = field.number_of(match["first"])
    last = field.number_of(match["last"])
    step = int(match["step"] or 1)
    if first is None or last is None or step == 0:
        return term
    if _as_written(match["first"], first) <= _as_written(match["last"], last):
        return term
    start = field.values.index(first)
    size = len(field.values)
    distances = range(0, (last - first) % size + 1, step)
    return ",".join(str(field.values[(start + distance) % size]) for distance in distances)


def _as_written(word: str, value: int) -> int:
    """Returns the number by which `cronsim` orders the end of a range. For it, a Sunday written as 7 comes last."""
    return int(word) if word.isdigit() else value


def uneven_steps(cron: Cron) -> Iterator[UnevenStep]:
    """Yields a warning for each field that reads as "every N", but whose count starts again before N have passed."""
    words = dict(zip(_FIELDS, cron.expression.split(), strict=True))
    # With both kinds of day given, a step is a known way to ask for the days that match both.
    has_both_days = words[_DAY] != "*" and words[_WEEKDAY] != "*"
    for field, word in words.items():
        match = _STEP.fullmatch(word)
        if match is None or (has_both_days and field in (_DAY, _WEEKDAY)):
            continue
        step = int(match["step"])
        first = field.values.start if match["start"] == "*" else field.number_of(match["start"])
        if first is not None and _is_uneven(field, step, has_end=match["end"] is not None):
            yield _uneven_step(field, word, first, step)


def _is_uneven(field: _Field, step: int, has_end: bool) -> bool:
    if has_end:  # the author has said where the count stops
        return step > len(field.values)
    if field is _DAY:  # months differ in length
        return step > 1
    return len(field.values) % step != 0


def _uneven_step(field: _Field, word: str, first: int, step: int) -> UnevenStep:
    matched = ",".join(str(value) for value in range(first, field.values.stop, step))
    message = f"{word} is not every {step} {field.unit}s: the count starts again each {field.period}"
    remedy = f"write {matched} in that field, if that is what you mean"
    if field.duration_unit:
        remedy = f"for an even interval, write schedule: {{every: {step}{field.duration_unit}}}; or {remedy}"
    return UnevenStep(f"{message}, so it matches only {matched}", remedy)

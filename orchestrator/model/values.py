"""Reads and writes values as people write them: durations, sizes, times, zones, priorities, signals and names."""

import io
import re
import struct
from collections.abc import Sequence
from datetime import datetime, tzinfo
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any

from orchestrator.model.errors import UserError, closest

PRIORITY_BANDS = {"Lowest": 0, "BelowNormal": 1000, "Normal": 2000, "AboveNormal": 3000, "Highest": 4000}
NO_LIMIT = 2**31 - 1  # as HPC Pack writes it
MAX_FILE_SIZE = 2**63 - 1
MAX_MEMORY = 2**64 - 1  # the largest number that a message to a node can hold
MAX_DURATION = 10**15 * 86400
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}"  # of a job, a task, a node or anything else that has a name
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

# Linux's, since a manifest's validity must not depend on the machine that checks it.
_SIGNALS = frozenset(
    {
        *("ABRT", "ALRM", "BUS", "CHLD", "CLD", "CONT", "FPE", "HUP", "ILL", "INT", "IO", "IOT", "KILL", "PIPE"),
        *("POLL", "PROF", "PWR", "QUIT", "RTMAX", "RTMIN", "SEGV", "STKFLT", "STOP", "SYS", "TERM", "TRAP", "TSTP"),
        *("TTIN", "TTOU", "URG", "USR1", "USR2", "VTALRM", "WINCH", "XCPU", "XFSZ"),
    }
)
_NUMBER = r"[0-9]{1,15}(?:\.[0-9]{1,15})?"
_SECONDS_PER_UNIT = {
    spelling: seconds
    for seconds, spellings in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
    }.items()
    for spelling in spellings.split()
}

# Every task of every job is read with these, mostly for the same few values.
_cached = lru_cache(maxsize=1024, typed=True)


@_cached
def parse_duration(value: str | int) -> float:
    """Returns the seconds in a duration such as `1h30m`."""
    text = str(value).strip()
    if re.fullmatch(_NUMBER, text):
        if float(text) == 0:
            return 0.0
        raise UserError(f"duration {text} has no unit", f"write {text}s, {text}m or {text}h")
    if re.fullmatch(f"{_NUMBER} ?M", text):
        raise UserError(f'"{text}" could be minutes or months', f"write {text.lower()} for minutes, or count in days")
    part = rf"({_NUMBER}) ?([a-z]+) ?"
    parts = re.findall(part, text.lower())
    if not re.fullmatch(f"(?:{part})+", text.lower()) or any(unit not in _SECONDS_PER_UNIT for _, unit in parts):
        raise UserError(f'"{text}" is not a duration', "write it like 500ms, 90s, 1h30m or 2d")
    seconds = sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in parts)
    if seconds > MAX_DURATION:
        raise UserError(f'"{text[:40]}" is longer than can be counted', "use less than 10^15 days, or leave it out")
    return seconds


def format_duration(seconds: float) -> str:
    """Formats a duration in its two largest units, for people to read."""
    if seconds < 1:
        return f"{round(max(seconds, 0) * 1000)}ms"
    if seconds < 10:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (whole_seconds, "s")]
    largest = next(position for position, (number, _) in enumerate(parts) if number)
    return "".join(f"{number}{unit}" for number, unit in parts[largest : largest + 2] if number)


@_cached
def parse_size(value: str | int) -> int:
    """Returns the bytes in a size such as `4Gi`."""
    text = str(value).strip()
    if re.fullmatch(_NUMBER, text):
        if float(text) == 0:
            return 0
        raise UserError(f"size {text} has no unit", f"write {text}Mi or {text}Gi")
    match = re.fullmatch(rf"({_NUMBER}) ?(?:b|([kmgt])(i?)b?)", text.lower())
    if not match:
        raise UserError(f'"{text}" is not a size', "write it like 512Mi, 4Gi or 4GB")
    number, prefix, binary = match.groups()
    return int(Decimal(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))


def parse_file_size(value: str | int) -> int:
    """Returns the bytes in a file's size, which needs no unit."""
    text = str(value).strip()
    size = int(text) if re.fullmatch("[0-9]{1,18}", text) else parse_size(text)
    if size > MAX_FILE_SIZE:
        raise UserError(f"{value} is more than a file can hold", "write it like 1, 512Ki or 4GB")
    return size


def parse_memory(value: str | int) -> int:
    """Returns the bytes of memory that a node has or a task takes."""
    size = parse_size(value)
    if size > MAX_MEMORY:
        raise UserError(f"{value} is more memory than can be counted", "use less than 16777216Ti, or leave it out")
    return size


def format_size(size: float) -> str:
    for unit in ("B", "Ki", "Mi", "Gi"):
        if size < 1024:
            return f"{size:.1f}".removesuffix(".0") + unit
        size /= 1024
    return f"{size:.1f}".removesuffix(".0") + "Ti"


def parse_time(value: str | int) -> datetime:
    """Parses an ISO 8601 time. One without an offset stays naive, because its zone is the cluster's."""
    text = str(value).strip()
    try:
        time = datetime.fromisoformat(text.upper())
    except ValueError:
        remedy = "write it like 2027-01-31 18:00 or 2027-01-31T18:00+01:00"
        raise UserError(f'"{text}" is not an ISO 8601 time', remedy) from None
    if not 1970 <= time.year < 9999:
        raise UserError(f'"{text}" is out of range', "use a year from 1970 to 9998")
    return time


def zone_named(name: str | None) -> tzinfo | None:
    """Returns the zone with that name or that POSIX rule. None stands for this machine's."""
    if name is None:
        return None
    from zoneinfo import ZoneInfo  # most commands never pay for the import

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return _zone_of_rule(name)


def is_zone_name(zone: str) -> bool:
    """Tells a name such as Asia/Tokyo or Etc/GMT-9 from a POSIX rule, which has a digit before any slash."""
    return not re.match("[^/]*[0-9]", zone)


@cache
def _zone_of_rule(rule: str) -> tzinfo:
    """Builds a zone from a POSIX rule, which zoneinfo reads only as the last line of a zone file (RFC 8536)."""
    from zoneinfo import ZoneInfo

    if is_zone_name(rule):
        raise KeyError(f"there is no time zone {rule}")
    header = struct.pack(">4sc15x6L", b"TZif", b"2", 0, 0, 0, 0, 1, 1)  # one kind of local time, and no transitions
    block = header + struct.pack(">lBBx", 0, 0, 0)
    return ZoneInfo.from_file(io.BytesIO(block + block + f"\n{rule}\n".encode()), key=rule)


def to_timestamp(time: datetime, timezone: str | None) -> float:
    return time.replace(tzinfo=time.tzinfo or zone_named(timezone)).timestamp()


def local_time(timestamp: float, timezone: str | None) -> str:
    zone = zone_named(timezone)
    return f"{datetime.fromtimestamp(timestamp, zone).astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"


@cache
def _zones_by_name() -> dict[str, str]:
    """Returns the full name of each time zone, by that name and by its city alone."""
    from zoneinfo import available_timezones

    return {name: zone for zone in sorted(available_timezones()) for name in (zone, zone.rpartition("/")[2])}


def parse_timezone(value: str | int) -> str:
    from zoneinfo import ZoneInfo

    try:
        return str(ZoneInfo(str(value)))
    except (KeyError, ValueError, OSError):
        zones = _zones_by_name()
        similar = closest(str(value), zones) if len(str(value)) > 4 else None  # CEST is nothing like EST
        remedy = f'did you mean "{zones[similar]}"?' if similar else "name a city's zone, such as Europe/Berlin, or UTC"
        raise UserError(f'unknown time zone "{value}"', remedy) from None


@_cached
def parse_priority(value: str | int) -> int:
    text = str(value).strip()
    bands = {name.lower(): number for name, number in PRIORITY_BANDS.items()}
    match = re.fullmatch(r"([a-z]*)([+-][0-9]{1,15})?|([0-9]{1,15})", text.lower().replace(" ", ""))
    if not text or not match or (match[1] and match[1] not in bands):
        raise UserError(
            f'"{text}" is not a priority',
            f"use 0 to 4000, or one of {', '.join(PRIORITY_BANDS)}, with an offset if you like: Normal+250",
        )
    priority = bands.get(match[1], 0) + int(match[2] or match[3] or 0)
    if not 0 <= priority <= 4000:
        raise UserError(f"priority {text} is out of range", "use 0 (Lowest) to 4000 (Highest)")
    return priority


def parse_new_priority(value: str | int) -> int:
    """Parses the priority that a job is to be given in place of its present one, to which a sign may seem to refer."""
    text = str(value).strip()
    if text.startswith(("+", "-")) and text[1:].strip().isdigit():
        remedy = f"give the new priority itself: a number from 0 to 4000, or a band with an offset: Normal{text}"
        raise UserError(f"a priority cannot be changed by {text}", remedy)
    return parse_priority(value)


def format_priority(priority: int) -> str:
    band = list(PRIORITY_BANDS)[priority // 1000]
    return f"{band}+{priority % 1000}" if priority % 1000 else band


@_cached
def parse_exit_codes(value: str | int) -> tuple[int, int]:
    """Parses one exit code or `low..high`, as an inclusive range."""
    match = re.fullmatch(r"(-?[0-9]{1,10})(?: ?\.\. ?(-?[0-9]{1,10}))?", str(value).strip())
    if not match:
        raise UserError(f'"{value}" is not an exit code or a range of them', "write a list like [0, 2, 10..20]")
    low = int(match[1])
    high = int(match[2] or match[1])
    if low > high:
        raise UserError(f"the range {value} runs backwards", f"write {high}..{low}")
    return low, high


@_cached
def parse_signal(value: str | int) -> str:
    """Returns a signal's full name. Its number would differ between machines."""
    name = "SIG" + str(value).strip().upper().removeprefix("SIG")
    if name.removeprefix("SIG") not in _SIGNALS:
        raise UserError(f'unknown signal "{value}"', "use a name such as SIGTERM, SIGINT or SIGUSR1")
    return name


def check_task_name(name: str | int) -> None:
    if not re.fullmatch(NAME_PATTERN, str(name)):
        example = re.sub(r"[^A-Za-z0-9._]+", "-", str(name)).strip("-._")[:40] or "my-job"
        raise UserError(
            f'"{str(name)[:140]}" cannot be a name',
            f"use up to 128 letters, digits, '.', '_' and '-', starting with a letter or digit: {example}",
        )


def check_name(name: str | int) -> None:
    check_task_name(name)
    if str(name).isdigit():
        raise UserError(f'the name "{name}" is all digits, like a job id', f"add a letter: job-{name}")


def as_list(value: Any) -> list[Any]:
    """Reads a field that is a list, or one entry alone."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def pluralize(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def first_names(names: Sequence[str], most: int) -> str:
    """Lists at most so many names, and counts the rest: "a, b and 3 more"."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


_STROKED = str.maketrans("łøđħı", "lodhi")  # Unicode does not split these into a letter and an accent


def searchable(text: str) -> str:
    """Returns a text in the form in which letter case and accents make no difference."""
    if text.isascii():
        return text.lower()
    import unicodedata  # most commands search nothing

    return "".join(
        letter
        for letter in unicodedata.normalize("NFKD", text.casefold().translate(_STROKED))
        if not unicodedata.combining(letter)
    )

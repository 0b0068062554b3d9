"""Values as HPC Pack spells them. A reader returns None for one that means "not set"."""

import math
import re
import unicodedata
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from orchestrator.model.errors import UserError, suggest
from orchestrator.model.values import NO_LIMIT, as_list, parse_duration, parse_exit_codes, parse_size, parse_time

_MEGABYTE = 2**20
_DATE = re.compile(
    r"([0-9]{1,4})([-/.]) ?([0-9]{1,2})\2 ?([0-9]{1,4})\.?"
    r"(?:,?\s+([0-9]{1,2})[:.]([0-9]{2})(?:[:.]([0-9]{2}))?\s*(?:([ap])\.?m\.?)?)?",
    re.IGNORECASE,
)


class Spelling(NamedTuple):
    read: Callable[[str], Any]
    write: Callable[[Any], str]


def as_name(text: str) -> str:
    """Returns the nearest text that can be a name here, which is empty if nothing of it can."""
    # Letters of other scripts are spelled by number, so that names which differ only in them stay apart.
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.strip()))
    plain = re.sub(r"(?![\x00-\x7f])\w", lambda letter: f"u{ord(letter[0]):04x}", plain)
    return re.sub(r"[^A-Za-z0-9._-]+", "-", plain).lstrip("-._")[:120].rstrip("-")


def as_object_name(text: str, prefix: str) -> str:
    name = as_name(text)
    return f"{prefix}-{name}" if name.isdigit() else name


class User(NamedTuple):
    domain: str
    name: str


def read_user(text: str) -> User:
    r"""Splits `DOMAIN\user`. The domain means nothing here."""
    domain, _, name = text.strip().rpartition("\\")
    return User(domain, name)


def read_list(text: str) -> list[str]:
    return list(dict.fromkeys(word.strip() for word in text.split(",") if word.strip()))


def read_names(text: str) -> list[str] | None:
    """Nodes or groups. One that is left as it was is then refused by validation, never dropped."""
    return [as_name(name) or name for name in read_list(text)] or None


def read_flag(text: str) -> bool:
    flag = {"true": True, "1": True, "false": False, "0": False}.get(text.strip().lower())
    if flag is None:
        raise UserError(f'"{text}" is neither true nor false', "write true or false")
    return flag


def read_number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,12}", text.strip()):
        raise UserError(f'"{text}" is not a whole number', "write digits alone, with no sign, separator or unit")
    return int(text)


def read_percent(text: str) -> int:
    if (number := read_number(text)) > 100:
        raise UserError(f"{number} is out of range", "use 0 to 100")
    return number


def is_variable_name(text: str) -> bool:
    return re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text) is not None


def read_limit(text: str) -> int | None:
    number = read_number(text)
    return number if 0 < number < NO_LIMIT else None


def one_of(*choices: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        for choice in choices:
            if choice.lower() == text.strip().lower():
                return choice
        raise UserError(f'"{text}" is not known here', suggest(text, choices))

    return read


def read_seconds(text: str) -> str | None:
    return None if text.strip().lower() == "infinite" else _duration(read_limit(text))


def read_run_time(text: str) -> str | None:
    if text.strip().lower() == "infinite":
        return None
    if not re.fullmatch(r"[0-9]{1,7}(:[0-9]{1,7}){0,2}", text.strip()):
        raise UserError(f'"{text}" is not a run time', "write [[days:]hours:]minutes, or infinite")
    return _duration(sum(int(n) * unit for n, unit in zip(text.split(":")[::-1], (60, 3600, 86400), strict=False)))


def _duration(seconds: int | None) -> str | None:
    if not seconds:
        return None
    parts = seconds // 86400, seconds // 3600 % 24, seconds // 60 % 60, seconds % 60
    return "".join(f"{number}{unit}" for number, unit in zip(parts, "dhms", strict=True) if number)


def read_date(text: str, is_month_first: bool = False) -> datetime | None:
    """Parses a date whose order of day and month follows the writer's locale. Without an offset it is naive.

    One that could have either order is refused, unless `is_month_first`.
    """
    match = _DATE.fullmatch(text.strip())
    if not match:
        return None if text.strip().startswith("0001-") else parse_time(text)
    first = int(match[1])
    second = int(match[3])
    last = int(match[4])
    remedy = "write the year first, like 2027-01-31 18:00"
    if len(match[1]) == 4:
        year, month, day = first, second, last
    elif len(match[4]) < 4:
        raise UserError(f'"{text}" does not say which number is the year', remedy)
    elif match[2] == "." or first > 12:
        year, month, day = last, second, first
    elif second > 12 or first == second or is_month_first:
        year, month, day = last, first, second
    else:
        raise UserError(f'"{text}" is ambiguous: either the day or the month may come first', remedy)
    hour, minute, seconds = (int(part or 0) for part in match.group(5, 6, 7))
    if half_of_day := match[8]:
        hour %= 12
        if half_of_day.lower() == "p":
            hour += 12
    try:
        return None if year == 1 else parse_time(datetime(year, month, day, hour, minute, seconds).isoformat())
    except ValueError:
        raise UserError(f'"{text}" is not a date', remedy) from None


def read_utc_date(text: str) -> str | None:
    if (date := read_date(text)) is None:
        return None
    return (date if date.tzinfo else date.replace(tzinfo=UTC)).isoformat().replace("+00:00", "Z")


def _read_exit_codes(text: str) -> list[int | str] | None:
    words = text.lower().replace("min", str(-NO_LIMIT - 1)).replace("max", str(NO_LIMIT))
    return [low if low == high else f"{low}..{high}" for low, high in map(parse_exit_codes, read_list(words))] or None


def _read_licenses(text: str) -> dict[str, int | str] | None:
    licenses: dict[str, int | str] = {}
    for entry in read_list(text):
        name, _, number = (part.strip() for part in entry.partition(":"))
        if not name or name.lower() in map(str.lower, licenses):
            raise UserError(f'"{text}" does not name each licence once', "write it like solver:2,mesher:*")
        licenses[name] = "PerUnit" if number == "*" else read_number(number or "1")
    return {name: number for name, number in licenses.items() if number} or None


def _write_licenses(licenses: dict[str, int | str]) -> str:
    return ",".join(f"{name}:{number if isinstance(number, int) else '*'}" for name, number in licenses.items())


def _read_megabytes(text: str) -> str | None:
    number = read_limit(text)
    return None if number is None else f"{number}Mi" if number % 1024 else f"{number // 1024}Gi"


def _read_order(text: str) -> list[str] | None:
    return [one_of("Memory", "-Memory", "Cores", "-Cores")(key.removeprefix("+")) for key in read_list(text)] or None


def _write_list(value: Any) -> str:
    return ",".join(map(str, as_list(value)))


TEXT = Spelling(str, str)
FLAG = Spelling(read_flag, lambda flag: str(flag).lower())
NUMBER = Spelling(read_number, str)
LIMIT = Spelling(read_limit, str)
NAMES = Spelling(read_names, _write_list)
ORDER = Spelling(_read_order, _write_list)
LICENSES = Spelling(_read_licenses, _write_licenses)
EXIT_CODES = Spelling(_read_exit_codes, _write_list)
SECONDS = Spelling(read_seconds, lambda duration: str(math.ceil(parse_duration(duration))))
MEGABYTES = Spelling(_read_megabytes, lambda size: str(math.ceil(parse_size(size) / _MEGABYTE)))
TEMPLATE = Spelling(lambda text: as_object_name(text, "template") or text, str)

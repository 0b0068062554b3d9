"""Values inside `{{ }}`: they print as they were typed, yet compute as numbers and booleans."""

import math
import re
from collections.abc import Iterator
from typing import Any

from orchestrator.model.errors import UserError
from orchestrator.model.values import BOOLEANS

# Linux refuses an argument or variable over 128 KiB, so nothing longer could be passed on.
MAX_TEXT = 100_000
MAX_NUMBER = 10**100

_INTEGER = re.compile(r"[+-]?[0-9]{1,100}")
_DECIMAL = re.compile(r"[+-]?(?:[0-9]{1,100}\.?[0-9]{0,100}|\.[0-9]{1,100})(?:[eE][+-]?[0-9]{1,3})?")

Number = int | float


class Typed(str):
    """A scalar from a manifest."""

    def __bool__(self) -> bool:
        return BOOLEANS.get(self.lower(), str(self) not in ("", "~", "null") and _read_number(self) != 0)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, bool):
            return BOOLEANS.get(self.lower()) is other
        if isinstance(other, int | float):
            return _read_number(self) == other
        return str(self) == (str(other) if isinstance(other, str) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __lt__(self, other: Any) -> bool:
        return _order(self, other) < 0

    def __le__(self, other: Any) -> bool:
        return _order(self, other) <= 0

    def __gt__(self, other: Any) -> bool:
        return _order(self, other) > 0

    def __ge__(self, other: Any) -> bool:
        return _order(self, other) >= 0

    __hash__ = str.__hash__


class Collection:
    """A mapping or list from a manifest. It offers its entries and nothing else, so no Python method is in reach."""

    def __init__(self, label: str, entries: dict[str, Any] | list[Any]) -> None:
        self.label = label
        self.entries = entries

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Any]:
        return (wrap(f"an entry of {self.label}", entry) for entry in self.entries)

    def __str__(self) -> str:
        if isinstance(self.entries, list):
            raise UserError(f"{self.label} is a list", "pick one entry with [0], or join them with | join(',')")
        raise UserError(f"{self.label} is a mapping", f"pick one field, such as .{next(iter(self.entries), 'x')}")


def wrap(label: str, value: Any) -> Any:
    if isinstance(value, str):
        return Typed(capped(value))
    return Collection(label, value) if isinstance(value, dict | list) else value


def capped(text: str) -> str:
    check_length(len(text))
    return text


def check_length(length: int) -> None:
    if length > MAX_TEXT:
        raise UserError(f"the text is longer than {MAX_TEXT:,} characters", "pass long input in a file")


def to_number(value: Any) -> Number:
    number = _read_number(value) if isinstance(value, Typed) else value
    if not isinstance(number, int | float):
        raise UserError(
            f'cannot do arithmetic on the text "{to_text(value)[:80]}"',
            "join text with ~, and pad numbers with '%03d' | format(index)",
        )
    if abs(number) > MAX_NUMBER or math.isnan(number):
        raise UserError("the number is too large", "keep numbers below 1e100")
    return number


def whole_number(value: Any) -> int | None:
    """Returns the whole number that a value computes as, or None if it is anything else."""
    number = _read_number(value) if isinstance(value, Typed) else value
    return number if type(number) is int else None


def to_text(value: Any) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return repr(float(f"{value:.15g}"))  # so that 0.1 * 3 is 0.3
    if isinstance(value, list):
        value = Collection("this", value)
    return "" if value is None else capped(str(value))


def _read_number(text: str) -> Number | None:
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _DECIMAL.fullmatch(text) else None


def _order(left: Typed, right: Any) -> int:
    """Numbers compare as numbers, and other text as text."""
    if isinstance(right, str) and (_read_number(left) is None or _read_number(right) is None):
        return (str(left) > str(right)) - (str(left) < str(right))
    if _read_number(left) is None:
        text = left[:80]
        remedy = f"rule that text out first, as in: VALUE != {text!r} and VALUE > 0"
        raise UserError(f'cannot compare the text "{text}" with a number', remedy)
    a = to_number(left)
    b = to_number(Typed(right) if isinstance(right, str) else right)
    return (a > b) - (a < b)

"""The fixed set of filters and tests. They are our own because each must bound the size of its result."""

import posixpath
import re
from collections.abc import Callable
from typing import Any

from jinja2 import Undefined, pass_context
from jinja2.runtime import Context

from orchestrator.model.errors import UserError
from orchestrator.model.spec.systems import on_windows
from orchestrator.placeholders.names import PATH_MAP
from orchestrator.placeholders.values import Number, Typed, check_length, to_number, to_text

_CONVERSION = re.compile(r"%(?:%|[-+0 ]?[0-9]{0,3}(?:\.[0-9]{1,2})?([sdefgx]))|%")


def _number(value: Any) -> Number:
    return to_number(Typed(value) if isinstance(value, str) else value)


def _is_defined(value: Any) -> bool:
    return not isinstance(value, Undefined)


def _default(value: Any, fallback: Any = "", boolean: bool = False) -> Any:
    return value if _is_defined(value) and (value or not boolean) else fallback


def _format(pattern: Any, *arguments: Any) -> str:
    remaining = list(arguments)

    def convert(match: re.Match[str]) -> str:
        if match[0] == "%%":
            return "%"
        if not match[1] or not remaining:
            raise UserError("format needs one value for each %s, %d, %e, %f, %g or %x", "try '%03d' | format(index)")
        value = remaining.pop(0)
        return match[0] % (to_text(value) if match[1] == "s" else _number(value))

    return to_text(_CONVERSION.sub(convert, to_text(pattern)))


def _join(entries: Any, separator: Any = "") -> str:
    glue = to_text(separator)
    texts = []
    length = 0
    for entry in entries:
        texts.append(to_text(entry))
        check_length(length := length + len(texts[-1]) + len(glue))
    return glue.join(texts)


@pass_context
def _path(context: Context, value: Any) -> str:
    path_map = context.get(PATH_MAP)
    text = to_text(value)
    if path_map is None:
        return text
    mapped = on_windows(text, path_map)
    # The folder that an entry maps gains a backslash at its end, which could not stand before a quote.
    if mapped.endswith("/") and not text.endswith(("/", "\\")):
        mapped = f"{mapped}." if mapped.endswith(":/") else mapped.removesuffix("/")
    return to_text(mapped.replace("/", "\\"))


def _replace(value: Any, old: Any, new: Any) -> str:
    text = to_text(value)
    old_text = to_text(old)
    new_text = to_text(new)
    check_length(len(text) + text.count(old_text) * (len(new_text) - len(old_text)))
    return text.replace(old_text, new_text)


def _round(value: Any, precision: Any = 0) -> Number:
    return round(_number(value), max(-100, min(int(_number(precision)), 100)))


def _on_text(change: Callable[[str], str]) -> Callable[[Any], str]:
    return lambda value: to_text(change(to_text(value)))


FILTERS: dict[str, Callable[..., Any]] = {
    "abs": lambda value: abs(_number(value)),
    "basename": _on_text(posixpath.basename),
    "default": _default,
    "dirname": _on_text(posixpath.dirname),
    "first": lambda entries: next(iter(entries)),
    "float": lambda value: float(_number(value)),
    "format": _format,
    "int": lambda value: int(_number(value)),
    "join": _join,
    "last": lambda entries: list(entries)[-1],
    "length": len,
    "lower": _on_text(str.lower),
    "max": max,
    "min": min,
    "path": _path,
    "replace": _replace,
    "round": _round,
    "string": to_text,
    "trim": _on_text(str.strip),
    "upper": _on_text(str.upper),
}

TESTS: dict[str, Callable[..., bool]] = {
    "defined": _is_defined,
    "undefined": lambda value: not _is_defined(value),
    "even": lambda value: _number(value) % 2 == 0,
    "odd": lambda value: _number(value) % 2 == 1,
}

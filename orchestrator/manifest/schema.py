"""The JSON Schemas, and the reading of a YAML tree as the data that a schema expects."""

import json
import re
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from importlib import resources
from importlib.resources.abc import Traversable
from typing import TYPE_CHECKING, Any

from orchestrator.manifest.quick_check import QuickCheck
from orchestrator.manifest.yaml_tree import Mapping, Node, Scalar, Sequence
from orchestrator.model import values
from orchestrator.model.errors import UserError
from orchestrator.model.spec.cron import parse_cron
from orchestrator.model.spec.deadlines import parse_deadline
from orchestrator.model.spec.notifications import check_address, check_base_url, check_url
from orchestrator.model.spec.request_expressions import is_expression
from orchestrator.model.spec.schedules import parse_date, parse_interval
from orchestrator.model.spec.sweeps import parse_range
from orchestrator.model.spec.systems import check_encoding, check_linux_prefix, check_windows_prefix
from orchestrator.model.spec.windows import parse_days, parse_time_of_day

if TYPE_CHECKING:
    from jsonschema import Draft7Validator, ValidationError

Schema = dict[str, Any]

_INTEGER = re.compile(r"[+-]?[0-9]{1,12}")


def _folder() -> Traversable:
    return resources.files("orchestrator.manifest") / "schemas"


def schema_files() -> dict[str, str]:
    return {file.name: file.read_text(encoding="utf-8") for file in _folder().iterdir() if file.name.endswith(".json")}


def load_schema(name: str) -> Schema:
    """Returns a schema with its references already followed, which spares the validator a lookup for every value."""
    return _load(f"{name.lower()}.json")


@cache
def _load(file_name: str) -> Schema:
    root: Schema = json.loads((_folder() / file_name).read_bytes())

    def link(parent: Schema) -> None:
        for key, child in parent.items():
            if not isinstance(child, dict):
                continue
            if "$ref" in child:
                parent[key] = _referent(child["$ref"], root)
            else:
                link(child)

    link(root)
    return root


def _referent(reference: str, root: Schema) -> Schema:
    """Returns what a `$ref` points to, in this schema or in a file beside it."""
    file_name, _, pointer = reference.partition("#")
    found = _load(file_name) if file_name else root
    for step in pointer.split("/")[1:]:
        found = found[step]
    return found


def kinds() -> list[str]:
    return list(load_schema("manifest")["properties"]["kind"]["enum"])


def is_count_or_expression(schema: Schema) -> bool:
    """Says whether a field takes a whole number, and no text but an expression."""
    return schema.get("pattern") == r"\{\{"


def types_of(schema: Schema) -> list[str]:
    declared = schema.get("type", [])
    return [declared] if isinstance(declared, str) else declared


def to_data(node: Node, schema: Schema) -> Any:
    """Turns a YAML tree into data. Text stays as typed unless the schema wants a number, a boolean or an enum."""
    if isinstance(node, Sequence):
        return [to_data(entry, schema.get("items", {})) for entry in node.entries]
    if isinstance(node, Mapping):
        return _mapping_data(node, schema)
    types = types_of(schema)
    if node.is_null and "null" not in types:
        return None
    return _scalar_data(node, schema, types)


def _mapping_data(node: Mapping, schema: Schema) -> dict[str, Any]:
    data = {}
    fields = schema.get("properties", {})
    others = schema.get("additionalProperties")
    ignored = [re.compile(pattern) for pattern in schema.get("patternProperties", ())]
    for key, (_, child) in node.entries.items():
        if ignored and any(pattern.search(key) for pattern in ignored):
            continue
        value = to_data(child, fields.get(key) or others or {})
        is_unknown = others is False and key not in fields
        if value is not None or is_unknown:
            data[key] = value
    return data


def _scalar_data(node: Scalar, schema: Schema, types: list[str]) -> Any:
    if "enum" in schema:
        return next((word for word in schema["enum"] if word.lower() == node.text.strip().lower()), node.text)
    if "integer" in types and _INTEGER.fullmatch(node.text.strip()):
        return int(node.text)
    if "boolean" in types and "string" not in types:
        return values.BOOLEANS.get(node.text.strip().lower(), node.text)
    return node.text


def _check_variable(name: str | int) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", str(name)):
        raise UserError(f'"{name}" cannot be a variable name', "use letters, digits and _, and no digit first")


def _check_bound(bound: str | int) -> None:
    if str(bound).lower() != "auto" and not (isinstance(bound, int) and bound >= 1):
        raise UserError(f'"{bound}" is not a number of units', "write 1 or more, or auto")


def _check_order(key: str | int) -> None:
    if str(key).lower().removeprefix("-") not in ("memory", "cores"):
        raise UserError(f'nodes cannot be ordered by "{key}"', "write a list of Memory, -Memory, Cores and -Cores")


def _check_license_count(number: str | int) -> None:
    if str(number).lower() != "perunit" and not (isinstance(number, int) and number >= 1):
        raise UserError(f'"{number}" is not a number of licences', "write 1 or more, or PerUnit")


def _check_user_limit(number: str | int) -> None:
    if str(number).lower() != "unlimited" and not (type(number) is int and number >= 0):
        raise UserError(f'"{number}" is not a limit', "write 0 or more, or Unlimited")


def _duration_between(least: str, most: str) -> Callable[[str | int], None]:
    def check(value: str | int) -> None:
        if not values.parse_duration(least) <= values.parse_duration(value) <= values.parse_duration(most):
            raise UserError(f"{value} is out of range", f"use {least} to {most}")

    return check


def _or_expression(parse: Callable[[str | int], object]) -> Callable[[str | int], object]:
    """Returns a check that accepts what `parse` does, and any expression. `request_checks` checks the expressions."""
    return lambda value: is_expression(value) or parse(value)


_FORMATS: dict[str, Callable[[str | int], object]] = {
    "base-url": check_base_url,
    "bound": _check_bound,
    "cron": parse_cron,
    "date": parse_date,
    "days": parse_days,
    "deadline": parse_deadline,
    "email": check_address,
    "encoding": check_encoding,
    "interval": parse_interval,
    "linux-prefix": check_linux_prefix,
    "windows-prefix": check_windows_prefix,
    "order": _check_order,
    "time-of-day": parse_time_of_day,
    "duration": values.parse_duration,
    "duration-or-expression": _or_expression(values.parse_duration),
    "exit-codes": values.parse_exit_codes,
    "file-size": values.parse_file_size,
    "filter-timeout": _duration_between("1s", "120s"),
    "channel-timeout": _duration_between("1s", "10m"),
    "hold-duration": _duration_between("1m", "1d"),
    "start-timeout": _duration_between("1s", "30d"),
    "wall-time": _duration_between("1s", "366d"),
    "node-timeout": _duration_between("1s", "1d"),
    "half-life": _duration_between("1s", "3650d"),
    "user-limit": _check_user_limit,
    "license-count": _check_license_count,
    "iso-time": values.parse_time,
    "memory": values.parse_memory,
    "memory-or-expression": _or_expression(values.parse_memory),
    "name": values.check_name,
    "priority": values.parse_priority,
    "range": parse_range,
    "signal": values.parse_signal,
    "size": values.parse_size,
    "task-name": values.check_task_name,
    "timezone": values.parse_timezone,
    "url": check_url,
    "variable": _check_variable,
}


class Validator:
    """Validates documents of one kind. `jsonschema` is slow to import and to run, so it sees only those in doubt."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self.quick = QuickCheck(schema, _FORMATS)

    def iter_errors(self, document: Any) -> Iterable["ValidationError"]:
        return () if self.quick.accepts(document) else self.thorough.iter_errors(document)

    @cached_property
    def thorough(self) -> "Draft7Validator":
        from jsonschema import Draft7Validator, FormatChecker

        checker = FormatChecker(formats=())
        for name, parse in _FORMATS.items():
            checker.checks(name, raises=UserError)(_format_check(parse))
        return Draft7Validator(self._schema, format_checker=checker)


@cache
def validator(kind: str) -> Validator:
    return Validator(load_schema(kind))


def _format_check(parse: Callable[[str | int], object]) -> Callable[[object], bool]:
    def check(value: object) -> bool:
        if isinstance(value, str | int):
            parse(value)
        return True

    return check

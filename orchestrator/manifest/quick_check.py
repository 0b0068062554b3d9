"""Recognises a valid document several times faster than `jsonschema`, which then only has to explain invalid ones.

A schema is compiled into a function that says whether a value is certainly valid. It may say no about a valid value,
which only costs time, and does so for any keyword that it does not know. It must never say yes about an invalid one.
"""

import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from orchestrator.model.errors import UserError

Formats = Mapping[str, Callable[[str | int], object]]  # each raises UserError for a value that it refuses
_Check = Callable[[Any], object]

_TYPES = {"string": str, "integer": int, "boolean": bool, "array": list, "object": dict}
_ANNOTATIONS = {"$schema", "title", "description", "default", "examples", "definitions"}
_ABOUT_FIELDS = {"properties", "additionalProperties", "patternProperties"}


class QuickCheck:
    """The compiled form of one schema whose references have been followed. Its parts are compiled on first use."""

    def __init__(self, schema: Mapping[str, Any], formats: Formats) -> None:
        self._schema = schema
        self._formats = formats

    def accepts(self, value: object) -> bool:
        checks = self._checks_by_type.get(type(value))
        if checks is None:
            return False
        for check in checks:  # noqa: SIM110 - a generator would double the time
            if not check(value):
                return False
        return True

    @cached_property
    def _checks_by_type(self) -> dict[type, list[_Check]]:
        declared = self._schema.get("type", list(_TYPES))
        names = [declared] if isinstance(declared, str) else declared
        checks: dict[type, list[_Check]] = {_TYPES[name]: [] for name in names if name in _TYPES}
        if dict in checks:
            checks[dict].append(self._check_of_fields())
        for keyword in self._schema.keys() - _ANNOTATIONS - _ABOUT_FIELDS - {"type"}:
            for kind, check in self._checks_of(keyword).items():
                if kind in checks:
                    checks[kind].append(check)
        return checks

    def _checks_of(self, keyword: str) -> dict[type, _Check]:
        """Returns what a keyword demands of each type of value that it applies to."""
        demand = self._schema[keyword]
        match keyword:
            case "required":
                return {dict: set(demand).issubset}
            case "propertyNames":
                accepts_name = self._part(demand)
                return {dict: lambda value: all(map(accepts_name, value))}
            case "items" if isinstance(demand, dict):
                accepts_item = self._part(demand)
                return {list: lambda value: all(map(accepts_item, value))}
            case "enum":
                return dict.fromkeys(_TYPES.values(), lambda value: isinstance(value, str) and value in demand)
            case "format" if demand in self._formats:
                return dict.fromkeys((str, int, bool), self._check_of_format(demand))
            case "pattern":
                return {str: re.compile(demand).search}
            case "minimum":
                return {int: lambda value: value >= demand}
            case "maximum":
                return {int: lambda value: value <= demand}
            case "minLength" | "minItems" | "minProperties":
                return dict.fromkeys((str, list, dict), lambda value: len(value) >= demand)
            case "maxLength" | "maxItems":
                return dict.fromkeys((str, list), lambda value: len(value) <= demand)
        return dict.fromkeys(_TYPES.values(), _is_in_doubt)

    def _check_of_fields(self) -> _Check:
        known = {name: self._part(schema) for name, schema in self._schema.get("properties", {}).items()}
        accepts_other = self._part(self._schema.get("additionalProperties", True))
        patterns = [re.compile(pattern) for pattern in self._schema.get("patternProperties", ())]

        def check(fields: dict[str, object]) -> bool:
            for name, value in fields.items():
                if not known.get(name, accepts_other)(value):
                    return False
            return not any(any(map(pattern.search, fields)) for pattern in patterns)

        return check

    def _check_of_format(self, name: str) -> _Check:
        parse = self._formats[name]

        def check(value: str | int) -> bool:
            try:
                parse(value)
            except UserError:
                return False
            return True

        return check

    def _part(self, schema: Mapping[str, Any] | bool) -> _Check:
        if isinstance(schema, bool):
            return lambda _: schema
        return QuickCheck(schema, self._formats).accepts


def _is_in_doubt(_value: object) -> bool:
    return False

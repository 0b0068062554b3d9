"""Says what an edit changed, field by field, in a size that does not depend on the manifest's."""

from collections.abc import Iterator
from itertools import compress, count, islice
from operator import ne
from typing import Any

from msgspec import json

from orchestrator.model.records.cluster import FieldChange
from orchestrator.model.spec.item_types import untyped
from orchestrator.model.spec.specs import SHEETS, Document
from orchestrator.model.values import pluralize

_MOST_CHANGES = 20
_LONGEST_VALUE = 300
_MOST_IN_MESSAGE = 3
_LONGEST_IN_MESSAGE = 60


def differences(old: Document, new: Document) -> list[FieldChange]:
    """Lists the fields in which two manifests of a job differ. If there are many, the last entry counts the rest."""
    found = _in_manifest(untyped(old), untyped(new))
    changes = [
        FieldChange(_cut(field, _LONGEST_VALUE), _bounded(before), _bounded(after))
        for field, before, after in islice(found, _MOST_CHANGES)
    ]
    if others := sum(1 for _ in found):
        changes.append(FieldChange("...", None, pluralize(others, "more change")))
    return changes


def with_differences(message: str, changes: list[FieldChange]) -> str:
    """Adds the first few changes to an event's message."""
    phrases = [_phrase(change) for change in changes[:_MOST_IN_MESSAGE]]
    if len(changes) > _MOST_IN_MESSAGE:
        phrases.append("and more")
    return f"{message} ({'; '.join(phrases)})" if phrases else message


def _phrase(change: FieldChange) -> str:
    # Messages go to the controller's log, and the values of `env` may be secrets.
    if "env" in change.field.split("."):
        return f"{change.field} changed"
    if any('"env":' in _as_text(value) for value in (change.old, change.new)):
        if change.old is None:
            return f"{change.field} added"
        return f"{change.field} removed" if change.new is None else f"{change.field} changed"
    return f"{change.field}: {_in_words(change.old)} -> {_in_words(change.new)}"


def _in_words(value: Any) -> str:
    return "unset" if value is None else _cut(json.encode(value).decode(), _LONGEST_IN_MESSAGE)


def _in_manifest(old: Document, new: Document) -> Iterator[tuple[str, Any, Any]]:
    yield from _in_value("metadata", old["metadata"], new["metadata"])
    for field in old["spec"] | new["spec"]:
        before = old["spec"].get(field)
        after = new["spec"].get(field)
        if field == "tasks":
            yield from _in_tasks(before, after)
        elif field == SHEETS:
            yield from _in_sheets(before or {}, after or {})
        else:
            yield from _in_value(field, before, after)


def _in_value(field: str, old: Any, new: Any) -> Iterator[tuple[str, Any, Any]]:
    if old is new or old == new:
        return
    if isinstance(old, dict | None) and isinstance(new, dict | None) and (old or new):
        before = old or {}
        after = new or {}
        for key in before | after:
            yield from _in_value(f"{field}.{key}", before.get(key), after.get(key))
    else:
        yield field, old, new


def _in_tasks(old: list[Document], new: list[Document]) -> Iterator[tuple[str, Any, Any]]:
    before = {task["name"]: task for task in old}
    after = {task["name"]: task for task in new}
    for name in before | after:
        if name not in before or name not in after:
            yield f"tasks.{name}", before.get(name), after.get(name)
        elif before[name] is not after[name]:
            yield from _in_value(f"tasks.{name}", before[name], after[name])
    if [name for name in before if name in after] != [name for name in after if name in before]:
        yield "tasks", list(before), list(after)


def _in_sheets(old: dict[str, Document], new: dict[str, Document]) -> Iterator[tuple[str, Any, Any]]:
    for name in old | new:
        field = f"{SHEETS}.{name}"
        if name not in old or name not in new:
            yield field, _size_of(old.get(name)), _size_of(new.get(name))
        elif old[name] is not new[name]:
            yield from _in_value(f"{field}.columns", old[name].get("columns"), new[name].get("columns"))
            if (row := _first_difference(_rows_of(old[name]), _rows_of(new[name]))) is not None:
                yield field, _size_of(old[name]), f"{_size_of(new[name])}; the first to differ is row {row:,}"


def _rows_of(sheet: Document) -> list[Any]:
    rows: list[Any] = sheet["rows"] if "rows" in sheet else sheet["values"]
    return rows


def _size_of(sheet: Document | None) -> str | None:
    return None if sheet is None else pluralize(len(_rows_of(sheet)), "row")


def _first_difference(old: list[Any], new: list[Any]) -> int | None:
    """Returns the first place, counted from 1, at which two lists differ."""
    after_shorter = None if len(old) == len(new) else min(len(old), len(new)) + 1
    return next(compress(count(1), map(ne, old, new)), after_shorter)


def _bounded(value: Any) -> Any:
    """Returns a short value as it is, and the start of a long one as text."""
    text = _as_text(value)
    return value if len(text) <= _LONGEST_VALUE else _cut(text, _LONGEST_VALUE)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.encode(value).decode()


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."

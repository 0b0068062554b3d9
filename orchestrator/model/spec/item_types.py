"""Which values of a manifest's items were written as numbers, booleans or nulls, for ORCHESTRATOR_ITEM_JSON.

Items are text everywhere else, and are identified as text. So their types travel beside them, as a mask for each item:
one character for each of its values, depth first and with keys sorted. A task's masks are in its document under
`ITEM_TYPES`, in the shape of its sweep's `values` or `matrix`.
"""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Struct

from orchestrator.model.spec.sweeps import Item, item_key

ITEM_TYPES = "itemTypes"
TYPED = "1"
TEXT = "0"

# YAML 1.2's decimal numbers, less those with a leading zero or plus, which are more often codes than amounts.
_NUMBER = re.compile(
    r"(?P<sign>-?)(?=\.?[0-9])(?P<whole>0|[1-9][0-9]*)?(?P<fraction>\.[0-9]*)?(?P<power>[eE][-+]?[0-9]+)?"
)
_WORDS = {
    **dict.fromkeys(("true", "True", "TRUE"), "true"),
    **dict.fromkeys(("false", "False", "FALSE"), "false"),
    **dict.fromkeys(("null", "Null", "NULL", "~", ""), "null"),
}


class Unquoted(str):
    """Text that must be written to YAML with no quotes, to keep its type."""


class Quoted(str):
    """Text that must be written to YAML in quotes, to stay text."""


def json_literal(text: str) -> str | None:
    """Returns the JSON for an unquoted number, boolean or null, or None if this is other text. No digit is lost."""
    number = _NUMBER.fullmatch(text)
    if number is None:
        return _WORDS.get(text)
    fraction = ".0" if number["fraction"] == "." else number["fraction"] or ""
    return f"{number['sign']}{number['whole'] or 0}{fraction}{number['power'] or ''}"


def item_json(item: Item, mask: str) -> str:
    """Returns an item as JSON, with the types that its mask gives."""

    def as_json(text: str, is_typed: bool) -> object:
        literal = json_literal(text) if is_typed else None
        return text if literal is None else msgspec.Raw(literal)

    return msgspec.json.encode(_converted(item, iter(mask), as_json) if mask else item).decode()


def _converted(item: Item, mask: Iterator[str], convert: Callable[[str, bool], object]) -> Any:
    """Returns an item with each of its texts converted. `convert` is also told whether the mask marks that text."""
    if isinstance(item, list):
        return [_converted(entry, mask, convert) for entry in item]
    if isinstance(item, dict):
        converted = {name: _converted(item[name], mask, convert) for name in sorted(item)}
        return {name: converted[name] for name in item}
    is_typed = next(mask, TEXT) == TYPED
    return convert(item, is_typed) if isinstance(item, str) else item


class _MaskedList(Struct, frozen=True, dict=True):
    items: list[Item]
    masks: list[str]

    def mask_of(self, item: Item) -> str:
        return self._by_item.get(item_key(item), "")

    @cached_property
    def _by_item(self) -> dict[bytes, str]:
        return dict(zip(map(item_key, self.items), self.masks, strict=False))


class ItemTypes(Struct, frozen=True):
    """The masks of one task's items."""

    values: _MaskedList | None = None
    axes: dict[str, _MaskedList] = {}

    def mask_of(self, item: Item) -> str:
        if self.values:
            return self.values.mask_of(item)
        return "".join([self.axes[name].mask_of(item[name]) for name in sorted(self.axes)])


def item_types_of(task: dict[str, Any]) -> ItemTypes | None:
    """Returns the masks of a task's items, or None if they are all text."""
    masks = task.get(ITEM_TYPES)
    if masks is None:
        return None
    sweep = task["sweep"]
    if "values" in masks:
        return ItemTypes(values=_MaskedList(sweep["values"], masks["values"]))
    return ItemTypes(axes={name: _MaskedList(items, masks["matrix"][name]) for name, items in sweep["matrix"].items()})


def untyped_task(task: dict[str, Any]) -> dict[str, Any]:
    return {field: value for field, value in task.items() if field != ITEM_TYPES} if ITEM_TYPES in task else task


def untyped(document: dict[str, Any]) -> dict[str, Any]:
    """Returns a job's manifest without the masks of its items."""
    return _with_tasks(document, untyped_task)


def as_written(document: dict[str, Any]) -> dict[str, Any]:
    """Returns a job's manifest for writing as YAML: it has no masks, and its items say which of them need quotes.

    The manifest need not be valid, since a request may hold anything.
    """
    return _with_tasks(document, _written_task)


def _with_tasks(document: dict[str, Any], change: Callable[[dict[str, Any]], dict[str, Any]]) -> dict[str, Any]:
    tasks = document["spec"].get("tasks")
    if not isinstance(tasks, list):
        return document
    changed = [change(task) if isinstance(task, dict) else task for task in tasks]
    return document | {"spec": document["spec"] | {"tasks": changed}}


def _written_task(task: dict[str, Any]) -> dict[str, Any]:
    masks = task.get(ITEM_TYPES)
    task = untyped_task(task)
    if not isinstance(task.get("sweep"), dict):
        return task
    sweep = dict(task["sweep"])
    if "values" in sweep:
        sweep["values"] = _written_list(sweep["values"], _part_of(masks, "values"))
    if isinstance(sweep.get("matrix"), dict):
        by_axis = _part_of(masks, "matrix")
        sweep["matrix"] = {name: _written_list(one, _part_of(by_axis, name)) for name, one in sweep["matrix"].items()}
    return task | {"sweep": sweep}


def _part_of(masks: object, name: str) -> object:
    return masks.get(name) if isinstance(masks, dict) else None


def _written_list(items: object, masks: object) -> object:
    joined = "".join(map(str, masks)) if isinstance(masks, list) else ""
    return _converted(items, iter(joined), _written_text)


def _written_text(text: str, is_typed: bool) -> str:
    if json_literal(text) is None:
        return text
    return Unquoted(text) if is_typed else Quoted(text)


def add_representers(dumper: Any) -> None:
    """Teaches a subclass of PyYAML's dumpers to write what `as_written` returns."""
    import yaml  # runners use the rest of this module, and never need it

    def represent_unquoted(dumper: Any, text: str) -> yaml.ScalarNode:
        # PyYAML leaves out the quotes only if the tag is the one that it would infer.
        return yaml.ScalarNode(dumper.resolve(yaml.ScalarNode, str(text), (True, False)), str(text))

    def represent_quoted(_dumper: Any, text: str) -> yaml.ScalarNode:
        return yaml.ScalarNode("tag:yaml.org,2002:str", str(text), style="'")

    dumper.add_representer(Unquoted, represent_unquoted)
    dumper.add_representer(Quoted, represent_quoted)

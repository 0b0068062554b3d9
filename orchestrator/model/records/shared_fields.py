"""The fields by which `each` ties two sweeps that are known by different fields, and the items' values in them."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import product, repeat
from operator import itemgetter
from typing import NamedTuple

from orchestrator.model.spec.column_names import folded, spelled
from orchestrator.model.spec.sweeps import (
    IndexSweep,
    Item,
    MatrixSweep,
    Sweep,
    TableSweep,
    ValuesSweep,
    item_key,
    key_of,
)


class SharedFields(NamedTuple):
    """The fields that two sweeps are both known by, in one order, as each of them spells them."""

    parent: list[str]
    child: list[str]


def pairs_whole_items(parent: Sweep, child: Sweep) -> bool:
    """Says whether two sweeps know their items in the same way, so that an item follows only its equal."""
    if isinstance(parent, MatrixSweep) and isinstance(child, MatrixSweep):
        return set(known_by(parent)) == set(known_by(child))
    return sorted(map(folded, key_of(parent))) == sorted(map(folded, key_of(child)))


def known_by(sweep: Sweep) -> list[str]:
    """Returns the fields that tell a sweep's items apart: its key, its axes, or else all that its items have."""
    if isinstance(sweep, IndexSweep):
        return []
    if isinstance(sweep, MatrixSweep):
        return [name for name, _ in sweep.axes]
    if sweep.key:
        return sweep.key
    if isinstance(sweep, TableSweep):
        return sweep.columns
    return list(dict.fromkeys(name for item in sweep.values if isinstance(item, dict) for name in item))


def shared_fields(parent: Sweep, child: Sweep) -> SharedFields | None:
    """Returns the fields on which items must agree, or None if the sweeps pair whole items or share no field."""
    if pairs_whole_items(parent, child):
        return None
    parent_fields = known_by(parent)
    shared = SharedFields([], [])
    for field in known_by(child):
        if (name := spelled(field, parent_fields)) is not None:
            shared.parent.append(name)
            shared.child.append(field)
    return shared if shared.child else None


def shared_values(sweep: Sweep, fields: list[str]) -> Iterable[Hashable]:
    """Returns, for each item in order, something that is equal for the items of any sweep that agree on the fields."""
    if isinstance(sweep, MatrixSweep):
        return _matrix_values(sweep, fields)
    columns: list[Sequence[Hashable]]
    if isinstance(sweep, TableSweep):
        columns = [sweep.column(field) for field in fields]
    elif isinstance(sweep, ValuesSweep):
        columns = [[_hashable(field_of(item, field)) for item in sweep.values] for field in fields]
    else:
        return repeat(None, sweep.size)
    return columns[0] if len(columns) == 1 else zip(*columns, strict=True)


def field_of(item: Item, field: str) -> Item:
    """Returns an item's value in a field, however it spells the name, or None if it has no such field."""
    name = spelled(field, item) if isinstance(item, dict) else None
    return None if name is None else item[name]


def _matrix_values(matrix: MatrixSweep, fields: list[str]) -> Iterable[Hashable]:
    axes = known_by(matrix)
    names = [spelled(field, axes) for field in fields]
    places = [axes.index(name) for name in names if name is not None]
    if len(places) < len(fields):
        return repeat(None, matrix.size)
    combinations = product(*(map(_hashable, values) for _, values in matrix.axes))
    return map(itemgetter(*places), combinations)


def _hashable(value: Item) -> Hashable:
    return value if value is None or isinstance(value, str) else item_key(value)

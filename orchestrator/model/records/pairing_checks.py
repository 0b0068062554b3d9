"""Why one sweep cannot follow another with `each`: for the way in which they know their items, or for those items."""

from typing import NamedTuple

from orchestrator.model.number_sets import NO
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.shared_fields import (
    SharedFields,
    field_of,
    known_by,
    pairs_whole_items,
    shared_fields,
    shared_values,
)
from orchestrator.model.spec.sweeps import (
    IndexSweep,
    ListedSweep,
    MatrixSweep,
    RangeSweep,
    Sweep,
    chunk_size_of,
    folded,
    item_shown,
)

MAX_GROUPED_MATRIX = 1_000_000  # items; a matrix is listed in order to group them

SAME_SWEEP = "give both tasks the same sweep, or remove each"
_COMMON_KEY = "give both sweeps a key or an axis with a field in common, or remove each"


class Unpaired(NamedTuple):
    why: str  # it calls the parent "that task"
    remedy: str


def unpaired_keys(child: Sweep, parent: Sweep) -> Unpaired | None:
    """Returns why the two kinds of sweep, with their keys or axes, cannot be linked, whatever rows they have."""
    if isinstance(child, IndexSweep) != isinstance(parent, IndexSweep):
        return Unpaired("only one of the two sweeps is a range", SAME_SWEEP)
    if (chunk_size_of(child) or chunk_size_of(parent)) and child != parent:
        return Unpaired("their chunks differ", "give both tasks the same frames and the same chunk, or remove each")
    if pairs_whole_items(parent, child):
        return None
    if not shared_fields(parent, child) and not any(map(_has_unknown_fields, (child, parent))):
        why = f"they share no field, as its items are known by {_fields(child)} and that task's by {_fields(parent)}"
        return Unpaired(why, _COMMON_KEY)
    for sweep in (child, parent):
        if isinstance(sweep, MatrixSweep) and sweep.size > MAX_GROUPED_MATRIX:
            why = f"a matrix has {sweep.size:,} items; the limit is {MAX_GROUPED_MATRIX:,} when the fields differ"
            return Unpaired(why, "give both tasks the same axes, split the matrix over several tasks, or remove each")
    return None


def unpaired_items(child: Sweep, parent: Sweep) -> Unpaired | None:
    """Returns why an item of the child has no item to follow. The sweeps must have passed `unpaired_keys`."""
    if child == parent:
        return None
    if fields := shared_fields(parent, child):
        return _ungrouped(child, parent, fields)
    if isinstance(child, RangeSweep) and isinstance(parent, RangeSweep):
        ends = (child.item_at(position) for position in (0, min(1, child.size - 1), child.size - 1))
        missing = next((item for item in ends if parent.position_of(item) is None), None)
    else:
        position = Numbering.of(parent).matching(child).positions().find(NO)
        missing = child.item_at(position) if position >= 0 else None
    if missing is None:
        return None
    child_fields = set(map(folded, known_by(child)))
    parent_fields = set(map(folded, known_by(parent)))
    needs_key = child_fields != parent_fields and child_fields & parent_fields
    remedy = "to link them by the fields that they share, give each sheet or list a key" if needs_key else SAME_SWEEP
    return Unpaired(f"that task has no item {item_shown(missing)}", remedy)


def _ungrouped(child: Sweep, parent: Sweep, fields: SharedFields) -> Unpaired | None:
    present = set(shared_values(parent, fields.parent))
    position = bytes(map(present.__contains__, shared_values(child, fields.child))).find(0)
    if position < 0:
        return None
    item = child.item_at(position)
    missing = {field: field_of(item, field) for field in fields.child}
    return Unpaired(f"that task has no item with {item_shown(missing)}", "add one there, or remove it here")


def _has_unknown_fields(sweep: Sweep) -> bool:
    """Says whether a sweep has neither a key nor an item from which to learn its fields."""
    return isinstance(sweep, ListedSweep) and not sweep.size and not known_by(sweep)


def _fields(sweep: Sweep) -> str:
    fields = known_by(sweep)
    return f"[{', '.join(fields)[:80]}]" if fields else "their plain values"

"""Sweeps as sequences that are computed, never listed, so that ten million items cost nothing."""

import math
from collections.abc import Hashable, Mapping
from functools import cached_property
from itertools import pairwise
from operator import itemgetter
from typing import Any

import msgspec
from msgspec import Struct

from orchestrator.model.errors import UserError
from orchestrator.model.spec.column_names import fields_named, spelled
from orchestrator.model.spec.column_names import folded as folded
from orchestrator.model.spec.frame_lists import checked_range, parse_entries, parse_frames
from orchestrator.model.spec.frame_sets import FrameSet, Stretch
from orchestrator.model.spec.sheet_names import SHEET_OPTIONS, sheet_name
from orchestrator.model.values import as_list

MAX_SUBTASKS = 10_000_000

# Text as typed, or mappings and lists of it. A range's items are numbers.
Item = Any


class SweepTooLarge(UserError):
    """A sweep has more than `MAX_SUBTASKS` items."""


def item_key(item: Item) -> bytes:
    """Returns what an item is known by: its value, whatever the order of its keys."""
    return msgspec.json.encode(item, order="sorted")


def item_text(item: Item) -> str:
    return ", ".join(f"{key}={value}" for key, value in item.items()) if isinstance(item, dict) else str(item)


def item_shown(item: Item) -> str:
    """Returns an item as a message quotes it."""
    return item_key(item).decode()[:80]


def item_word(item: Item, key: list[str]) -> str:
    """Returns an item as one word: its value, or the one field that it is known by, or else its JSON."""
    if isinstance(item, dict):
        known_by = list((fields_named(item, key) if key else item).values())
        if len(known_by) == 1:
            item = known_by[0]
    return item if isinstance(item, str) else msgspec.json.encode(item).decode()


def differing_fields(old: Item, new: Item) -> set[str]:
    """Returns the folded names of the fields in which two items differ. An empty cell is the same as none."""
    if old == new or not (isinstance(old, dict) and isinstance(new, dict)):
        return set()
    before = _filled(old)
    after = _filled(new)
    return {name for name in before | after if before.get(name) != after.get(name)}


def _filled(item: dict[str, Item]) -> dict[str, Item]:
    return {folded(name): value for name, value in item.items() if value != ""}


def _others(columns: list[str], fields: list[str]) -> set[str]:
    """Returns the columns that none of these fields stands for."""
    return set(columns).difference(spelled(field, columns) for field in fields)


def _positions(items: list[Item]) -> dict[bytes, int]:
    return {item_key(item): position for position, item in enumerate(items)}


class RangeSweep(Struct, tag="range", frozen=True):
    start: int
    end: int
    step: int = 1

    @property
    def size(self) -> int:
        return (self.end - self.start) // self.step + 1

    def item_at(self, position: int) -> Item:
        return self.start + position * self.step

    def position_of(self, item: Item) -> int | None:
        position, remainder = divmod(item - self.start, self.step)
        return position if remainder == 0 and 0 <= position < self.size else None

    @property
    def indexes(self) -> FrameSet:
        return FrameSet((Stretch.of(range(self.start, self.end + 1, self.step)),))


class FrameSweep(Struct, tag="frames", frozen=True, dict=True, omit_defaults=True):
    """A frame list that is more than one range, or that is cut into chunks. A chunk is known by its first frame."""

    frames: FrameSet
    chunk: int = 0  # frames for each sub-task, or 0 if the sweep has no `chunk`
    # Positions among the frames at which a chunk starts although the one before it is not full. Edits make them.
    restarts: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return self.indexes.size

    def item_at(self, position: int) -> Item:
        return self.indexes.frame_at(position)

    def position_of(self, item: Item) -> int | None:
        return self.indexes.position_of(item)

    @property
    def chunk_starts(self) -> list[range]:
        """The positions among the frames at which chunks start."""
        return [range(start, stop, self.chunk or 1) for start, stop in pairwise((0, *self.restarts, self.frames.size))]

    @cached_property
    def indexes(self) -> FrameSet:
        if self.chunk <= 1:
            return self.frames
        parts = map(self.frames.at_positions, self.chunk_starts)
        return FrameSet.of(stretch for part in parts for stretch in part.stretches)

    def frames_of(self, positions: range) -> FrameSet:
        """Returns the frames of some neighbouring sub-tasks."""
        start = self.frames.count_below(self.item_at(positions.start))
        is_to_end = positions.stop == self.size
        stop = self.frames.size if is_to_end else self.frames.count_below(self.item_at(positions.stop))
        return self.frames.at_positions(range(start, stop))

    def given_item(self, position: int) -> Item:
        """Returns the item that a sub-task is given: its frame or, for a chunk, its frames as a frame list."""
        return str(self.frames_of(range(position, position + 1))) if self.chunk else self.item_at(position)


class ValuesSweep(Struct, tag="values", frozen=True, dict=True):
    values: list[Item]
    key: list[str] = []

    @property
    def size(self) -> int:
        return len(self.values)

    def item_at(self, position: int) -> Item:
        return self.values[position]

    def position_of(self, item: Item) -> int | None:
        return self._lookup.get(self.identity(item))

    @property
    def entries(self) -> list[Any]:
        return self.values

    def identity(self, item: Item) -> Hashable:
        return item_key([item.get(name) for name in self.key] if self.key and isinstance(item, dict) else item)

    def spelling(self, field: str) -> str:
        """Returns the form in which the names of fields are compared."""
        return field

    def positions_in(self, matrix: "MatrixSweep") -> list[int | None]:
        """Returns, for each item, the position of the matrix's item that is made of the fields that it is known by."""
        if not self.key:
            return list(map(matrix.position_of, self.values))
        return [matrix.position_of({name: item.get(name) for name in self.key}) for item in self.values]

    @cached_property
    def _lookup(self) -> dict[Hashable, int]:
        return {self.identity(item): position for position, item in enumerate(self.values)}


class TableSweep(Struct, tag="table", frozen=True, dict=True):
    """The rows of a sheet. Neither the order of its columns nor the spelling of their names tells items apart."""

    columns: list[str]
    rows: list[list[str]]
    key: list[str] = []

    @property
    def size(self) -> int:
        return len(self.rows)

    def item_at(self, position: int) -> Item:
        return dict(zip(self.columns, self.rows[position], strict=True))

    def position_of(self, item: Item) -> int | None:
        return self._lookup.get(self.identity(item)) if isinstance(item, dict) else None

    @property
    def entries(self) -> list[Any]:
        return self.rows

    def identity(self, item: Item) -> Hashable:
        """Returns what an item is known by, or None if no row could equal it."""
        cells = _filled(item)
        found = tuple(item.get(name, cells.get(folded(name), "")) for name in self._known_by)
        has_more = not self.key and sum(value != "" for value in item.values()) > len(found) - found.count("")
        return None if has_more or not all(isinstance(cell, str) for cell in found) else found

    def spelling(self, field: str) -> str:
        """Returns the form in which the names of columns are compared."""
        return folded(field)

    def positions_in(self, matrix: "MatrixSweep") -> list[int | None]:
        """Returns, for each row, the position of the matrix's item that is made of the cells that it is known by."""
        found: list[int | None] = [0] * self.size
        for name, values in matrix.axes:
            places = {value: at for at, value in enumerate(values) if isinstance(value, str)}
            pairs = zip(found, map(places.get, self.column(name)), strict=True)
            found = [None if so_far is None or at is None else so_far * len(values) + at for so_far, at in pairs]
        return self.unless_filled(found, _others(self._known_by, [name for name, _ in matrix.axes]))

    def column(self, field: str) -> list[str]:
        """Returns the cells of the column that a name stands for. One that the sheet lacks is empty in every row."""
        name = spelled(field, self.columns)
        return [""] * self.size if name is None else list(map(itemgetter(self.columns.index(name)), self.rows))

    def positions_of(self, other: "TableSweep") -> list[int | None]:
        """Returns what `position_of` would for each row of another sheet, at a fraction of the cost."""
        found = list(map(self._lookup.get, zip(*map(other.column, self._known_by), strict=True)))
        return found if self.key else other.unless_filled(found, _others(other.columns, self._known_by))

    @property
    def has_distinct_rows(self) -> bool:
        """Says whether every row has its whole key, and no two rows are the same item."""
        return len(self._lookup) == self.size and all(all(self.column(name)) for name in self.key)

    def unless_filled(self, found: list[int | None], fields: set[str]) -> list[int | None]:
        """Puts None for each row that has something in one of these columns."""
        for field in fields:
            found = [None if cell else position for position, cell in zip(found, self.column(field), strict=True)]
        return found

    @cached_property
    def _known_by(self) -> list[str]:
        return self.key or self.columns

    @cached_property
    def _lookup(self) -> dict[Hashable, int]:
        identities = zip(*map(self.column, self._known_by), strict=True)
        return {identity: position for position, identity in enumerate(identities)}


class MatrixSweep(Struct, tag="matrix", frozen=True, dict=True):
    """Every combination of the axes, the last axis fastest."""

    axes: list[tuple[str, list[Item]]]

    @property
    def size(self) -> int:
        return math.prod(len(values) for _, values in self.axes)

    def item_at(self, position: int) -> Item:
        chosen = []
        for name, values in reversed(self.axes):
            position, choice = divmod(position, len(values))
            chosen.append((name, values[choice]))
        return dict(reversed(chosen))

    def position_of(self, item: Item) -> int | None:
        if not isinstance(item, dict) or item.keys() != self.choices.keys():
            return None
        position = 0
        for name, choices in self.choices.items():
            choice = choices.get(item_key(item[name]))
            if choice is None:
                return None
            position = position * len(choices) + choice
        return position

    @cached_property
    def choices(self) -> dict[str, dict[bytes, int]]:
        """The position of each value, by axis."""
        return {name: _positions(values) for name, values in self.axes}


ListedSweep = ValuesSweep | TableSweep
IndexSweep = RangeSweep | FrameSweep  # its items are known by their indexes
ComputedSweep = IndexSweep | MatrixSweep
Sweep = ComputedSweep | ListedSweep


def parse_range(value: str | int) -> IndexSweep:
    """Reads a range or a frame list."""
    text = str(value)
    entries = parse_entries(text)
    frames = entries[0] if len(entries) == 1 else parse_frames(text).as_range
    return RangeSweep(frames.start, frames.stop - 1, frames.step) if frames else FrameSweep(parse_frames(text))


def parse_sweep(declared: str | int | dict[str, Any], sheets: Mapping[str, Any] = {}) -> Sweep:
    if isinstance(declared, dict):
        form = {field: value for field, value in declared.items() if field != "order"}
        sweep = _parse_frames_form(form) if form.keys() & {"frames", "chunk"} else _parse_form(form, sheets)
    else:
        sweep = parse_range(declared)
    if sweep.size > MAX_SUBTASKS:
        size = f"{sweep.size:,}" if sweep.size < 10**18 else "more than 10^18"
        raise SweepTooLarge(
            f"the sweep has {size} sub-tasks; the limit is {MAX_SUBTASKS:,}",
            "let each sub-task do more of the work, or split the sweep over several tasks",
        )
    if isinstance(sweep, FrameSweep) and sweep.frames.size > MAX_SUBTASKS:
        message = f"the sweep has {sweep.frames.size:,} frames; the limit is {MAX_SUBTASKS:,}"
        raise SweepTooLarge(message, "use a range with a step, such as 1-100000000:1000, and no chunk")
    return sweep


def has_preview_order(declared: str | int | dict[str, Any] | None) -> bool:
    return isinstance(declared, dict) and declared.get("order") == "Preview"


def chunk_size_of(sweep: Sweep | None) -> int:
    """Returns a sweep's `chunk`, or 0 if it has none."""
    return sweep.chunk if isinstance(sweep, FrameSweep) else 0


def listed_sweep(data: Mapping[str, Any], key: list[str]) -> ListedSweep:
    """Returns the sweep over `values`, or over `columns` and `rows`."""
    return ValuesSweep(data["values"], key) if "values" in data else TableSweep(data["columns"], data["rows"], key)


def generated_name(writer: str, file: str) -> str:
    """Returns the name, among a job's sheets, of one that a task writes. No file can have that name."""
    return f"{writer}\0{file}"


def _parse_frames_form(declared: dict[str, Any]) -> IndexSweep:
    form = declared.keys() - {"chunk"}
    if form == {"frames"}:
        sweep = parse_range(declared["frames"])
    elif form - {"step"} == {"start", "end"}:
        sweep = _checked_range(declared["start"], declared["end"], declared.get("step", 1))
    elif "frames" in form:
        other = min(form - {"frames"})
        remedy = "write it in the frame list, as in 1-100x2" if other == "step" else "remove one of the two"
        raise UserError(f"a sweep over frames cannot have {other}", remedy)
    else:
        raise UserError("chunk is only for a sweep over frames", "write it like {frames: 1-100, chunk: 8}")
    return FrameSweep(sweep.indexes, declared["chunk"]) if "chunk" in declared else sweep


def _parse_form(declared: dict[str, Any], sheets: Mapping[str, Any]) -> Sweep:
    form = declared.keys() - {"key", *SHEET_OPTIONS}
    key = as_list(declared.get("key"))
    if form == {"values"}:
        return listed_sweep(declared, key)
    if form == {"file"} or form == {"glob"}:
        return listed_sweep(sheets[sheet_name(declared)], key)
    if form == {"file", "from"}:  # it has no items until that task has written them
        return listed_sweep(sheets.get(generated_name(declared["from"], sheet_name(declared)), {"values": []}), key)
    if "from" in form and "file" not in form:
        raise UserError("from needs the file that that task writes", "write it like {file: chunks.csv, from: split}")
    if key and not form & {"values", "file"}:
        raise UserError("key is only for a sweep over values or a file", "remove it")
    if declared.keys() == {"matrix"}:
        return MatrixSweep(list(declared["matrix"].items()))
    if declared.keys() - {"step"} == {"start", "end"}:
        return _checked_range(declared["start"], declared["end"], declared.get("step", 1))
    if declared and declared.keys() <= {"start", "end", "step"}:
        raise UserError("a range needs both start and end", "write it like {start: 1, end: 100}")
    raise UserError(
        "a sweep takes exactly one form", "give start and end (and step), or values, or matrix, or file, or glob"
    )


def _checked_range(start: int, end: int, step: int) -> RangeSweep:
    checked_range(start, end, step)
    return RangeSweep(start, end, step)


def key_of(sweep: Sweep) -> list[str]:
    """Returns the fields that a sweep's `key` names. Only a list or a sheet can have any."""
    return sweep.key if isinstance(sweep, ListedSweep) else []

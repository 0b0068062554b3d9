"""Finds the sub-tasks for which two versions of a task render alike, so that an edit outdates only the others."""

from collections import deque
from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple

from jinja2 import nodes

from orchestrator.model.errors import UserError
from orchestrator.model.number_sets import Span
from orchestrator.model.spec.specs import Program, TaskKind
from orchestrator.model.spec.sweeps import Item
from orchestrator.placeholders.program import RUN_FIELDS, CompiledProgram, Field, FieldError, Setting, holes_of
from orchestrator.placeholders.scan import Hole
from orchestrator.placeholders.terms import Constant, Interval, Operation, Term, operations_in, reads_index, term_of
from orchestrator.placeholders.values import to_text

_UNKNOWN_NAMES = frozenset({"attempt", "node", "tasks"})  # a finished sub-task's values for these are not kept here
_MOST_INTERVALS = 500


class _Hole(NamedTuple):
    field: Field
    hole: Hole
    term: Term


class Rendering:
    """One version of a task, compiled so that its sub-tasks can be compared."""

    def __init__(self, program: Program, setting: Setting, fields: Collection[str] = RUN_FIELDS) -> None:
        self.compiled = CompiledProgram(program, setting, _raise_unless_in_shell).with_sample_lists(1)
        self.fields = sorted((field for field in self.compiled.fields if field[0] in fields), key=str)
        names = self.compiled.names(0, "", 1)
        constants = {name: names[name] for name in ("job", "task", "vars")}
        is_item_the_index = program.kind is TaskKind.RANGE and not program.is_chunked
        index_names = frozenset({"index", "item"} if is_item_the_index else {"index"})
        self.holes = [
            _Hole(field, hole, term_of(hole.expression, constants, index_names))
            for field in self.fields
            for hole in holes_of(self.compiled.fields[field])
        ]
        self.layout = [
            [
                piece if isinstance(piece, str) else [piece.expression.final_filter]
                for piece in self.compiled.fields[field]
            ]
            for field in self.fields
        ]

    @property
    def mixes_item_with_unknowns(self) -> bool:
        """Whether a placeholder reads both the item and something that is not known here, such as the node."""
        names = (hole.hole.expression.names for hole in self.holes)
        return any("item" in read and read & _UNKNOWN_NAMES for read in names)

    def texts(self, index: int, item: Item) -> tuple[list[str], dict[str, str]] | None:
        """Returns a sub-task's fields and the variables that they refer to, or None if it cannot be rendered."""
        try:
            names = self.compiled.names(index, item, 1)
            values: dict[str, str] = {}
            texts = [self.compiled.render_field(field, names, values) for field in self.fields]
            if self.compiled.program.is_chunked and ("outputs", 0) in self.fields:  # the later frames have outputs too
                texts.append(str(item))
            return texts, values
        except UserError:
            return None


class Comparison:
    """An earlier and a later version of a task. In doubt, it says that a sub-task would run differently."""

    def __init__(self, old: Program, new: Program, setting: Setting, fields: Collection[str] = RUN_FIELDS) -> None:
        self._old = Rendering(old, setting, fields)
        self._new = Rendering(new, setting, fields)
        self.is_possible = (
            old.templating == new.templating
            and old.is_chunked == new.is_chunked
            and (old.shell == new.shell or "command" not in fields)
            and self._old.fields == self._new.fields
            and _holes_with_unknowns(self._old) == _holes_with_unknowns(self._new)
        )
        # With the same text around the same number of holes, only the holes that differ need be looked at.
        self._has_same_layout = self._old.layout == self._new.layout
        pairs = zip(self._old.holes, self._new.holes, strict=True) if self._has_same_layout else ()
        self._changed = [(before, after) for before, after in pairs if _shown(before.term) != _shown(after.term)]
        self._item_fields = _item_fields_read([hole.term for pair in self._changed for hole in pair])

    @property
    def is_same_for_all(self) -> bool:
        return self.is_possible and self._has_same_layout and not self._changed

    @property
    def changes_common_text(self) -> bool:
        """Whether the change is to text that all sub-tasks share, so that a few which differ speak for all."""
        if not self._has_same_layout:
            return True
        return any(isinstance(old.term, Constant) and isinstance(new.term, Constant) for old, new in self._changed)

    def same_intervals(self, first: int, last: int) -> Iterator[Span]:
        """Yields intervals of indexes that certainly render alike, at a cost that hardly depends on their size."""
        if not self._has_same_layout:
            return
        pending = deque([(first, last)])
        for _ in range(_MOST_INTERVALS):
            if not pending:
                return
            low, high = pending.popleft()
            interval = Interval(low, high)
            simplified = [(interval.simplify(old.term), interval.simplify(new.term)) for old, new in self._changed]
            if all(_shown(old) == _shown(new) for old, new in simplified):
                yield low, high
            elif interval.has_open_choice:
                middle = (low + high) // 2
                pending += [(low, middle), (middle + 1, high)]

    def case_of(self, index: int, item: Item) -> Hashable:
        """Returns a key that is equal for sub-tasks on which `renders_alike` must agree."""
        if self._has_same_layout and self._item_fields is not None and isinstance(item, dict):
            return repr([item.get(name) for name in self._item_fields])
        return index

    def renders_alike(self, index: int, item: Item) -> bool:
        if not self._has_same_layout:
            texts = self._old.texts(index, item)
            return texts is not None and texts == self._new.texts(index, item)
        try:
            old_names = self._old.compiled.names(index, item, 1)
            new_names = self._new.compiled.names(index, item, 1)
            return all(
                old.hole.expression.render(old_names) == new.hole.expression.render(new_names)
                for old, new in self._changed
            )
        except UserError:
            return False


def _raise_unless_in_shell(error: FieldError) -> None:
    """Lets a faulty `shell` pass. The first release accepted any text there, and its jobs must stay editable."""
    if error.field[0] != "shell":
        raise error


def _holes_with_unknowns(version: Rendering) -> list[tuple[Field, Term]]:
    return [(hole.field, hole.term) for hole in version.holes if hole.hole.expression.names & _UNKNOWN_NAMES]


def _shown(term: Term) -> Term | str:
    """Returns a constant as the text that it prints as, so that 60 equals "60", and any other term as it is."""
    if isinstance(term, Constant) and isinstance(term.value, str | int | float):
        return to_text(term.value)
    return term


def _item_fields_read(terms: list[Term]) -> list[str] | None:
    """Returns the fields of the item that some terms read, or None if they read the whole item or the index."""
    whole_item = Operation(nodes.Name, "item", ())
    operations = [operation for term in terms for operation in operations_in(term)]
    fields = [one.name for one in operations if one.kind is nodes.Getattr and one.operands == (whole_item,)]
    if len(fields) < operations.count(whole_item) or any(map(reads_index, terms)):
        return None
    return sorted(set(fields))

"""The keys by which people name items: an item's value, or the fields that tell it from the others of its sweep."""

from collections.abc import Callable, Iterable, Iterator

from orchestrator.model.errors import UserError
from orchestrator.model.number_sets import Numbers
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.shared_fields import field_of, known_by
from orchestrator.model.spec.column_names import fields_named
from orchestrator.model.spec.sweeps import ComputedSweep, Item, MatrixSweep, folded, item_text, key_of
from orchestrator.model.values import searchable

_MOST_MATCHES = 100  # values that differ only in case or accents multiply from axis to axis


def item_key_text(numbering: Numbering, number: int) -> str:
    return key_text_of(numbering, numbering.item(number))


def key_text_of(numbering: Numbering, item: Item) -> str:
    """Returns the key that an item has, or would have, among a task's items."""
    return _key_text(item, _key_fields(numbering))


def numbers_with_key(numbering: Numbering, key: str) -> list[int]:
    """Finds the sub-tasks whose items have a key. Letter case and accents count only if some key matches exactly."""
    fields = _key_fields(numbering)
    wanted = searchable(key)
    keys = {number: _key_text(numbering.item(number), fields) for number in _candidates(numbering, wanted)}
    similar = [number for number, text in keys.items() if searchable(text) == wanted]
    return [number for number in similar if keys[number] == key] or similar


def numbers_with_field(numbering: Numbering, text: str) -> Numbers:
    """Finds the sub-tasks whose items have a value as part of their key, such as all the lanes of one sample.

    The text is `FIELD=VALUE`, or the value alone. In a list or sheet with no key, that is sought in the first field.
    """
    sweep = numbering.sweeps[-1]
    fields = known_by(sweep)
    name, has_name, value = text.partition("=")
    if has_name and folded(name) in map(folded, fields):
        return numbers_with_values(numbering, {name: value})
    if not (key_of(sweep) or isinstance(sweep, MatrixSweep)):
        fields = fields[:1]
    found = {field: numbers for field in fields if (numbers := numbers_with_values(numbering, {field: text}))}
    if len(found) > 1:
        choices = " or ".join(f"{field}={text}" for field in found)
        raise UserError(f'"{text}" is a value of both {" and ".join(found)}', f"name the item as {choices}")
    return Numbers.union(found.values())


def item_label(numbering: Numbering, number: int) -> str | None:
    """Returns what a message says of a sub-task besides its index: its key, or a chunk's frames. A frame has none."""
    if numbering.is_range:
        return item if isinstance(item := numbering.item(number), str) else None
    return item_key_text(numbering, number)


def with_item(label: str, numbering: Numbering, number: int) -> str:
    """Adds a sub-task's item to its label, as in `map/2 (S02)`."""
    item = item_label(numbering, number)
    return label if item is None else f"{label} ({' '.join(item.split())[:80]})"


def numbers_with_values(
    numbering: Numbering, values: dict[str, str], normalized: Callable[[str], str] = str
) -> Numbers:
    """Finds the sub-tasks whose items have all of these values, by field. Texts are compared once `normalized`."""
    wanted = {field: normalized(value) for field, value in values.items()}

    def has_values(item: Item, fields: Iterable[str]) -> bool:
        found = ((field_of(item, field), wanted[field]) for field in fields)
        return all(value is not None and normalized(item_text(value)) == text for value, text in found)

    def narrowed_axis(name: str, choices: list[Item]) -> tuple[str, list[Item]]:
        fields = [field for field in wanted if folded(field) == folded(name)]
        return name, [one for one in choices if has_values({name: one}, fields)]

    parts = [Numbers.among([number for number in _listed(numbering) if has_values(numbering.item(number), wanted)])]
    for sweep in numbering.sweeps:
        if isinstance(sweep, MatrixSweep) and set(map(folded, wanted)) <= set(map(folded, known_by(sweep))):
            narrowed = MatrixSweep([narrowed_axis(*axis) for axis in sweep.axes])
            if narrowed.size:
                parts.append(Numbers.flagged(numbering.matching(narrowed).numbers()))
    return Numbers.union(parts)


def _listed(numbering: Numbering) -> Iterator[int]:
    """Yields the numbers whose items come from lists and sheets."""
    for segment in numbering.segments:
        if not isinstance(numbering.sweeps[segment.sweep], ComputedSweep):
            yield from range(segment.first, segment.first + segment.length)


def _key_fields(numbering: Numbering) -> set[str]:
    return set(key_of(numbering.sweeps[-1]))


def _key_text(item: Item, fields: set[str]) -> str:
    if not isinstance(item, dict):
        return item_text(item)
    key = fields_named(item, fields) or item
    return item_text(next(iter(key.values())) if len(key) == 1 else key)


def _candidates(numbering: Numbering, wanted: str) -> Iterator[int]:
    """Yields the numbers that may have a key. A matrix can be huge, so only its matching combinations are yielded."""
    yield from _listed(numbering)
    for sweep in numbering.sweeps:
        if isinstance(sweep, MatrixSweep) and (positions := _positions_in(sweep, wanted)):
            yield from filter(None, map(numbering.matching(sweep).number_at, positions))


def _positions_in(matrix: MatrixSweep, wanted: str) -> list[int]:
    """Returns the positions of the combinations with which a key starts, by matching it one axis after another."""
    matches = [(0, 0)]  # the position so far, and how much of the key that accounts for
    for axis, (name, values) in enumerate(matrix.axes):
        prefix = f"{', ' if axis else ''}{name}=" if len(matrix.axes) > 1 else ""
        texts = [searchable(f"{prefix}{value}") for value in values]
        matches = [
            (position * len(values) + choice, matched + len(text))
            for position, matched in matches
            for choice, text in enumerate(texts)
            if wanted.startswith(text, matched)
        ][:_MOST_MATCHES]
    return [position for position, _ in matches]

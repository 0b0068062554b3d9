"""The keys by which people name items: an item's value, or the fields that tell it from the others of its sweep."""

from collections.abc import Iterator

from orchestrator.model.records.numbering import Numbering
from orchestrator.model.spec.column_names import fields_named
from orchestrator.model.spec.sweeps import Item, MatrixSweep, RangeSweep, item_text, key_of
from orchestrator.model.values import searchable

_MOST_MATCHES = 100  # values that differ only in case or accents multiply from axis to axis


def item_key_text(numbering: Numbering, number: int) -> str:
    return _key_text(numbering.item(number), _key_fields(numbering))


def numbers_with_key(numbering: Numbering, key: str) -> list[int]:
    """Finds the sub-tasks whose items have a key. Letter case and accents count only if some key matches exactly."""
    fields = _key_fields(numbering)
    wanted = searchable(key)
    keys = {number: _key_text(numbering.item(number), fields) for number in _candidates(numbering, wanted)}
    similar = [number for number, text in keys.items() if searchable(text) == wanted]
    return [number for number in similar if keys[number] == key] or similar


def _key_fields(numbering: Numbering) -> set[str]:
    return set(key_of(numbering.sweeps[-1]))


def _key_text(item: Item, fields: set[str]) -> str:
    if not isinstance(item, dict):
        return item_text(item)
    known_by = fields_named(item, fields) or item
    return item_text(next(iter(known_by.values())) if len(known_by) == 1 else known_by)


def _candidates(numbering: Numbering, wanted: str) -> Iterator[int]:
    """Yields the numbers that may have a key. A matrix can be huge, so only its matching combinations are yielded."""
    for segment in numbering.segments:
        if not isinstance(numbering.sweeps[segment.sweep], MatrixSweep | RangeSweep):
            yield from range(segment.first, segment.first + segment.length)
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

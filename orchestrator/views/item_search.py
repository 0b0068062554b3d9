"""Reads a key of several fields as people type it: in any order, with any separators, or only in part."""

import re

from orchestrator.model.number_sets import Numbers
from orchestrator.model.records.item_keys import numbers_with_values
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.shared_fields import known_by
from orchestrator.model.spec.column_names import fields_named
from orchestrator.model.values import searchable

_SEPARATORS = ",;/ "  # the strongest first, since a value may hold a weaker one


def numbers_described(numbering: Numbering, text: str) -> Numbers:
    """Finds the sub-tasks that `lane=1 sample=liver`, `sample=liver`, `liver, 1` or `liver` stands for."""
    item = numbering.item(numbering.size) if numbering.size else None
    if not isinstance(item, dict):
        return Numbers()
    fields = list(fields_named(item, known_by(numbering.sweeps[-1])))  # in the order in which keys are shown
    typed = _normalized(text)
    for values in (_by_name(fields, typed), *(_by_position(fields, typed, one) for one in _SEPARATORS)):
        if values and (numbers := numbers_with_values(numbering, values, _normalized)):
            return numbers
    return Numbers()


def _by_name(fields: list[str], typed: str) -> dict[str, str]:
    """Returns the values in a text of the form `FIELD=VALUE ...`, or nothing if it has another form."""
    by_spelling = {_normalized(field): field for field in fields}
    names = "|".join(map(re.escape, by_spelling))
    before, *parts = re.split(rf"(?:^|[{_SEPARATORS}])({names}) ?[=:]", typed)
    values = {
        by_spelling.get(name, name): value.strip(",; ") for name, value in zip(parts[::2], parts[1::2], strict=True)
    }
    return values if not before and 2 * len(values) == len(parts) else {}


def _by_position(fields: list[str], typed: str, separator: str) -> dict[str, str]:
    """Returns the values of the first fields, or nothing if the text has too many or lacks the separator."""
    values = typed.split(separator)
    is_tried = len(values) > 1 or separator == _SEPARATORS[0]  # each try reads every item
    return dict(zip(fields, values, strict=False)) if is_tried and len(values) <= len(fields) else {}


def _normalized(text: str) -> str:
    return " ".join(searchable(text).split())

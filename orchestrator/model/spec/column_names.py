"""How the name of a column, or of an item's field, is matched with the names that are there."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any


@lru_cache(maxsize=4096)
def folded(column: str) -> str:
    """Returns a column's name in the form in which `Sample ID` and `sample_id` are equal."""
    return re.sub(r"[\W_]+", "", column.casefold()) or column


def spelled(field: str, names: Collection[str]) -> str | None:
    """Returns the name that stands for a field: the same text if it is there, or else one that folds alike."""
    if field in names:
        return field
    return next((name for name in names if folded(name) == folded(field)), None)


def fields_named(item: dict[str, Any], wanted: Iterable[str]) -> dict[str, Any]:
    """Returns the fields of an item that these names stand for, in the item's own order."""
    names = {spelled(field, item) for field in wanted}
    return {name: value for name, value in item.items() if name in names}

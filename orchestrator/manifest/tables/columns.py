"""Gives a table's columns the names by which the manifest uses them."""

from collections import Counter

from orchestrator.manifest.tables.rows import Unreadable
from orchestrator.model.spec.column_names import folded

_MOST_NAMED = 5


def spelled_columns(names: list[str], named: list[str], header_line: int) -> list[str]:
    """Returns distinct names for a header's columns. Raises Unreadable if the manifest's use of one is ambiguous.

    A column takes the manifest's spelling, unless another column differs from it only in case or punctuation.
    """
    alike: dict[str, list[str]] = {}
    for name in names:
        alike.setdefault(folded(name), []).append(name)
    spelling: dict[str, str] = {}
    for used in dict.fromkeys(named):
        candidates = alike.get(folded(used), [])
        if len(candidates) == 1:
            spelling.setdefault(candidates[0], used)
        elif candidates and candidates.count(used) != 1:
            raise _ambiguous(used, candidates, header_line)
    return _numbered([spelling.get(name, name) for name in names])


def _ambiguous(used: str, candidates: list[str], header_line: int) -> Unreadable:
    choices = " or ".join(f'"{name[:80]}"' for name in candidates[:_MOST_NAMED])
    unique = [name for name, times in Counter(candidates).items() if times == 1]
    remedy = "rename one of them"
    if unique and used not in candidates:
        remedy = f'name one exactly, as in item["{unique[-1][:80]}"]'
    return Unreadable(header_line, f'"{used}" could mean the column {choices}', remedy, "ambiguous-column")


def _numbered(names: list[str]) -> list[str]:
    """Tells equal names apart as R and pandas do: `note`, `note.1`, `note.2`."""
    taken = set(names)
    repeats: dict[str, int] = {}
    distinct = []
    for name in names:
        own = name
        if name in repeats:
            while own in taken:
                repeats[name] += 1
                own = f"{name}.{repeats[name]}"
            taken.add(own)
        repeats.setdefault(name, 0)
        distinct.append(own)
    return distinct

"""The temporary outputs that a check has found gone, and whether an input could have included one of them."""

import posixpath
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from orchestrator.model.spec.globs import WILDCARD


@dataclass(slots=True)
class _Entry:
    """A file or folder on the way to some that are gone."""

    below: dict[str, "_Entry"] = field(default_factory=dict)
    sorted_names: list[str] = field(default_factory=list)  # made when a wildcard needs them
    is_gone: bool = False


class GoneTemporaries:
    """Keeps paths as a tree, so that an answer does not take longer for each path that it holds."""

    def __init__(self) -> None:
        self._root = _Entry()

    def add(self, path: str) -> None:
        entry = self._root
        for name in _parts(path):
            entry = entry.below.setdefault(name, _Entry())
        entry.is_gone = True

    def touches(self, glob: str) -> bool:
        """Says whether an input's glob could include a deleted temporary output, or a file within one."""
        return bool(glob and self._root.below) and _touches(self._root, _parts(glob))


def _parts(path: str) -> list[str]:
    return [part for part in posixpath.normpath(path).split("/") if part]


def _touches(entry: _Entry, parts: list[str]) -> bool:
    if entry.is_gone or not parts:
        return True
    if parts[0] == "**":
        return _touches(entry, parts[1:]) or any(_touches(inner, parts) for inner in entry.below.values())
    return any(_touches(entry.below[name], parts[1:]) for name in _matching(entry, parts[0]))


def _matching(entry: _Entry, part: str) -> Iterator[str]:
    start = WILDCARD.split(part)[0]
    if start == part:
        yield from entry.below.keys() & {part}
        return
    if len(entry.sorted_names) != len(entry.below):
        entry.sorted_names = sorted(entry.below)
    names = entry.sorted_names
    for position in range(bisect_left(names, start), len(names)):
        if not names[position].startswith(start):
            return
        if fnmatchcase(names[position], part):
            yield names[position]

"""The temporary outputs that are gone or have been made again, and whether an input could have included one of them."""

import posixpath
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from fnmatch import fnmatchcase

from msgspec import Struct, field

from orchestrator.model.spec.globs import WILDCARD

_LITERAL_END = re.compile(r"[^*?\]]+\Z")


class _Entry(Struct):
    """A file or folder on the way to some that are gone."""

    below: dict[str, "_Entry"] = field(default_factory=dict)
    sorted_names: list[str] = field(default_factory=list)  # made when a wildcard needs them
    sorted_backwards: list[str] = field(default_factory=list)  # the same names, each spelled backwards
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
        """Says whether an input's glob could include one of these outputs, or a file within one."""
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
        entry.sorted_backwards = sorted(name[::-1] for name in entry.below)
    end = _LITERAL_END.search(part)
    by_start = _starting_with(entry.sorted_names, start)
    by_end = _starting_with(entry.sorted_backwards, end[0][::-1] if end else "")
    if len(by_start) <= len(by_end):
        names = (entry.sorted_names[position] for position in by_start)
    else:
        names = (entry.sorted_backwards[position][::-1] for position in by_end)
    yield from (name for name in names if fnmatchcase(name, part))


def _starting_with(names: list[str], start: str) -> range:
    """Returns the positions of those among some sorted names that start with a text."""

    def head(name: str) -> str:
        return name[: len(start)]

    return range(bisect_left(names, start, key=head), bisect_right(names, start, key=head))

"""Finds the lines of a log that contain some text, given the log a piece at a time. Case and colours are ignored."""

from bisect import bisect_left

from orchestrator.model.terminal_text import without_escapes
from orchestrator.views.answers import Answer

LONGEST_SEARCH = 200  # characters

_OVERLAP = 2**12  # bytes of a very long line that are searched twice, so that no match falls between two pieces
_BEFORE_MATCH = 60
_LONGEST_EXCERPT = 300


class LogMatch(Answer):
    offset: int  # of the line, or of the part of a very long line that has the match
    text: str  # the line around the match


class LogMatches(Answer):
    items: list[LogMatch]
    next: int | None  # the offset from which to search on. None once the end has been reached
    size: int  # of the whole log


class LogSearch:
    """One search. While it `wants_more`, give `take` a piece of the log that starts at `offset`."""

    def __init__(self, text: str, offset: int, limit: int) -> None:
        self.offset = offset
        self._text = text.casefold()
        self._limit = limit
        self._matches: list[LogMatch] = []
        self._size = 0
        self._is_at_end = False

    @property
    def wants_more(self) -> bool:
        return not self._is_at_end and len(self._matches) < self._limit

    def take(self, piece: bytes, size: int) -> None:
        """Searches the whole lines of a piece, and moves `offset` past them. `size` is that of the whole log."""
        if not piece or self.offset + len(piece) >= size:
            self._search(piece)
        elif end_of_lines := piece.rfind(b"\n") + 1:
            self._search(piece[:end_of_lines])
        elif not self._search(piece) and len(piece) > _OVERLAP:
            self.offset -= _OVERLAP
        self._size = size
        self._is_at_end = not piece or self.offset >= size

    def result(self) -> LogMatches:
        return LogMatches(items=self._matches, next=None if self._is_at_end else self.offset, size=self._size)

    def _search(self, data: bytes) -> bool:
        """Notes the matching lines, and moves `offset` past those that it has looked at. Says whether any match."""
        plain = without_escapes(data)
        folded = plain.casefold()
        end = self.offset + len(data)
        if self._text not in folded:
            self.offset = end
            return False
        for raw, line, folded_line in zip(data.split(b"\n"), plain.split("\n"), folded.split("\n"), strict=True):
            if self._text in folded_line:
                self._matches.append(LogMatch(offset=self.offset, text=self._excerpt(line)))
            self.offset += len(raw) + 1
            if len(self._matches) == self._limit:
                break
        self.offset = min(self.offset, end)
        return True

    def _excerpt(self, line: str) -> str:
        """Returns the text around a match. Of a line that was drawn many times, it takes the last that matches."""
        drawn = next(part for part in reversed(line.split("\r")) if self._text in part.casefold())
        folded_start = drawn.casefold().find(self._text)
        # Folding makes some characters longer, so the match may start earlier in the line itself.
        match_start = bisect_left(range(len(drawn)), folded_start, key=lambda end: len(drawn[:end].casefold()))
        start = max(match_start - _BEFORE_MATCH, 0)
        end = start + _LONGEST_EXCERPT
        return ("…" if start else "") + drawn[start:end] + ("…" if end < len(drawn) else "")

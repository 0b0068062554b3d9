"""Collects the diagnostics of one file, each with the source line that it is about."""

import json
import re
from functools import cached_property
from typing import NamedTuple

from orchestrator.model.diagnostics import Diagnostic, Severity, has_errors

_EXCERPT_LENGTH = 160


class Position(NamedTuple):
    line: int  # from 1
    column: int  # from 1
    width: int = 1
    source: "Findings | None" = None  # its file, if it is in a base or a setting and not in the manifest


START = Position(1, 1)


class Findings:
    def __init__(self, path: str, data: bytes) -> None:
        self.path = path
        self.data = data
        self.found: dict[tuple[Position, str, str], Diagnostic] = {}
        self._given_lines: list[str] | None = None

    @cached_property
    def lines(self) -> list[str]:
        return self.lines_before(len(self.data))

    def lines_before(self, offset: int) -> list[str]:
        text = self.data[:offset].decode(json.detect_encoding(self.data), errors="replace")
        return re.split("\r\n|[\r\n\x85\u2028\u2029]", text)  # YAML's line breaks

    @property
    def has_errors(self) -> bool:
        return has_errors(list(self.found.values()))

    def include(self, other: "Findings") -> None:
        """Adds the findings of a file that this one names."""
        self.found |= {(at, code, f"{other.path}: {text}"): one for (at, code, text), one in other.found.items()}

    def file_of(self, at: Position) -> "Findings":
        return at.source or self

    def set_lines(self, lines: list[str]) -> None:
        """Sets the lines to quote, for a file that is not UTF-8 text or whose lines do not break as YAML's do."""
        self._given_lines = lines

    def line(self, number: int) -> str:
        lines = self.lines if self._given_lines is None else self._given_lines
        return lines[number - 1].rstrip("\r\n").replace("\n", " ") if number <= len(lines) else ""

    def error(self, at: Position, code: str, message: str, remedy: str) -> None:
        self._add(at, "error", code, message, remedy)

    def warning(self, at: Position, code: str, message: str, remedy: str) -> None:
        self._add(at, "warning", code, message, remedy)

    def in_file_order(self) -> list[Diagnostic]:
        return sorted(self.found.values(), key=lambda one: (one.file != self.path, one.file, one.line, one.column))

    def _add(self, at: Position, severity: Severity, code: str, message: str, remedy: str) -> None:
        start = max(at.column - 1 - _EXCERPT_LENGTH // 2, 0)
        file = self.file_of(at)
        excerpt = file.line(at.line)[start : start + _EXCERPT_LENGTH]
        offset = at.column - 1 - start
        width = max(min(at.width, len(excerpt) - offset), 1)
        diagnostic = Diagnostic(
            file.path, at.line, at.column, severity, code, message[:1000], remedy[:1000], excerpt, offset, width
        )
        # An anchor or a job-wide default is one mistake, however many tasks use it.
        self.found.setdefault((at, code, re.sub(r"\[[0-9]+\]", "", message)), diagnostic)

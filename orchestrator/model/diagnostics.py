"""A problem in a manifest: its place, what is wrong, and the remedy."""

from typing import Literal

from msgspec import Struct

Severity = Literal["error", "warning"]


class Diagnostic(Struct, frozen=True, rename="camel"):
    file: str
    line: int
    column: int
    severity: Severity
    code: str
    message: str
    help: str = ""
    # The part of the line around the problem, and what to underline in it.
    excerpt: str = ""
    excerpt_start: int = 0
    excerpt_width: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}: {self.severity}: {self.message} [{self.code}]"


def has_errors(diagnostics: list[Diagnostic]) -> bool:
    return any(diagnostic.severity == "error" for diagnostic in diagnostics)

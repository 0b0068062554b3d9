"""Printing: data to standard output, messages to standard error, and other people's text only ever as text."""

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import click

from orchestrator.model.diagnostics import Diagnostic
from orchestrator.views.answers import Answer, Json
from orchestrator.views.formats import as_yaml

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_COLOURS = {
    **dict.fromkeys(("Finished", "Online", "Applied", "ok"), "green"),
    **dict.fromkeys(("Failed", "Invalid", "Unreachable", "error", "fault"), "red"),
    **dict.fromkeys(("Canceled", "Canceling", "Missing", "Offline", "Draining", "warning"), "yellow"),
    **dict.fromkeys(("Running", "Finishing"), "cyan"),
}


def printable(text: str) -> str:
    """Spells out control characters, so that no manifest or task can drive the terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def coloured(word: str, text: str | None = None) -> str:
    """Returns `text`, or the word itself, in the word's colour. click drops the colour when not on a terminal."""
    text = word if text is None else text
    return click.style(text, fg=_COLOURS[word]) if word in _COLOURS and not os.environ.get("NO_COLOR") else text


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)  # by way of sys.stderr, which progress bars take over


def complain(message: str, remedy: str = "", severity: str = "error") -> None:
    click.echo(f"{coloured(severity)}: {printable(message)}", err=True)
    if remedy:
        say(f"  help: {remedy}")


def print_diagnostics(diagnostics: Iterable[Diagnostic], err: bool = True) -> None:
    for entry in diagnostics:
        place = printable(f"{entry.file}:{entry.line}:{entry.column}")
        lines = [f"{place}: {coloured(entry.severity)}: {printable(entry.message)} [{entry.code}]"]
        if entry.excerpt.strip():
            excerpt = entry.excerpt.replace("\t", " ")
            indent = " " * len(printable(excerpt[: entry.excerpt_start]))
            lines.append(f"  {entry.line} | {printable(excerpt)}")
            lines.append(
                f"  {' ' * len(str(entry.line))} | {indent}{coloured(entry.severity, '^' * entry.excerpt_width)}"
            )
        if entry.help:
            lines.append(f"  help: {printable(entry.help)}")
        click.echo("\n".join(lines), err=err)


def github_annotation(entry: Diagnostic) -> str:
    """Returns a workflow command, which GitHub Actions shows beside the line in a pull request."""

    def escaped(text: str, special: str) -> str:
        return printable(re.sub(f"[%\r\n{special}]", lambda match: f"%{ord(match[0]):02X}", text))

    place = f"file={escaped(os.path.relpath(entry.file), ':,')},line={entry.line},col={entry.column}"
    text = f"{entry.message}\nhelp: {entry.help}" if entry.help else entry.message
    return f"::{entry.severity} {place},title={entry.code}::{escaped(text, '')}\n"


def print_as_is(pieces: Iterable[str]) -> None:
    """Prints text and flushes it, so that it comes before the next message, and a full disk is an error."""
    sys.stdout.writelines(pieces)
    sys.stdout.flush()


def _as_data(answer: Answer | Json | None) -> Json | None:
    return answer.as_data() if isinstance(answer, Answer) else answer


def print_data(answer: Answer | Json | None, output: str) -> None:
    data = _as_data(answer)
    print_as_is([as_yaml(data) if output == "yaml" else json.dumps(data, indent=2) + "\n"])


def print_items(items: Iterable[Answer | Json], output: str, other_keys: Json | None = None) -> None:
    """Prints `{"items": [...]}`, writing each item as it comes, since a sweep may have ten million."""
    write = sys.stdout.write
    if output == "yaml":
        write(as_yaml(other_keys) if other_keys else "")
    else:
        write(json.dumps(other_keys).removesuffix("}") + ",\n" if other_keys else "{")
    is_first = True
    for item in map(_as_data, items):
        if output == "yaml":
            write(("items:\n" if is_first else "") + as_yaml([item]))
        else:
            write(('"items": [\n  ' if is_first else ",\n  ") + json.dumps(item))
        is_first = False
    if is_first:
        write("items: []\n" if output == "yaml" else '"items": []}\n')
    elif output == "json":
        write("\n]}\n")
    sys.stdout.flush()


def table_lines(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[str]:
    cells = [[heading.upper() for heading in headings], *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            (coloured(cell) if heading == "state" else cell) + " " * (width - len(cell))
            for heading, cell, width in zip(headings, row, widths, strict=True)
        ).rstrip()
        for row in cells
    ]


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]], indent: str = "") -> None:
    click.echo("\n".join(indent + line for line in table_lines(headings, rows)))


def short_time(iso: str | None) -> str | None:
    return iso and datetime.fromisoformat(iso).strftime("%Y-%m-%d %H:%M:%S")


def _cell(value: Any) -> str:
    return "-" if value in (None, "") else printable(re.sub(r"[\t\n]", " ", str(value)))


def log_to_stderr() -> None:
    import logging

    class OneLine(logging.Formatter):
        def formatMessage(self, record: logging.LogRecord) -> str:
            return printable(super().formatMessage(record).replace("\n", " "))

    handler = logging.StreamHandler()
    handler.setFormatter(OneLine("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log = logging.getLogger("orchestrator")
    log.addHandler(handler)
    log.setLevel(logging.INFO)

"""What the page about the watched folder shows: its files, their faults and the held removals."""

import posixpath
from typing import NamedTuple

from aiohttp import web
from msgspec import to_builtins

from orchestrator.model.protocol.commands import Sync
from orchestrator.model.records.cluster import FileRecord
from orchestrator.model.values import pluralize
from orchestrator.store.reader import Reader
from orchestrator.views.cluster import HeldRemoval, file_state, held_removals
from orchestrator.web.paging import paging
from orchestrator.web.rendering import Context, PageTable

_FILES = 100
_REMOVALS = 50
_NAMES_SHOWN = 10
_WORST_FIRST = ["Invalid", "Missing", "Skipped", "Applied", "Base"]


class FileRow(NamedTuple):
    path: str  # within the watched folder
    state: str
    record: FileRecord


def folder(reader: Reader, request: web.Request) -> Context:
    def rank(file: FileRecord) -> tuple[bool, int]:
        return not file.diagnostics, _WORST_FIRST.index(file_state(file))

    header = reader.header()
    files = sorted(reader.files(), key=rank)
    page = paging(request, _FILES, len(files))
    root = header.folder or "/"
    held = held_removals(reader)
    held_page = paging(request, _REMOVALS, len(held), "removals")
    return {
        "header": header,
        "files": [FileRow(posixpath.relpath(file.path, root), file_state(file), file) for file in files[page.span]],
        "page": page,
        "held": held[held_page.span],
        "held_page": held_page,
        "confirmation": to_builtins(Sync(confirm=True, removals=[entry.removal for entry in held])),
        "consequences": _consequences(held),
    }


def _consequences(held: list[HeldRemoval]) -> str:
    """Sums up what confirming would do, for the question that comes before it."""
    actions = (
        ("cancels", "job", [entry.name for entry in held if entry.cancels is not None]),
        ("ends", "schedule", [entry.name for entry in held if entry.ends_schedule]),
        ("removes", "template", [entry.name for entry in held if entry.kind.endswith("Template")]),
        ("removes", "node", [entry.name for entry in held if entry.kind == "Node"]),
    )
    sentences = [f"This {verb} {_counted(noun, names)}." for verb, noun, names in actions if names]
    if any(entry.kind == "Cluster" for entry in held):
        sentences.append("This resets the Cluster's settings, filters and admins.")
    return " ".join(sentences) or "This stops nothing, as these jobs have ended."


def _counted(noun: str, names: list[str]) -> str:
    rest = f" and {len(names) - _NAMES_SHOWN:,} more in the list" if names[_NAMES_SHOWN:] else ""
    return f"{pluralize(len(names), noun)}: {', '.join(names[:_NAMES_SHOWN])}{rest}"


PAGES: PageTable = {"/folder": ("folder", folder)}

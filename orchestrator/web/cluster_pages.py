"""What the pages about nodes and the folder show."""

import posixpath
from collections import Counter
from typing import NamedTuple

from aiohttp import web

from orchestrator.model.records.cluster import FileRecord
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.spec.resources import Resources
from orchestrator.store.reader import Reader
from orchestrator.views.cluster import file_state, held_removals
from orchestrator.views.nodes import NodeView, find_node, node_views
from orchestrator.web.paging import paging
from orchestrator.web.rendering import Context, PageTable

_NODES = 500
_FILES = 100
_WORST_FIRST = ["Invalid", "Missing", "Skipped", "Applied"]


class Holder(NamedTuple):
    """A job, and what it holds of a node."""

    job: JobRecord | None
    size: Resources


class FileRow(NamedTuple):
    path: str  # within the watched folder
    state: str
    record: FileRecord


def nodes(reader: Reader, request: web.Request) -> Context:
    found = node_views(reader, has_controller=True)
    by_template: dict[str | None, list[NodeView]] = {}
    for one in found:
        if one.status.week:
            by_template.setdefault(one.status.template, []).append(one)
    page = paging(request, _NODES, len(found))
    statuses = [one.status for one in found]
    return {
        "nodes": found[page.span],
        "page": page,
        "states": Counter(status.state for status in statuses),
        "held": sum(status.held_cores for status in statuses),
        "free": sum(status.free_cores for status in statuses if status.state == "Online"),
        "by_template": by_template,
    }


def node(reader: Reader, request: web.Request) -> Context:
    view = find_node(node_views(reader, has_controller=True), request.match_info["node"])
    allocations = [allocation for allocation in reader.allocations() if allocation.node == view.name]
    return {
        "node": view,
        "holders": [Holder(reader.record(allocation.job_id), allocation.size) for allocation in allocations],
    }


def folder(reader: Reader, request: web.Request) -> Context:
    def rank(file: FileRecord) -> tuple[bool, int]:
        return not file.diagnostics, _WORST_FIRST.index(file_state(file))

    header = reader.header()
    files = sorted(reader.files(), key=rank)
    page = paging(request, _FILES, len(files))
    root = header.folder or "/"
    return {
        "header": header,
        "files": [FileRow(posixpath.relpath(file.path, root), file_state(file), file) for file in files[page.span]],
        "page": page,
        "held": held_removals(reader),
    }


PAGES: PageTable = {"/nodes": ("nodes", nodes), "/nodes/{node}": ("node", node), "/folder": ("folder", folder)}

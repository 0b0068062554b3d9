"""What the list of jobs shows."""

from typing import NamedTuple

from aiohttp import web

from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.states import State
from orchestrator.store.reader import Reader
from orchestrator.store.summaries import HELD, SORTS
from orchestrator.views.confinement import confined
from orchestrator.views.jobs import (
    Condition,
    conditions,
    fault_condition,
)
from orchestrator.web import params
from orchestrator.web.paging import paging
from orchestrator.web.rendering import Context, PageTable

COLUMNS = {
    "id": "ID",
    "state": "State",
    "progress": "Progress",
    "detail": "Detail",
    "priority": "Priority",
    "owner": "Owner",
    "project": "Project",
    "template": "Template",
    "labels": "Labels",
    "submitted": "Submitted",
    "started": "Started",
    "ended": "Ended",
    "duration": "Duration",
}
_USUAL_COLUMNS = ["id", "state", "progress", "detail", "priority", "owner", "submitted", "duration"]
_TABS: dict[str, list[str]] = {
    "All": [],
    "Running": [State.RUNNING, State.FINISHING, State.CANCELING],
    "Waiting": [State.QUEUED, State.SUBMITTED, State.CONFIGURING],
    "Held": [HELD],
    "Failed": [State.FAILED],
    "Canceled": [State.CANCELED],
    "Finished": [State.FINISHED],
}
_ROWS = 50


class JobRow(NamedTuple):
    job: JobRecord
    labels: dict[str, str]
    conditions: list[Condition]


class Tab(NamedTuple):
    title: str
    states: str  # separated by commas
    total: int
    is_current: bool


def jobs(reader: Reader, request: web.Request) -> Context:
    states = params.job_states(request)
    wanted = params.number(request, "page", 1, least=1)
    found = params.chosen_jobs(reader, request, "-id", (wanted - 1) * _ROWS, _ROWS)
    page = paging(request, _ROWS, params.job_total(found, states))
    if page.number != wanted:
        found = params.chosen_jobs(reader, request, "-id", page.start, page.size)
    tabs = [
        Tab(title, ",".join(some), params.job_total(found, some), set(some) == set(states))
        for title, some in _TABS.items()
    ]
    return {
        "rows": [_row(reader, job) for job in found.jobs],
        "tabs": tabs,
        "columns": params.choices(request, "column", COLUMNS) or _USUAL_COLUMNS,
        "titles": COLUMNS,
        "sorts": SORTS,
        "sort": params.sort(request, "-id"),
        "owners": reader.owners(),
        "page": page,
        "folder": reader.header().folder,
    }


def _row(reader: Reader, record: JobRecord) -> JobRow:
    return confined(
        lambda: JobRow(record, reader.metadata(record.id).get("labels", {}), conditions(reader, record)),
        lambda fault: JobRow(record, {}, [fault_condition(fault)]),
    )


PAGES: PageTable = {"/": ("jobs", jobs)}

"""What the pages about jobs show."""

from itertools import islice
from typing import NamedTuple

import msgspec
from aiohttp import web

from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.states import State
from orchestrator.store.reader import Reader
from orchestrator.store.summaries import SORTS
from orchestrator.views.cluster import EventView, event_views
from orchestrator.views.confinement import confined
from orchestrator.views.formats import as_yaml
from orchestrator.views.jobs import (
    Condition,
    conditions,
    describe_override,
    fault_condition,
    find_job,
    job_status,
    shown_manifest,
    shown_revision,
)
from orchestrator.views.outdated import outdated_groups
from orchestrator.views.revisions import manifest_at, revision_views
from orchestrator.views.tasks import (
    AttemptView,
    TaskView,
    attempt_view,
    select_tasks,
    subtask_views,
)
from orchestrator.web import asking
from orchestrator.web.job_context import about_job, named_task
from orchestrator.web.paging import paging
from orchestrator.web.pictures import SweepMap, dependency_graph, sweep_map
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
_TABS = {
    "All": [],
    "Running": [State.RUNNING, State.FINISHING, State.CANCELING],
    "Waiting": [State.QUEUED, State.SUBMITTED, State.CONFIGURING],
    "Failed": [State.FAILED],
    "Canceled": [State.CANCELED],
    "Finished": [State.FINISHED],
}
_ROWS = 50
_TASKS = 40
_FAILURES = 20
_RECENT_EVENTS = 6
_MOST_EVENTS = 1000
_RUNS = 10
_CELLS = 1200  # on one page
_LARGEST_MANIFEST = 100_000  # bytes; YAML is slow to write


class JobRow(NamedTuple):
    job: JobRecord
    labels: dict[str, str]
    conditions: list[Condition]


class Tab(NamedTuple):
    title: str
    states: str  # separated by commas
    total: int
    is_current: bool


class TaskRow(NamedTuple):
    task: TaskView
    map: SweepMap | None


class FailureRow(NamedTuple):
    """Sub-tasks that failed alike, and the first of them."""

    total: int
    attempt: AttemptView
    label: str


def jobs(reader: Reader, request: web.Request) -> Context:
    states = asking.states(request)
    counts = asking.chosen_jobs(reader, request, "id", 0, 0).counts

    def total(some: list[State] | list[str]) -> int:
        return sum(number for state, number in counts.items() if not some or state in some)

    page = paging(request, _ROWS, total(states))
    records = asking.chosen_jobs(reader, request, "-id", page.start, page.size).jobs
    return {
        "rows": [_row(reader, job) for job in records],
        "tabs": [Tab(title, ",".join(some), total(some), set(some) == set(states)) for title, some in _TABS.items()],
        "columns": asking.choices(request, "column", COLUMNS) or _USUAL_COLUMNS,
        "titles": COLUMNS,
        "sorts": SORTS,
        "sort": asking.sort(request, "-id"),
        "owners": reader.owners(),
        "page": page,
        "folder": reader.header().folder,
    }


def _row(reader: Reader, record: JobRecord) -> JobRow:
    return confined(
        lambda: JobRow(record, reader.metadata(record.id).get("labels", {}), conditions(reader, record)),
        lambda fault: JobRow(record, {}, [fault_condition(fault)]),
    )


def job(reader: Reader, request: web.Request) -> Context:
    record = find_job(reader, request.match_info["job"])
    facts = about_job(reader, record) | {"status": job_status(reader, record), "metadata": reader.metadata(record.id)}
    facts["runs"] = reader.latest_runs(record.name, _RUNS)
    if record.is_withheld:
        return facts
    tasks = select_tasks(reader, record)
    page = paging(request, _TASKS, len(tasks))
    by_id = {task.stored.record.id: task for task in tasks}
    cells = min(_CELLS // max(sum(task.is_sweep for task in tasks[page.span]), 1), _CELLS // 4)
    failures = ((by_id.get(group.first.task_id), group) for group in reader.failure_groups(record.id, _FAILURES))
    return facts | {
        "tasks": [TaskRow(task, sweep_map(task, cells) if task.is_sweep else None) for task in tasks[page.span]],
        "page": page,
        "graph": dependency_graph(tasks),
        "failures": [
            FailureRow(group.count, attempt_view(task, group.first), task.label_and_item(group.first.subtask))
            for task, group in failures
            if task and task.counts()[State.FAILED]
        ],
        "outdated": list(islice((group for task in tasks for group in outdated_groups(reader, task)), _FAILURES)),
        "has_files": any(task.inputs or task.outputs for task in tasks),
        "overrides": [describe_override(*entry) for entry in reader.versions(record.id).overrides.items()],
        "events": _events(reader, record, _RECENT_EVENTS),
        "node_names": [node.name for node in reader.nodes()],
    }


def events(reader: Reader, request: web.Request) -> Context:
    record = find_job(reader, request.match_info["job"])
    found = _events(reader, record, _MOST_EVENTS)
    page = paging(request, _ROWS, len(found))
    return about_job(reader, record) | {"events": found[page.span], "page": page, "is_cut": len(found) == _MOST_EVENTS}


def manifest(reader: Reader, request: web.Request) -> Context:
    record = find_job(reader, request.match_info["job"])
    if "revision" in request.query:
        number = asking.number(request, "revision", 1)
        shown = manifest_at(reader, record, number)
        chosen = next(one for one in revision_views(reader, record) if one.revision == number)
        facts: Context = {"revision": number, "source": chosen, "is_as_declared": False}
    else:
        versions = reader.versions(record.id)
        shown = shown_manifest(reader, record, versions)
        is_as_declared = versions.effective == versions.declared
        facts = {"revision": shown_revision(record), "source": record.source, "is_as_declared": is_as_declared}
    text = as_yaml(shown) if len(msgspec.json.encode(shown)) <= _LARGEST_MANIFEST else None
    return about_job(reader, record) | facts | {"text": text}


def revisions(reader: Reader, request: web.Request) -> Context:
    record = find_job(reader, request.match_info["job"])
    found = revision_views(reader, record)[::-1]
    page = paging(request, _ROWS, len(found))
    return about_job(reader, record) | {"revisions": found[page.span], "page": page}


def task(reader: Reader, request: web.Request) -> Context:
    record, whole = named_task(reader, request, None)
    chosen = asking.narrowed(whole, request).starting_at(asking.number(request, "from", 1))
    page = paging(request, _ROWS, chosen.counts().total())
    return about_job(reader, record) | {
        "task": whole,
        "outdated": whole.only_outdated().counts().total(),
        "map": sweep_map(whole, _CELLS // 2),
        "rows": list(islice(subtask_views(reader, chosen.after(page.start)), page.size)),
        "page": page,
    }


def _events(reader: Reader, record: JobRecord, most: int) -> list[EventView]:
    return event_views(reader, record.id, None, most)[::-1]


PAGES: PageTable = {
    "/": ("jobs", jobs),
    "/jobs/{job}": ("job", job),
    "/jobs/{job}/events": ("events", events),
    "/jobs/{job}/manifest": ("manifest", manifest),
    "/jobs/{job}/revisions": ("revisions", revisions),
    "/jobs/{job}/tasks/{task}": ("task", task),
}

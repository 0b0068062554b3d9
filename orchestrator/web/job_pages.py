"""What the pages about jobs show."""

import time
from itertools import islice
from typing import NamedTuple

import msgspec
from aiohttp import web

from orchestrator.model.errors import NotFound
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.states import State
from orchestrator.store.reader import Reader
from orchestrator.views.cluster import EventView, event_views
from orchestrator.views.failures import failed_like, failures_of
from orchestrator.views.formats import as_yaml
from orchestrator.views.items import named_subtasks, with_linked_subtasks
from orchestrator.views.jobs import (
    describe_override,
    find_job,
    job_status,
    shown_manifest,
    shown_revision,
)
from orchestrator.views.outdated import outdated_groups
from orchestrator.views.revision_diffs import LARGEST_MANIFEST, diffs_of
from orchestrator.views.revisions import manifest_at, revision_views, why_no_revisions
from orchestrator.views.subtasks import subtask_views
from orchestrator.views.task_usage import task_usage
from orchestrator.views.tasks import TaskView, select_tasks
from orchestrator.views.timeline import started_subtasks, timeline_of
from orchestrator.web import params
from orchestrator.web.job_context import about_job, named_task
from orchestrator.web.paging import Paging, paging
from orchestrator.web.pictures import SweepMap, dependency_graph, sweep_map
from orchestrator.web.rendering import Context, PageTable

_ROWS = 50
_TASKS = 40
_FAILURES = 20
_RECENT_EVENTS = 6
_MOST_EVENTS = 1000
_RUNS = 10
_TIMELINE_SUBTASKS = 1000
_CELLS = 1200  # on one page


class TaskRow(NamedTuple):
    task: TaskView
    map: SweepMap | None


def job(reader: Reader, request: web.Request) -> Context:
    record = find_job(reader, request.match_info["job"])
    facts = about_job(reader, record) | {"status": job_status(reader, record), "metadata": reader.metadata(record.id)}
    facts["runs"] = reader.latest_runs(record.name, _RUNS)
    if record.is_withheld:
        return facts
    tasks = select_tasks(reader, record)
    page = paging(request, _TASKS, len(tasks))
    cells = min(_CELLS // max(sum(task.is_sweep for task in tasks[page.span]), 1), _CELLS // 4)
    attempts = [attempt for task in tasks for attempt in task.active_attempts.values()]
    return facts | {
        "tasks": [TaskRow(task, sweep_map(task, cells) if task.is_sweep else None) for task in tasks[page.span]],
        "page": page,
        "graph": dependency_graph(tasks),
        "failures": failures_of(reader, tasks, _FAILURES),
        "usage": task_usage(reader, tasks[page.span]),
        "kill_times": sorted(one.kill_at for one in attempts if one.kill_at and one.state is State.RUNNING),
        "has_sweeps": any(task.is_sweep for task in tasks),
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
        number = params.number(request, "revision", 1)
        shown = manifest_at(reader, record, number)
        chosen = next(one for one in revision_views(reader, record) if one.revision == number)
        facts: Context = {"revision": number, "source": chosen, "is_as_declared": False}
    else:
        versions = reader.versions(record.id)
        shown = shown_manifest(reader, record, versions)
        is_as_declared = versions.effective == versions.declared
        facts = {"revision": shown_revision(record), "source": record.source, "is_as_declared": is_as_declared}
    text = as_yaml(shown) if len(msgspec.json.encode(shown)) <= LARGEST_MANIFEST else None
    return about_job(reader, record) | facts | {"text": text}


def revisions(reader: Reader, request: web.Request) -> Context:
    record = find_job(reader, request.match_info["job"])
    found = revision_views(reader, record)[::-1]
    page = paging(request, _ROWS, len(found))
    why_none = "" if found else why_no_revisions(record)
    return about_job(reader, record) | {"revisions": found[page.span], "page": page, "why_none": why_none}


def revision(reader: Reader, request: web.Request) -> Context:
    record = find_job(reader, request.match_info["job"])
    number = params.number(request, "revision", 1)
    by_number = {one.revision: one for one in revision_views(reader, record)}
    if number not in by_number:
        raise NotFound(f"{record.name} (job {record.id}) has no revision {number}")
    diffs = diffs_of(reader, record, number) if number - 1 in by_number else []
    return about_job(reader, record) | {"shown": by_number[number], "before": by_number.get(number - 1), "diffs": diffs}


def task(reader: Reader, request: web.Request) -> Context:
    record, whole = named_task(reader, request, None)
    chosen = params.narrowed(whole, request).starting_at(params.number(request, "from", 1))
    if "like" in request.query:
        chosen = failed_like(reader, chosen, whole.stored.numbering.number(params.index(request, "like")) or 0)
    page = paging(request, _ROWS, chosen.counts().total())
    return about_job(reader, record) | {
        "task": whole,
        "outdated": whole.only_outdated().counts().total(),
        "map": sweep_map(whole, _CELLS // 2),
        "rows": list(islice(subtask_views(reader, chosen.after(page.start)), page.size)),
        "page": page,
    }


def item(reader: Reader, request: web.Request) -> Context:
    """Shows the sub-tasks that a key or an index names, in one task or in all, with the rest of their chains."""
    record = find_job(reader, request.match_info["job"])
    text = request.query.get("key", "")
    tasks = select_tasks(reader, record)
    searched = [task for task in tasks if request.query.get("task") in (None, task.name)]
    named = named_subtasks(searched, text)
    if not named and text != text.strip():
        named = named_subtasks(searched, text.strip())
    chain = with_linked_subtasks(reader, tasks, named)
    page = paging(request, _ROWS, sum(task.counts().total() for task in chain))
    rows = [row for task in _page_of(chain, page) for row in subtask_views(reader, task)]
    return about_job(reader, record) | {"key": text, "rows": rows, "page": page}


def timeline(reader: Reader, request: web.Request) -> Context:
    record = find_job(reader, request.match_info["job"])
    started = [task for task in started_subtasks(select_tasks(reader, record)) if task.counts().total()]
    chosen = [task for task in started if request.query.get("task", "") in ("", task.name)]
    page = paging(request, _TIMELINE_SUBTASKS, sum(task.counts().total() for task in chosen))
    facts = {"timeline": timeline_of(reader, _page_of(chosen, page), time.time()), "page": page}
    return about_job(reader, record) | facts | {"task_names": [task.name for task in started]}


def _page_of(tasks: list[TaskView], page: Paging) -> list[TaskView]:
    """Returns one page of the sub-tasks of several tasks, which are counted through in order."""
    found = []
    before = 0
    for task in tasks:
        if before < page.span.stop:
            skipped = max(page.start - before, 0)
            found.append(task.after(skipped).first(page.span.stop - before - skipped))
        before += task.counts().total()
    return found


def _events(reader: Reader, record: JobRecord, most: int) -> list[EventView]:
    return event_views(reader, record.id, None, most)[::-1]


PAGES: PageTable = {
    "/jobs/{job}": ("job", job),
    "/jobs/{job}/events": ("events", events),
    "/jobs/{job}/manifest": ("manifest", manifest),
    "/jobs/{job}/revisions": ("revisions", revisions),
    "/jobs/{job}/revisions/{revision}": ("revision", revision),
    "/jobs/{job}/timeline": ("timeline", timeline),
    "/jobs/{job}/item": ("item", item),
    "/jobs/{job}/tasks/{task}": ("task", task),
}

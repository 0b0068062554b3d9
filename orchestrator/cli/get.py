"""`get`: lists of jobs, sub-tasks, nodes, invitations, pools, shares, templates, files, events and revisions."""

import math
import re
import sys
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import click
from msgspec import Struct
from msgspec.structs import replace

from orchestrator.cli import columns
from orchestrator.cli.columns import Column, Table, print_rows
from orchestrator.cli.options import (
    Parsed,
    comma_separated,
    complete_job,
    item_option,
    narrowed_to_item,
    open_reader,
    output_option,
    state_option,
)
from orchestrator.cli.output import print_data, print_diagnostics, print_items, say
from orchestrator.model.errors import suggest
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.states import NodeState, State
from orchestrator.model.targets import Target, parse_target
from orchestrator.store.reader import Reader
from orchestrator.views import cluster
from orchestrator.views.answers import Answer
from orchestrator.views.jobs import find_job, job_summary, job_view

_KINDS = ["jobs", "job", "tasks", "task", "nodes", "node", "pools", "templates", "files", "events", "revisions"]
_KINDS += ["invitations", "shares"]
_KINDS_WITHOUT_TARGET = ("files", "pools", "shares", "templates", "invitations")
_STATES = {
    "jobs": [state.value for state in State],
    "tasks": ["Queued", "Running", "Finished", "Failed", "Canceled"],
    "nodes": [state.value for state in NodeState],
    "invitations": ["Unused", "Used", "Revoked"],
    "files": ["Applied", "Base", "Invalid", "Missing", "Skipped"],
}
_WATCH_INTERVAL = 0.25


class _Query(Struct, frozen=True):
    kind: str
    target: Target | None
    states: set[str]
    owner: str | None
    labels: list[str]  # each KEY=VALUE, or KEY for any value
    sort: list[tuple[str, bool]]  # a column, and whether the largest comes first
    columns: list[str]
    limit: int | None
    output: str
    table: Table[Any]
    only_outdated: bool
    after_event: int | None = None


@click.command()
@click.argument(
    "kind",
    metavar="jobs|job|tasks|nodes|pools|shares|templates|files|events|revisions|invitations",
    type=click.Choice(_KINDS, case_sensitive=False),
)
@click.argument(
    "target", metavar="[JOB]", required=False, type=Parsed("job", parse_target), shell_complete=complete_job
)
@item_option
@click.option("--state-is", "states", multiple=True, metavar="STATE,...", help="Only those in one of these states.")
@click.option("--owner", metavar="USER", help="Only this user's jobs.")
@click.option("-l", "--label", "labels", multiple=True, metavar="KEY=VALUE", help="Only jobs with this label.")
@click.option("--outdated", is_flag=True, help="Only finished sub-tasks that are outdated, and why.")
@click.option("--sort", default="", metavar="COLUMN,...", help="Sort by these. Write -COLUMN for largest first.")
@click.option("--columns", "names", default="", metavar="COLUMN,...", help="The table's columns.")
@click.option("--limit", type=click.IntRange(0, 10**15), metavar="N", help="The first N; of events, the last N.")
@click.option("-w", "--watch", is_flag=True, help="Print again whenever the result changes.")
@output_option
@state_option
def get(
    kind: str,
    target: Target | None,
    item: str | None,
    states: tuple[str, ...],
    owner: str | None,
    labels: tuple[str, ...],
    outdated: bool,
    sort: str,
    names: str,
    limit: int | None,
    watch: bool,
    output: str,
    state_dir: Path,
) -> None:
    """List jobs, a job's tasks or revisions, nodes, invitations, pools, shares, templates, files, or events.

    \b
      orchestrator get jobs --state-is failed --sort -priority
      orchestrator get job render -o json
      orchestrator get tasks render          (sweeps as ranges)
      orchestrator get tasks render/frames --columns index,state,exitCode
      orchestrator get tasks render --outdated
      orchestrator get events render
      orchestrator get revisions render
    """
    if target is None and kind in ("job", "tasks", "task", "revisions"):
        raise click.UsageError(f"name the job: orchestrator get {kind} JOB")
    kind = kind.rstrip("s") + "s"
    if target and (kind in _KINDS_WITHOUT_TARGET or (target.task and kind != "tasks")):
        raise click.UsageError(f'`get {kind}` cannot select "{target}"')
    if item is not None and kind != "tasks":
        raise click.UsageError("--item selects sub-tasks: orchestrator get tasks JOB --item KEY")
    target = target and narrowed_to_item(target, item)
    if (owner or labels) and kind != "jobs":
        raise click.UsageError("--owner and --label select jobs only")
    if outdated and (kind != "tasks" or states):
        raise click.UsageError("--outdated selects finished sub-tasks: orchestrator get tasks JOB --outdated")
    if not state_dir.exists() and state_dir.name.split(",")[0].capitalize() in _STATES.get(kind, []):
        raise click.UsageError(f"--state names the state folder; write --state-is {state_dir.name}")
    wanted = {_one_of(state, _STATES.get(kind, []), "--state-is") for state in comma_separated(",".join(states))}
    table = _choose_table(kind, target, output, comma_separated(f"{sort},{names}"), outdated)
    query = _Query(
        kind=kind,
        target=target,
        states=wanted,
        owner=owner,
        labels=comma_separated(",".join(labels)),
        sort=[(_one_of(word, table.columns, "--sort"), word.startswith("-")) for word in comma_separated(sort)],
        columns=[_one_of(word, table.columns, "--columns") for word in comma_separated(names)],
        limit=limit,
        output=output,
        table=table,
        only_outdated=outdated,
    )
    if watch:
        _watch(state_dir, query)
    reader = open_reader(state_dir)
    _print(reader, state_dir, query, _select(reader, state_dir, query))


def _plain(word: str) -> str:
    return re.sub("[-_]", "", word.lower())


def _one_of(word: str, choices: Iterable[str], option: str) -> str:
    known = {_plain(choice): choice for choice in choices}
    if _plain(word) not in known:
        raise click.BadParameter(f'"{word}" is not known; {suggest(word, known.values())}', param_hint=option)
    return known[_plain(word)]


def _choose_table(kind: str, target: Target | None, output: str, named: list[str], outdated: bool) -> Table[Any]:
    if kind != "tasks":
        return columns.BY_KIND[kind]
    assert target
    groups: Table[Any] = columns.OUTDATED_GROUPS if outdated else columns.TASK_GROUPS
    fits_ranges = all(_plain(word) in groups.columns for word in named)
    is_summary = output == "table" and target.index is None and target.item is None and fits_ranges
    return groups if is_summary else columns.SUBTASKS


def _select(reader: Reader, state_dir: Path, query: _Query) -> Iterable[Answer]:
    """Returns the items to print. Its transaction ends first, as one that a pager held up would make the WAL grow."""
    with reader.read_transaction():
        items = _filtered(_items(reader, state_dir, query), query)
        # Sub-tasks may be millions, and are the only items that can be made later.
        return items if query.kind == "tasks" else list(items)


def _filtered(items: Iterable[Answer], query: _Query) -> Iterator[Answer]:
    if query.states:
        items = (item for item in items if query.table.columns["state"].value(item) in query.states)
    for name, descending in reversed(query.sort):
        items = _sorted(items, query.table.columns[name], descending)
    yield from islice(items, query.limit)


def _sorted(items: Iterable[Answer], column: Column[Any], descending: bool) -> list[Answer]:
    """Sorts by one column. Items that have no value in it come last."""
    keyed = [(column.value(item), item) for item in items]
    known = [(value, item) for value, item in keyed if value is not None]
    known.sort(key=itemgetter(0), reverse=descending)
    return [item for _, item in known] + [item for value, item in keyed if value is None]


def _items(reader: Reader, state_dir: Path, query: _Query) -> Iterable[Answer]:
    """Returns the items of the kind that is asked for. To start quickly, it imports only the views of that kind."""
    target = query.target
    if query.kind == "files":
        return cluster.file_views(reader)
    if query.kind == "nodes":
        from orchestrator.cli import client
        from orchestrator.views.nodes import find_node, node_views

        nodes = node_views(reader, client.controller_status(state_dir) is not None)
        return [find_node(nodes, target.job)] if target else nodes
    if query.kind == "pools":
        from orchestrator.cli import client
        from orchestrator.views.pools import pool_views

        return pool_views(reader, client.controller_status(state_dir) is not None)
    if query.kind == "shares":
        from orchestrator.views.shares import share_views

        return share_views(reader, time.time())
    if query.kind == "invitations":
        from orchestrator.cli.invitations import list_invitations
        from orchestrator.views.invitations import invitation_views

        return invitation_views(list_invitations(state_dir))
    if query.kind == "templates":
        from orchestrator.views.templates import template_views

        return template_views(reader)
    job = find_job(reader, target.job) if target else None
    if query.kind == "events":
        most = None if query.sort else query.limit
        return cluster.event_views(reader, job.id if job else None, query.after_event, most)
    if query.kind == "jobs":
        records = [job] if job else reader.jobs()
        jobs = [record for record in records if query.owner in (None, record.source.owner)]
        is_whole = query.output != "table"
        views = (
            job_view(reader, one) if is_whole and (job or not one.is_withheld) else job_summary(reader, one)
            for one in jobs
        )
        return (view for view in views if all(_has_label(view.labels, label) for label in query.labels))
    assert job
    if query.kind == "revisions":
        from orchestrator.views.revisions import revision_views

        return revision_views(reader, job)
    return _task_items(reader, job, query)


def _task_items(reader: Reader, job: JobRecord, query: _Query) -> Iterable[Answer]:
    from orchestrator.views.outdated import outdated_groups
    from orchestrator.views.subtasks import group_views, subtask_views
    from orchestrator.views.tasks import select_tasks

    tasks = select_tasks(reader, job, query.target)
    if query.table is columns.OUTDATED_GROUPS:
        return [group for task in tasks for group in outdated_groups(reader, task)]
    if query.only_outdated:
        tasks = [task.only_outdated() for task in tasks]
    if query.table is columns.TASK_GROUPS:
        return (group for task in tasks for group in group_views(task))
    return (view for task in tasks for view in subtask_views(reader, task.only(query.states)))


def _has_label(labels: dict[str, str], wanted: str) -> bool:
    key, equals, value = wanted.partition("=")
    return labels.get(key) == value if equals else key in labels


def _print(reader: Reader, state_dir: Path, query: _Query, items: Iterable[Answer]) -> None:
    if query.output == "table":
        if rows := list(items):
            print_rows(query.table, rows, query.columns)
        elif query.only_outdated:
            say("Nothing is known to be outdated. To look at inputs and outputs: orchestrator check JOB")
        elif query.kind == "revisions":
            from orchestrator.views.revisions import why_no_revisions

            assert query.target
            say(why_no_revisions(find_job(reader, query.target.job)))
        else:
            say(f"No {query.kind} found{'' if state_dir.exists() else f': there is no state in {state_dir}'}.")
        if query.kind == "files":
            print_diagnostics(entry for file in reader.files() for entry in file.diagnostics)
    elif query.target and query.kind in ("jobs", "nodes"):
        print_data(next(iter(items), None), query.output)
    else:
        print_items(items, query.output)


def _watch(state_dir: Path, query: _Query) -> None:
    from orchestrator.cli.wait import ControllerProbe

    probe = ControllerProbe(state_dir, _WATCH_INTERVAL)
    shown = None
    try:
        while True:
            reader = open_reader(state_dir)
            items = list(_select(reader, state_dir, query))
            is_log = query.kind == "events"
            if items != shown and (items or shown is None or not is_log):
                if query.output == "table" and sys.stdout.isatty() and not is_log:
                    click.clear()
                if query.output == "yaml":
                    click.echo("---")
                _print(reader, state_dir, query, items)
                shown = items
                if is_log and items:
                    last_id = max(item.id for item in items if isinstance(item, cluster.EventView))
                    query = replace(query, after_event=last_id, limit=None)
            reader.close()
            # Invitations are kept beside the database, so the controller does not report their changes.
            until = time.monotonic() + _WATCH_INTERVAL if query.kind == "invitations" else math.inf
            probe.wait(only_events=is_log, until=until)
    except KeyboardInterrupt:
        sys.exit(0)

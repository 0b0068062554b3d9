"""`describe`: one job, sub-task or node in detail."""

import shlex
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import groupby
from pathlib import Path

import click

from orchestrator.cli import client, columns
from orchestrator.cli.columns import Row, Table, duration_of, print_rows
from orchestrator.cli.options import (
    item_option,
    narrowed_to_item,
    open_reader,
    output_option,
    state_option,
    target_argument,
)
from orchestrator.cli.output import coloured, print_data, printable, short_time
from orchestrator.model.records.jobs import Override
from orchestrator.model.spec.sweeps import item_text
from orchestrator.model.spec.windows import parse_time_of_day
from orchestrator.model.targets import Target
from orchestrator.model.values import format_duration, format_priority, format_size, pluralize
from orchestrator.views.attempts import AttemptDetails
from orchestrator.views.details import JobDetails, job_details
from orchestrator.views.jobs import JobStatus, describe_override
from orchestrator.views.nodes import NodeStatus, NodeView, find_node, node_views
from orchestrator.views.wording import reason_with_message

_ROWS_SHOWN = 50


@click.command()
@click.argument("kind", metavar="job|node", type=click.Choice(["job", "node"], case_sensitive=False))
@target_argument
@item_option
@output_option
@state_option
def describe(kind: str, target: Target, item: str | None, output: str, state_dir: Path) -> None:
    """Show a job or node in detail. JOB/TASK/INDEX adds that sub-task's attempts, and what each ran."""
    if kind == "node" and item is not None:
        raise click.UsageError("--item selects sub-tasks of a job")
    target = narrowed_to_item(target, item)
    reader = open_reader(state_dir)
    if kind == "node":
        node = find_node(node_views(reader, client.controller_status(state_dir) is not None), str(target))
        if output == "table":
            _print_node(node)
        else:
            print_data(node, output)
        return
    with reader.read_transaction():
        job = job_details(reader, target)
        overrides = reader.versions(job.status.id).overrides
    if output == "table":
        _print_job(job, overrides)
    else:
        print_data(job, output)


def _print_job(view: JobDetails, overrides: dict[str, Override]) -> None:
    status = view.status
    duration = duration_of(status)
    _print_facts(
        status,
        {
            "Name": f"{view.name} (job {status.id})",
            "State": None,
            "Progress": f"{status.progress}%  {status.progress_message}".strip(),
            "Sub-tasks": ", ".join(
                f"{number:,} {state}" for state, number in status.counts.as_data().items() if number
            ),
            "Priority": f"{format_priority(status.priority)} ({status.priority})",
            "Owner": status.owner,
            "Template": status.template,
            "Project": status.project,
            "Licences": ", ".join(f"{number} {name}" for name, number in status.licenses.items()),
            "Nodes": ", ".join(
                f"{allocation.node} ({pluralize(allocation.cores, 'core')})" for allocation in status.allocation
            ),
            "Excluded": ", ".join(status.excluded_nodes),
            "Labels": columns.JOBS.columns["labels"].cell(view),
            "Manifest": status.file or "none",
            "Revision": _revision_text(status),
            "Commit": _commit_text(status.commit, status.dirty),
            "Folder": status.folder,
            "Scheduled": short_time(status.scheduled_time),
            "Next time": short_time(status.next_time),
            "Queued": status.queued_times and pluralize(len(status.queued_times), "later time"),
            "Submitted": short_time(status.submitted_at),
            "Started": short_time(status.started_at),
            "Ended": status.ended_at and short_time(status.ended_at),
            "Est. end": status.estimated_end and short_time(status.estimated_end),
            "Deadline": status.deadline and short_time(status.deadline),
            "Duration": duration is not None and format_duration(duration),
        },
    )
    for title, lines in {
        "Conditions": [f"{entry.type}: {entry.message}" for entry in status.conditions],
        "Overrides": [describe_override(field, entry) for field, entry in overrides.items()],
    }.items():
        if lines:
            click.echo(printable(f"\n{title}:\n  " + "\n  ".join(lines)))
    _print_section("Tasks", columns.TASK_GROUPS, view.tasks, status.id)
    _print_section("Ran, and since removed by an edit", columns.TASK_GROUPS, view.removed_tasks, status.id)
    _print_section("Asked for and used", columns.USAGE, view.usage, status.id)
    for sentence in (sentence for task in view.usage for sentence in task.advice):
        click.echo(printable(f"  {sentence}"))
    item = ["item"] if any(failure.key is not None for failure in view.failures) else []
    _print_section(
        "Failures", columns.ATTEMPTS, view.failures, status.id, ["task", "index", *item, "attempt", "message"]
    )
    key = ["key"] if any(failure.key is not None for failure in view.request_failures) else []
    names = ["task", "index", *key, "message"]
    _print_section("Could not start", columns.SUBTASKS, view.request_failures, status.id, names)
    _print_section("Attempts", columns.ATTEMPTS, view.attempts, status.id)
    _print_what_ran(view.attempts[:_ROWS_SHOWN])
    _print_section("Events", columns.EVENTS, view.events, status.id, ["time", "reason", "cause", "message"])


def _revision_text(status: JobStatus) -> str | None:
    if status.revision != status.latest_revision:
        return f"{status.revision} (the run had ended before the edit that made revision {status.latest_revision})"
    return None if status.revision is None else str(status.revision)


def _commit_text(commit: str | None, dirty: bool | None) -> str | None:
    return f"{commit} (dirty: the manifest or a sheet differed from it)" if dirty else commit


def _print_what_ran(attempts: list[AttemptDetails]) -> None:
    """Prints what each attempt ran. Attempts in a row that ran the same share one entry."""
    for facts, group in groupby(attempts, _what_ran):
        first, *others = (attempt.attempt for attempt in group)
        click.echo(f"\nAttempts {first}-{others[-1]} ran:" if others else f"\nAttempt {first} ran:")
        for label, text in facts.items():
            if text:
                lines = (printable(line) for line in text.rstrip("\n").split("\n"))
                click.echo(f"  {label + ':':10}" + f"\n{'':12}".join(lines))


def _what_ran(attempt: AttemptDetails) -> dict[str, str | None]:
    command = shlex.join(attempt.command) if isinstance(attempt.command, list) else attempt.command
    return {
        "Command": "not known" if command is None else command,
        "Values": _assignments(attempt.values),
        "Request": None if attempt.request is None else str(attempt.request),
        "Image": attempt.container.image if attempt.container else None,
        "Mounts": "\n".join(map(str, attempt.container.mounts)) if attempt.container else None,
        "Wrapper": shlex.join(attempt.wrapper or ()),
        "Shell": shlex.join(attempt.shell or ()),
        "System": attempt.os if attempt.os == "Windows" else None,
        "Folder": attempt.folder,
        "Scratch": "a private TMPDIR" if attempt.scratch else None,
        "Inputs": "\n".join(attempt.inputs or ()),
        "Outputs": "\n".join(attempt.outputs or ()),
        "Item": None if attempt.item is None else item_text(attempt.item),
        "Env": _assignments(attempt.env),
        "Secrets": "\n".join(f"{name} from {path}" for name, path in (attempt.secrets or {}).items()),
        "Vars": _assignments(attempt.vars),
        "Revision": None if attempt.revision is None else str(attempt.revision),
        "Commit": _commit_text(attempt.commit, attempt.dirty),
    }


def _assignments(variables: Mapping[str, object] | None) -> str:
    return "\n".join(f"{name}={value}" for name, value in (variables or {}).items())


def _print_section(
    title: str, table: Table[Row], rows: Sequence[Row], job_id: int, names: list[str] | None = None
) -> None:
    if rows:
        click.echo(f"\n{title}:")
        print_rows(table, rows[:_ROWS_SHOWN], names, indent="  ")
    if len(rows) > _ROWS_SHOWN:
        click.echo(f"  and {len(rows) - _ROWS_SHOWN:,} more; see: orchestrator get tasks {job_id}")


def _print_node(view: NodeView) -> None:
    status = view.status
    _print_facts(
        status,
        {
            "Name": view.name,
            "State": None,
            "Cores": f"{status.free_cores} free of {status.cores}",
            "GPUs": f"{status.free_gpus} free of {status.gpus}",
            "Memory": f"{format_size(status.free_memory)} unreserved of {format_size(status.memory)}",
            "Mem limit": status.limits.memory.message,
            "CPU limit": status.limits.cores.message,
            "System": status.system_text,
            "Owners": status.allowed_owners_text,
            "Path map": "\n".join(status.path_map_lines),
            "Runtimes": status.container_runtimes_text,
            "Jobs": ", ".join(map(str, status.jobs)) or "none",
            "Host": status.host,
            "Version": status.version_text,
            "Sockets": status.sockets,
            "Groups": ", ".join(status.groups),
            "Template": status.template,
            "Probes": status.watches_user and (", ".join(status.probes) or "none has answered"),
            "Next": status.next_change and f"{status.next_change.state} at {_with_day(status.next_change.at)}",
        },
    )
    if status.week:
        click.echo(f"\nWindows ({status.timezone or 'local time'}), where # is open and + is open in part:")
        click.echo(" " * 10 + "".join(f"{hour:<6}" for hour in range(0, 24, 6)).rstrip())
    for day in status.week:
        spans = ", ".join(f"{start}-{end}" for start, end in day.open) or "closed"
        click.echo(f"  {datetime.fromisoformat(day.date):%a %d}  {_hours(day.open)}  {spans}")


def _with_day(iso: str) -> str:
    return f"{datetime.fromisoformat(iso):%a %Y-%m-%d %H:%M:%S}".removesuffix(":00")


def _hours(spans: list[list[str]]) -> str:
    seconds = [[parse_time_of_day(time) for time in span] for span in spans]
    shares = (sum(max(min(b, at + 3600) - max(a, at), 0) for a, b in seconds) for at in range(0, 24 * 3600, 3600))
    return "".join("#" if share == 3600 else "+" if share else "." for share in shares)


def _print_facts(status: JobStatus | NodeStatus, facts: dict[str, object]) -> None:
    for label, value in facts.items():
        if label == "State":
            why = reason_with_message(status.reason, status.message)
            click.echo(f"{'State:':12}{coloured(status.state)} {printable(why)}")
        elif value:
            click.echo(f"{label + ':':12}{printable(str(value))}")

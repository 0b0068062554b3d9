"""How `run` ends: what became of each job, what failed and its last lines, and what to do next."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import click

from orchestrator.cli.log_source import log_source
from orchestrator.cli.output import coloured, printable, say
from orchestrator.model.errors import UserError
from orchestrator.model.events import EventReason
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.spec.containers import RUNTIME_PURPOSE
from orchestrator.model.spec.user_limits import HAS_A_LIMIT
from orchestrator.model.states import WAITING, Reason, State
from orchestrator.model.values import format_duration
from orchestrator.store.reader import Reader
from orchestrator.views.attempt_batches import failed_attempts
from orchestrator.views.jobs import conditions, full_message
from orchestrator.views.logs import last_lines, quotable_streams
from orchestrator.views.subtasks import group_views, request_failures
from orchestrator.views.tasks import select_tasks

_EVENTS_SEARCHED = 200
_FAILURES_SHOWN = 3
_GROUPS_SHOWN = 10
_LINES_SHOWN = 5
_WAITING_REMEDIES = {
    Reason.HELD: "take desiredState or holdUntil out of its manifest, or leave it to `orchestrator serve`",
    Reason.SCHEDULED: "leave it to `orchestrator serve`; or add --rerun, to run it now for its latest time",
    Reason.NEVER_FITS: "ask for less, let it use other nodes, or enlarge a node in its Node manifest"
    " (if there is no Node manifest, --cores sets this machine's cores)",
    Reason.USER_LIMIT: "its owner's other jobs must start or end first",
    Reason.TEMPLATE_MISSING: "give `run` that template's manifest too",
    Reason.PARENT_MISSING: "give `run` that job's manifest too; if only that run is missing, edit dependsOn",
}


def print_summary(reader: Reader, state_dir: Path, jobs: list[JobRecord], began: float, paths: Sequence[str]) -> None:
    next_steps: dict[str, str] = {}
    again = f"orchestrator run {shlex.join(paths)}"
    for job in jobs:
        is_old_news = job.ended_at is not None and job.ended_at < began
        took = "" if is_old_news or job.ended_at is None else f" in {format_duration(job.ended_at - began)}"
        already = "was already " if is_old_news else ""
        heading = f"{job.name} (job {job.id}) {already}{coloured(job.state)}{took}"
        click.echo(f"{heading}: {printable(full_message(job))}", err=True)
        for condition in conditions(reader, job, rerun_command=f"{again} --outdated"):
            say(f"  {condition.type}: {condition.message}")
        if not is_old_news:
            _print_warnings(reader, job, began)
        if job.reason is Reason.RECOVERY_HOLD:
            say("  help: the database is missing work that has run; see: orchestrator recover")
        elif job.reason is Reason.NEVER_FITS and RUNTIME_PURPOSE in job.message:
            say("  help: install that runtime, and put it on PATH")
        elif job.reason is Reason.NEVER_FITS and HAS_A_LIMIT in job.message:
            say("  help: ask for less, or raise that limit in the Cluster's scheduling.limits")
        elif job.state in WAITING and job.reason is not Reason.INTERNAL_ERROR:
            say(f"  help: {_WAITING_REMEDIES.get(job.reason, 'that job must finish first')}")
        has_failures = job.counts.failed or job.state is State.FAILED or job.release_failure
        if has_failures and job.is_admitted and (command := _print_failures(reader, state_dir, job)):
            next_steps.setdefault("read the whole log", command)
        if job.counts.outdated and job.state is State.FAILED:  # what failed may lack an output of outdated work
            next_steps["run what is outdated, and what has not succeeded"] = f"{again} --outdated"
        elif job.counts.outdated and job.state is not State.CANCELED:
            next_steps["run what is outdated"] = f"{again} --outdated"
        elif job.state is State.FAILED:
            next_steps["fix the cause, then run only what has not succeeded"] = again
        elif job.state is State.CANCELED and not is_old_news:
            next_steps["carry on with what has not succeeded"] = again
        elif job.state is State.FINISHED and is_old_news and not job.counts.outdated and len(jobs) == 1:
            next_steps["there was nothing to do; to run it all afresh"] = f"{again} --rerun"
    if next_steps:
        say("\nNext:" + "".join(f"\n  {purpose}:\n    {command}" for purpose, command in next_steps.items()))


def _print_warnings(reader: Reader, job: JobRecord, began: float) -> None:
    """Prints the warnings that came up while the job ran, such as those about a sheet that one of its tasks wrote."""
    for _, event in reader.events(job.id, None, _EVENTS_SEARCHED):
        if event.reason == EventReason.WARNING and event.time >= began:
            say(f"  warning: {event.message}")


def _print_failures(reader: Reader, state_dir: Path, job: JobRecord) -> str | None:
    """Returns the command that shows the first failure's log, if it left one."""
    tasks = select_tasks(reader, job)
    groups = (group for task in tasks for group in group_views(task) if group.state != State.FINISHED)
    for group in islice(groups, _GROUPS_SHOWN):
        items = f" ({group.items})" if group.items else ""
        say(f"  {group.task} {group.indexes}{items}".rstrip() + f": {group.state} ({group.reason})")
    if more := sum(1 for _ in groups):
        say(f"  and {more:,} more; see: orchestrator get tasks {job.name}")
    command = None
    for task, attempt in islice(failed_attempts(reader, tasks), _FAILURES_SHOWN):
        target = f"{job.name}/{task.label(attempt.subtask)}"
        tries = f", on attempt {attempt.number}" if attempt.number > 1 else ""
        stream = "stdout"
        lines: list[str] = []
        with suppress(UserError):  # its node may be away
            streams = quotable_streams(reader, attempt, task.name)
            stream, lines = last_lines(log_source(state_dir, job), attempt, streams, _LINES_SHOWN)
        heading = f"\n  {job.name}/{task.label_and_item(attempt.subtask)} {attempt.message}{tries}"
        say("\n".join([heading, *(f"    | {line[:300]}" for line in lines)]))
        if lines and command is None:
            command = f"orchestrator logs {target}" + (" --stderr" if stream == "stderr" else "")
    for task, view in islice(request_failures(reader, tasks), _FAILURES_SHOWN):
        number = task.stored.numbering.number(view.index) or 1
        say(f"\n  {job.name}/{task.label_and_item(number)} {view.message}")
    return command

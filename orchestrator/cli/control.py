"""The commands that change a job, a task or a sub-task."""

from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import click
from msgspec.structs import asdict, astuple

from orchestrator.cli import client
from orchestrator.cli.options import (
    Parsed,
    comma_separated,
    item_option,
    job_argument,
    narrowed_to_item,
    open_reader,
    output_option,
    state_option,
    target_argument,
)
from orchestrator.cli.output import print_items, print_table, say
from orchestrator.cli.verdicts import once_admitted_or_refused, report_verdicts
from orchestrator.model.errors import NoController, NotFound
from orchestrator.model.protocol import commands
from orchestrator.model.records.jobs import Origin
from orchestrator.model.targets import Target
from orchestrator.model.values import parse_duration, parse_new_priority, parse_time
from orchestrator.views.jobs import find_job


def _send(state_dir: Path, command: commands.JobCommand) -> None:
    reply = client.send(state_dir, command)
    for message in reply.messages:
        say(message)
    if reply.is_submission:
        report_verdicts(once_admitted_or_refused(state_dir, reply.job_ids))


@click.command()
@target_argument
@item_option
@click.option("--force", is_flag=True, help="Kill its processes at once, with no grace period.")
@click.option("--graceful", is_flag=True, help="Start nothing more, and let running sub-tasks end.")
@click.option("-m", "--message", default="", help="Why, for the record.")
@state_option
def cancel(target: Target, item: str | None, force: bool, graceful: bool, message: str, state_dir: Path) -> None:
    """Cancel a JOB, a JOB/TASK or a JOB/TASK/INDEX. INDEX may be a list, such as 1-10,20."""
    target = narrowed_to_item(target, item)
    if force and graceful:
        raise click.UsageError("choose one of --force and --graceful")
    _send(state_dir, commands.Cancel(target, "force" if force else "graceful" if graceful else "plain", message))


@click.command()
@target_argument
@state_option
def finish(target: Target, state_dir: Path) -> None:
    """Stop a job, task or sub-task, and count it as Finished."""
    _send(state_dir, commands.Finish(target))


@click.command()
@target_argument
@item_option
@state_option
def requeue(target: Target, item: str | None, state_dir: Path) -> None:
    """Queue what failed or was canceled again, and keep what finished."""
    _send(state_dir, commands.Requeue(narrowed_to_item(target, item)))


@click.command()
@target_argument
@item_option
@click.option("--outdated", is_flag=True, help="Only finished work that no longer matches the manifest or its files.")
@click.option("--dry-run", is_flag=True, help="List what would run, and change nothing.")
@output_option
@state_option
def rerun(target: Target, item: str | None, outdated: bool, dry_run: bool, output: str, state_dir: Path) -> None:
    """Run again even what succeeded, and everything downstream. A whole job gets a new id."""
    target = narrowed_to_item(target, item)
    if dry_run:
        from orchestrator.cli.following import send_to_any_controller

        command = commands.Rerun(target, outdated, dry_run=True)
        _print_preview(send_to_any_controller(state_dir, target.job, command), output)
    elif output != "table":
        raise click.UsageError("-o goes with --dry-run")
    else:
        if outdated and client.controller_status(state_dir) is None:
            _refer_to_run(state_dir, target)
        _send(state_dir, commands.Rerun(target, outdated))


def _refer_to_run(state_dir: Path, target: Target) -> None:
    """Raises NoController with the command that needs none, if the job is one of `run`."""
    with suppress(NotFound):
        job = find_job(open_reader(state_dir), target.job)
        if job.source.origin is Origin.RUN:
            remedy = f"to run all of the job's outdated work without one: {job.command_for_outdated}"
            raise NoController(f"no controller is running for {state_dir}", remedy)


def _print_preview(reply: commands.Reply, output: str) -> None:
    groups = reply.would_run or []
    if output != "table":
        print_items(map(asdict, groups), output)
    elif groups:
        print_table(commands.WouldRun.__struct_fields__, map(astuple, groups))
    for message in reply.messages:
        say(message)


@click.command()
@job_argument
@click.option("--until", type=Parsed("time", parse_time, keep=True), help="Resume by itself at this ISO 8601 time.")
@state_option
def hold(job: str, until: str | None, state_dir: Path) -> None:
    """Start nothing more of a job. Running sub-tasks are left to end."""
    _send(state_dir, commands.Hold(Target(job), until))


@click.command()
@job_argument
@state_option
def resume(job: str, state_dir: Path) -> None:
    """Let a held, canceled or finished job carry on."""
    _send(state_dir, commands.Resume(Target(job)))


@click.command()
@job_argument
@click.option("--priority", type=Parsed("priority", parse_new_priority, keep=True), help="Such as Highest or 2500.")
@click.option("--run-time", type=Parsed("duration", parse_duration, keep=True), help="The job's runTime, such as 2h.")
@click.option("--add-excluded", default="", metavar="NODE,...", help="Keep the job off these nodes.")
@click.option("--remove-excluded", default="", metavar="NODE,...", help="Let it use these nodes again.")
@click.option("--clear-excluded", is_flag=True, help="Let it use every excluded node again.")
@click.option("--progress", type=click.IntRange(0, 100), metavar="PERCENT", help="Shown in place of the share ended.")
@click.option("-m", "--message", help="Shown beside the progress.")
@click.option("--add-tasks", type=click.File("rb"), metavar="FILE", help="YAML: a task, a list of them, or a job.")
@state_option
def modify(
    job: str,
    priority: str | None,
    run_time: str | None,
    add_excluded: str,
    remove_excluded: str,
    clear_excluded: bool,
    progress: int | None,
    message: str | None,
    add_tasks: BinaryIO | None,
    state_dir: Path,
) -> None:
    """Change a job's settings, report its progress, or add tasks to it.

    A change lasts until the job's manifest changes that same field.
    """
    fields = {field: value for field, value in {"priority": priority, "runTime": run_time}.items() if value}
    added = comma_separated(add_excluded)
    removed = comma_separated(remove_excluded)
    if not (fields or add_tasks or added or removed or clear_excluded) and progress is None and message is None:
        raise click.UsageError("give at least one thing to change")
    if run_time and not parse_duration(run_time):
        raise click.BadParameter("0 would stop the job at once; for that, use cancel", param_hint="--run-time")
    tasks = []
    if add_tasks:
        from orchestrator.manifest.fragments import read_added_tasks

        reader = open_reader(state_dir)
        tasks = read_added_tasks(add_tasks.name, add_tasks, reader.versions(find_job(reader, job).id).effective)
    command = commands.Modify(
        Target(job),
        fields,
        tasks,
        progress,
        message,
        add_excluded=added,
        remove_excluded=removed,
        clear_excluded=clear_excluded,
    )
    _send(state_dir, command)

"""`init`, `validate` and `expand`: the commands for writing jobs."""

import os
import shlex
import sqlite3
import sys
import time
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import click

from orchestrator.cli.options import STATE_FOLDER, job_folder_option, open_reader, output_option, state_option
from orchestrator.cli.output import (
    github_annotation,
    print_as_is,
    print_data,
    print_diagnostics,
    print_items,
    printable,
    say,
)
from orchestrator.cli.server_state import ServerState
from orchestrator.cli.settings import parse_settings, set_option
from orchestrator.model.errors import UserError
from orchestrator.model.values import pluralize
from orchestrator.views.answers import Answer
from orchestrator.views.cluster import DiagnosticView, diagnostic_view

if TYPE_CHECKING:
    from orchestrator.controller.expansion import ComingTimes, Expansion

_STARTER = """\
# yaml-language-server: $schema=.schemas/manifest.json
apiVersion: orchestrator/v1
kind: Job
metadata:
  name: hello
spec:
  tasks:
    # One sub-task for each index from 1 to 5, in parallel. Each * becomes the index.
    - name: greet
      sweep: 1-5
      command: echo "Hello from sub-task *"
      stdout: out/greeting-*.txt

    # This task has no sweep, so here * is the shell's.
    - name: collect
      dependsOn: [greet]
      command: cat out/greeting-*.txt
"""

_STARTER_CLUSTER = """\
# yaml-language-server: $schema=.schemas/manifest.json
apiVersion: orchestrator/v1
kind: Cluster
metadata:
  name: cluster
spec:
  # Each sub-task is held to its task's `memory`, if it has one, and to its `cores`, which is 1 by default.
  enforce: [memory, cores]
"""


class ValidationView(Answer):
    diagnostics: list[DiagnosticView]


@click.command()
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(file_okay=False, path_type=Path))
@state_option
def init(folder: Path, state_dir: Path) -> None:
    """Write a starter job, with the schema wired up for editors, and a Cluster that enforces limits."""
    from orchestrator.manifest.schema import schema_files

    (folder / ".schemas").mkdir(parents=True, exist_ok=True)
    for name, text in schema_files().items():
        (folder / ".schemas" / name).write_text(text, encoding="utf-8")
    job = folder / "hello.yaml"
    if job.exists():
        say(f"{job} already exists and was left alone. The schemas in {folder / '.schemas'} are up to date.")
        return
    is_first = _is_first_manifest(folder, state_dir)
    job.write_text(_STARTER, encoding="utf-8")
    if is_first:
        (folder / "cluster.yaml").write_text(_STARTER_CLUSTER, encoding="utf-8")
        say(f"Wrote {job}, and {folder / 'cluster.yaml'}, which holds tasks to their memory and cores. Next:")
    else:
        say(f"Wrote {job}. No Cluster was written to enforce limits, since it could affect other jobs. Next:")
    if sys.platform == "win32":
        say(f'  orchestrator login LINK\n  orchestrator run "{job}" --folder DIR_ON_THE_CLUSTER')
    else:
        say(f"  orchestrator run {shlex.quote(str(folder if is_first else job))}")
    say("  orchestrator logs hello/collect")


def _is_first_manifest(folder: Path, state_dir: Path) -> bool:
    """Says whether a new Cluster in this folder could neither clash with another nor change how other jobs run."""
    if isinstance(state_dir, ServerState):  # it takes its Cluster from its own folder
        return False
    if any(path.suffix.lower() in (".yaml", ".yml") for path in folder.rglob("*")):
        return False
    folder = folder.resolve()
    # From elsewhere, the state of a served folder can be found only by looking above that folder.
    states = {state_dir, *(above / STATE_FOLDER for above in (folder, *folder.parents))}
    return all(_is_unused(state, folder) for state in states if os.path.exists(state))


def _is_unused(state_dir: Path, folder: Path) -> bool:
    """Says whether a state is ours, has no job and no Cluster, and has served no folder but this one."""
    if not os.access(state_dir, os.W_OK):  # only an administrator may write a Cluster
        return False
    try:
        reader = open_reader(state_dir)
        header = reader.header()
        return header.cluster is None and header.folder in (None, str(folder)) and not reader.job_names()
    except (UserError, sqlite3.Error):  # what it holds is not known
        return False


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(allow_dash=True, readable=False))
@click.option(
    "--format",
    "-o",
    "--output",
    "output",
    type=click.Choice(["text", "table", "json", "yaml", "github"], case_sensitive=False),
    default="text",
    help="How to print the findings.",
)
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@state_option
def validate(paths: tuple[str, ...], output: str, strict: bool, state_dir: Path) -> None:
    """Check files, folders or standard input (-) without running anything."""
    from orchestrator.cli.loading import load

    loaded = load(paths, state_dir, accepts_bases=True)  # a commit hook gives only the files that changed
    errors = sum(diagnostic.severity == "error" for diagnostic in loaded.diagnostics)
    warnings = len(loaded.diagnostics) - errors
    if output in ("json", "yaml"):
        print_data(ValidationView([diagnostic_view(diagnostic) for diagnostic in loaded.diagnostics]), output)
    else:
        if output == "github":
            print_as_is(map(github_annotation, loaded.diagnostics))
        else:
            print_diagnostics(loaded.diagnostics, err=False)
        valid = sum(len(file.manifests) for file in loaded.files)
        verdict = pluralize(errors, "error") if errors else f"{pluralize(valid, 'manifest')} valid"
        say(verdict + (f", {pluralize(warnings, 'warning')}" if warnings else ""))
    sys.exit(1 if errors or (strict and warnings) else 0)


@click.command()
@click.argument("path", metavar="FILE", type=click.Path(allow_dash=True, readable=False))
@click.option("--limit", type=click.IntRange(0, 10**15), metavar="N", help="Print only the first N.")
@job_folder_option
@set_option
@output_option
@state_option
def expand(
    path: str, limit: int | None, folder: str | None, settings: tuple[str, ...], output: str, state_dir: Path
) -> None:
    """Print the commands exactly as they would run, and a scheduled job's next five times."""
    from orchestrator.cli.loading import load_for_submission
    from orchestrator.controller.expansion import coming_times, default_timezone, expansions

    if sys.platform == "win32":
        folder = folder or "/FOLDER"  # no path of this machine's is one on the cluster
    reader = open_reader(state_dir)
    manifests = load_for_submission([path], state_dir, parse_settings(settings), folder)
    jobs = [submitted for submitted in manifests if submitted.document["kind"] == "Job"]
    if not jobs:
        raise UserError(f"{path} holds no job")
    timezone = default_timezone(reader, [submitted.document for submitted in manifests])
    schedules = coming_times([job.document for job in jobs], timezone, time.time())
    items = islice((item for job in jobs for item in expansions(reader, job.document, job.folder, timezone)), limit)
    if output == "table":
        print_as_is(map(_expansion_text, items))
        for schedule in schedules:
            say(_times_text(schedule))
    else:
        print_items(items, output, {"schedules": [schedule.as_data() for schedule in schedules]} if schedules else None)


def _times_text(schedule: "ComingTimes") -> str:
    lines = [f"  {datetime.fromisoformat(text):%a} {text}" for text in schedule.next_times]
    return "\n".join([f"Next times of {schedule.job} ({schedule.timezone}):", *lines])


def _expansion_text(item: "Expansion") -> str:
    command = item.command.rstrip("\n") if isinstance(item.command, str) else shlex.join(item.command)
    values = [f"{name}={shlex.quote(value)}" for name, value in item.values.items()]
    text = "\n".join([*item.comments(), *values, command])
    text = "\n    " + text.replace("\n", "\n    ") if "\n" in text else f"  {text}"
    return printable(f"{item.job}/{item.task}/{item.index}{text}\n")

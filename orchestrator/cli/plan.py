"""`plan`: what a pass over a folder would do."""

import os
import sys
from functools import partial
from pathlib import Path

import click

from orchestrator.cli import client
from orchestrator.cli.options import open_reader, output_option, state_option
from orchestrator.cli.output import complain, print_data, print_diagnostics, print_table, printable, say
from orchestrator.cli.server_state import ServerState
from orchestrator.model.diagnostics import has_errors
from orchestrator.model.protocol.commands import PlanReply
from orchestrator.store.reader import Reader
from orchestrator.transport.places import path_on_cluster
from orchestrator.views.answers import Answer
from orchestrator.views.cluster import DiagnosticView, diagnostic_view
from orchestrator.views.jobs import conditions, describe_override


class PlannedStep(Answer):
    action: str
    kind: str
    name: str
    message: str


class Note(Answer):
    kind: str
    name: str
    message: str


class PlanView(Answer):
    items: list[PlannedStep]
    notes: list[Note]
    diagnostics: list[DiagnosticView]


@click.command()
@click.argument("folder", metavar="DIR")
@click.option(
    "--against",
    metavar="OLD_DIR",
    type=click.Path(exists=True, file_okay=False),
    help="Use no state: compare with this earlier version of the folder, as if its jobs had finished.",
)
@output_option
@state_option
def plan(folder: str, against: str | None, output: str, state_dir: Path) -> None:
    """Show what `serve` would do with a folder, without doing it, and what changed files would outdate."""
    if against and sys.platform == "win32":
        raise click.UsageError("--against needs Linux")
    if against:
        found = _compare(_existing(folder), os.path.abspath(against), state_dir)
        notes = []
    else:
        found = _plan(folder, state_dir)
        notes = _notes(open_reader(state_dir))
        notes += [Note("Job", name, note) for name, some in found.notes.items() for note in some]
    steps = found.steps
    diagnostics = found.diagnostics
    if output != "table":
        views = [diagnostic_view(diagnostic) for diagnostic in diagnostics]
        items = [PlannedStep(step.action, step.kind, step.name, step.message) for step in steps]
        print_data(PlanView(items, notes, views), output)
    else:
        print_diagnostics(diagnostics)
        if steps:
            print_table(["action", "kind", "name", "message"], steps)
        elif has_errors(diagnostics):
            say("The files with errors would not be applied, and the others change nothing.")
        else:
            say(f"Nothing to do: {against or 'the state'} is in step with the folder.")
        for note in notes:
            click.echo(printable(f"note: {note.name}: {note.message}"))
    if found.notice:
        complain(found.notice, severity="warning")
    sys.exit(1 if has_errors(diagnostics) else 0)


def _existing(folder: str) -> str:
    if not os.path.isdir(folder):
        raise click.BadParameter(f"there is no folder {folder}", param_hint="DIR")
    return os.path.abspath(folder)


def _plan(folder: str, state_dir: Path) -> PlanReply:
    if isinstance(state_dir, ServerState):  # the plan depends on who owns the files there
        return client.plan(state_dir, path_on_cluster(folder))
    from orchestrator.controller import planning

    ask_controller = partial(client.ask_node, state_dir) if client.controller_status(state_dir) else None
    return PlanReply(*planning.plan(_existing(folder), state_dir, open_reader(state_dir), ask_controller))


def _compare(folder: str, old_folder: str, state_dir: Path) -> PlanReply:
    from orchestrator.cli.loading import load
    from orchestrator.controller.planning import plan_against

    old = load([old_folder], state_dir)
    new = load([folder], state_dir)
    for file in old.files:
        if has_errors(file.diagnostics):
            complain(f"{file.path} is invalid, so what it defines counts as new", severity="warning")
    planned = plan_against(folder, new.files, old_folder, old.files)
    found = [entry for entry in new.diagnostics if entry.code != "no-manifest"]
    places = {(entry.file, entry.line) for entry in found if entry.severity == "error"}
    refusals = [entry for entry in planned.diagnostics if (entry.file, entry.line) not in places]
    return PlanReply(planned.steps, found + refusals, planned.notice, notes={})


def _notes(reader: Reader) -> list[Note]:
    """Says where the state differs from the folder although a pass would leave it so."""
    notes = []
    for declaration in reader.declarations().values():
        if job := reader.newest_run(declaration.name) if declaration.kind == "Job" else None:
            messages = [f"Outdated: {c.message}" for c in conditions(reader, job) if c.type == "Outdated"]
            messages += [describe_override(field, entry) for field, entry in reader.versions(job.id).overrides.items()]
            notes += [Note("Job", job.name, message) for message in messages]
    return notes

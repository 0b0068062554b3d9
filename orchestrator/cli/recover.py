"""`recover`: shows the recovery hold, and ends it."""

from contextlib import ExitStack, closing
from pathlib import Path

import click

from orchestrator.cli import client
from orchestrator.cli.options import open_reader, output_option, state_option
from orchestrator.cli.output import print_data, print_table, say
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.commands import Recover
from orchestrator.model.records.recovery import NodeAccount
from orchestrator.store.damage import noted_damage
from orchestrator.views.recovery import HoldView, JobInDoubt, LearnedJob, RecoveryView, recovery_view

_NODE_SENTENCES = {
    NodeAccount.REPORTED: "Nodes that have reported",
    NodeAccount.INCOMPLETE: "Nodes whose records do not reach back far enough",
    NodeAccount.AWAITED: "Nodes that have yet to report",
}


@click.command()
@click.option("--confirm", is_flag=True, help="Let work go on. Without it, nothing is changed.")
@output_option
@state_option
def recover(confirm: bool, output: str, state_dir: Path) -> None:
    """Show what the nodes have told after a restore, and let work go on.

    A controller whose database was restored or lost starts nothing, and learns from its nodes what they have run.
    Wait for them to report, cancel or finish what must not run, and then confirm.
    """
    has_controller = client.controller_status(state_dir) is not None
    if damaged := noted_damage(state_dir):
        raise damaged
    with closing(open_reader(state_dir)) as reader, reader.read_transaction():
        hold = stored_hold = reader.header().recovery_hold
        if not has_controller:
            from orchestrator.controller.evidence import hold_to_expect

            hold = hold_to_expect(state_dir, reader)
        view = recovery_view(reader, hold)
    if output != "table":
        print_data(view, output)
    elif hold and hold.superseded_by:
        say(f"{hold.message[0].upper()}{hold.message[1:]}.")
    elif view.hold:
        _print(view, view.hold, has_controller)
    if not hold:
        say("There is no recovery hold.")
    elif confirm and not stored_hold:
        raise UserError(
            "no controller has seen the manifests since the database was lost, so the list above may leave jobs out",
            "first use `orchestrator serve DIR` or `orchestrator run`, which start nothing, and read the list again",
        )
    elif confirm:
        _confirm(state_dir, has_controller)
    elif not hold.superseded_by:
        _advise(has_controller, bool(view.items))


def _print(view: RecoveryView, hold: HoldView, has_controller: bool) -> None:
    say("The recovery hold began because the database is missing work that has run:")
    for finding in hold.findings:
        say(f"  - {finding}")
    for account, sentence in _NODE_SENTENCES.items():
        if names := [node.name for node in view.nodes if node.state is account]:
            say(f"{sentence}: {', '.join(names)}")
    say("Nodes that first joined after the backup may be missing here. Wait for them, or their work can run twice.")
    _print_learned("Their records have these attempts, which now count:", view.learned)
    _print_learned(
        "They also worked for these jobs, which are not known here and are not taken over:", view.unknown_jobs
    )
    if not has_controller:
        say("Any manifest that the database does not know will run as a new job, and is not listed here.")
    if not view.items:
        say("No work is in doubt." if has_controller else "No job that the database knows is in doubt.")
        return
    say("These jobs have work left that may have run, although no node has told of it:")
    rows = [(one.id, one.name, one.owner, one.sub_tasks, one.not_rerunnable, _note(one)) for one in view.items]
    print_table(["id", "name", "owner", "sub-tasks", "not rerunnable", "note"], rows)


def _print_learned(title: str, jobs: list[LearnedJob]) -> None:
    if jobs:
        say(title)
        rows = [(job.id, job.name, job.owner, job.succeeded, job.unsuccessful, job.adopted) for job in jobs]
        print_table(["id", "name", "owner", "succeeded", "unsuccessful", "running"], rows)


def _note(item: JobInDoubt) -> str:
    return "its schedule will start a run for a time that has passed" if item.schedule_is_due else ""


def _advise(has_controller: bool, has_doubts: bool) -> None:
    say("Nothing starts until the hold ends.")
    say("If you have a newer copy of the database, stop the controller and put that back.")
    if not has_controller:
        say("To list those manifests and act on jobs, start a controller. It runs nothing: orchestrator serve DIR")
    if has_doubts:
        say("When it ends, work in doubt runs if it is rerunnable, and otherwise fails until you `requeue` it.")
    say("Commands given since the backup are lost. Repeat any that matter, and then: orchestrator recover --confirm")


def _confirm(state_dir: Path, has_controller: bool) -> None:
    with ExitStack() as cleanup:
        if not has_controller:  # it is given no jobs, so it starts none
            from orchestrator.controller.controller import Settings
            from orchestrator.controller.embedded import EmbeddedController

            cleanup.callback(EmbeddedController(Settings(state_dir, cores=None)).stop)
        say("\n".join(client.send(state_dir, Recover()).messages).capitalize() + ".")

"""`status`: the controller, the folder, the queue and the nodes in a few lines."""

import sys
from pathlib import Path

import click

from orchestrator.cli import client
from orchestrator.cli.options import Parsed, open_reader, output_option, state_option
from orchestrator.cli.output import complain, print_data, printable, short_time
from orchestrator.cli.server_state import ServerState
from orchestrator.model.values import first_names, format_duration, parse_duration, pluralize
from orchestrator.store.damage import noted_damage
from orchestrator.transport.local import is_locked
from orchestrator.views.recovery import hold_view
from orchestrator.views.status import BackupView, ChannelView, StatusView, status_view

_NAMES_SHOWN = 5
_NODES_SHOWN = 8


@click.command()
@click.option(
    "--token-lifetime",
    type=Parsed("duration", parse_duration),
    default="30d",
    show_default=True,
    help="How long the token in the dashboard's link works.",
)
@output_option
@state_option
def status(token_lifetime: float, output: str, state_dir: Path) -> None:
    """Show the controller, your link to its dashboard, faults, the queue and the nodes. Exits 3 with no controller."""
    controller = client.controller_status(state_dir, min(max(token_lifetime, 1), 1e10))
    with (reader := open_reader(state_dir)).read_transaction():
        view = status_view(reader, state_dir, controller)
        if controller is None:
            from orchestrator.controller.evidence import hold_to_expect

            view.recovery_hold = hold_view(hold_to_expect(state_dir, reader))
    if controller and isinstance(state_dir, ServerState):
        view.state = controller.state_dir
        view.dashboard = f"{state_dir.server.url}/"  # no token can get another
    if output == "table":
        click.echo("\n".join(printable(f"{label + ':':12}{text}") for label, text in _lines(view)))
    else:
        print_data(view, output)
    if controller is None and (damaged := noted_damage(state_dir)):
        complain(damaged.message, damaged.remedy)
    sys.exit(0 if controller else 3)


def _lines(view: StatusView) -> list[tuple[str, str]]:
    if controller := view.controller:
        kind = "`serve`" if controller.folder else "an `orchestrator run`"
        lines = [("Controller", f"{kind}, process {controller.pid}, since {short_time(controller.started_at)}")]
        if view.dashboard:
            lines.append(("Dashboard", view.dashboard))
        if controller.address:
            lines.append(("Network", controller.address))
        if controller.trouble:
            lines.append(("Trouble", controller.trouble))
    elif is_locked(Path(view.state)):
        lines = [("Controller", "one is starting or stopping; try again in a moment")]
    else:
        lines = [("Controller", "none is running; start one with: orchestrator serve DIR")]
    lines.append(("State", view.state))
    if view.folder:
        lines.append(("Folder", f"{view.folder}, {pluralize(view.files, 'file')}"))
    if view.recovery_hold and not controller:  # a controller gives it as its trouble
        lines.append(("Trouble", "recovery hold: the next controller starts nothing; see: orchestrator recover"))
    if quarantined := view.quarantined_jobs:
        lines.append(
            ("Faulty", f"{_some(quarantined)}, quarantined after an InternalError; see: orchestrator explain JOB")
        )
    if view.folder_notice:
        lines.append(("Waiting", view.folder_notice))
    if invalid := view.invalid_files:
        lines.append(("Invalid", f"{_some(invalid)}; see: orchestrator get files"))
    if held := view.held_removals:
        names = _some([entry.name for entry in held])
        remedy = "for what it would do: orchestrator prune; to go ahead: orchestrator prune --confirm"
        lines.append(("Held", f"removal of {names} is held, as {held[0].why}; {remedy}"))
    if view.backup:
        lines += [("Backup", text) for text in _backup_texts(view.backup)]
    lines += [("Channel", _channel_text(channel)) for channel in view.channels]
    lines.append(("Jobs", ", ".join(f"{number:,} {state}" for state, number in view.jobs.items()) or "none"))
    for node in view.nodes[:_NODES_SHOWN]:
        facts = node.status
        cores = f"{facts.free_cores} of {pluralize(facts.cores, 'core')}"
        text = f"{node.name} {facts.state}, {cores} free"
        lines.append(("Node", f"{text}; {facts.message}" if facts.message and controller else text))
    if len(view.nodes) > _NODES_SHOWN:
        lines.append(("Nodes", f"{len(view.nodes) - _NODES_SHOWN:,} more; see: orchestrator get nodes"))
    return lines


def _backup_texts(backup: BackupView) -> list[str]:
    text = ", ".join(filter(None, (short_time(backup.time), backup.path))) or "none yet"
    if backup.every:
        text += f"; every {format_duration(backup.every)}"
    if backup.next_time:
        text += f", next at {short_time(backup.next_time)}"
    if backup.failed_at is None:
        return [text]
    return [text, f"failed at {short_time(backup.failed_at)}" + (f": {backup.error}" if backup.error else "")]


def _channel_text(channel: ChannelView) -> str:
    text = f"{channel.name} ({channel.kind})"
    if channel.waiting:
        text += f", {pluralize(channel.waiting, 'notice')} waiting"
    if channel.failing_since:
        text += f"; failing since {short_time(channel.failing_since)}: {channel.error}"
    return text


def _some(names: list[str]) -> str:
    return first_names(names, _NAMES_SHOWN)

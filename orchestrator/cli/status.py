"""`status`: the controller, the folder, the queue and the nodes in a few lines."""

import sys
from collections import Counter
from pathlib import Path

import click

from orchestrator.cli import client
from orchestrator.cli.options import open_reader, output_option, state_option
from orchestrator.cli.output import print_data, printable, short_time
from orchestrator.model.commands import ControllerStatus
from orchestrator.model.values import count
from orchestrator.store.reader import Reader
from orchestrator.views.cluster import file_views, held_removals
from orchestrator.views.jobs import Json, iso_time
from orchestrator.views.nodes import node_views

_NAMES_SHOWN = 5
_NODES_SHOWN = 8


@click.command()
@output_option
@state_option
def status(output: str, state_dir: Path) -> None:
    """Show the controller, folder faults, the queue and the nodes. Exits 3 if no controller runs."""
    controller = client.controller_status(state_dir)
    view = _status_view(open_reader(state_dir), state_dir, controller)
    if output == "table":
        click.echo("\n".join(printable(f"{label + ':':12}{text}") for label, text in _lines(view)))
    else:
        print_data(view, output)
    sys.exit(0 if controller else 3)


def _status_view(reader: Reader, state_dir: Path, controller: ControllerStatus | None) -> Json:
    with reader.moment():
        header, files = reader.header(), file_views(reader)
        return {
            "controller": controller
            and {
                "pid": controller.pid,
                "folder": controller.folder,
                "startedAt": iso_time(controller.started_at),
                "trouble": controller.trouble,
                "address": controller.address,
            },
            "state": str(state_dir),
            "folder": header.folder,
            "folderNotice": header.folder_notice,
            "files": len(files),
            "invalidFiles": [file["path"] for file in files if file["state"] == "Invalid"],
            "heldRemovals": held_removals(reader),
            "jobs": dict(Counter(job.state.value for job in reader.jobs())),
            "nodes": node_views(reader, controller is not None),
        }


def _lines(view: Json) -> list[tuple[str, str]]:
    if controller := view["controller"]:
        kind = "`serve`" if controller["folder"] else "an `orchestrator run`"
        lines = [("Controller", f"{kind}, process {controller['pid']}, since {short_time(controller['startedAt'])}")]
        lines += [("Network", controller["address"])] * bool(controller["address"])
        lines += [("Trouble", controller["trouble"])] * bool(controller["trouble"])
    else:
        lines = [("Controller", "none is running; start one with: orchestrator serve DIR")]
    lines.append(("State", view["state"]))
    if view["folder"]:
        lines.append(("Folder", f"{view['folder']}, {count(view['files'], 'file')}"))
    if view["folderNotice"]:
        lines.append(("Waiting", view["folderNotice"]))
    if invalid := view["invalidFiles"]:
        lines.append(("Invalid", f"{_some(invalid)}; see: orchestrator get files"))
    if held := view["heldRemovals"]:
        names = _some([entry["name"] for entry in held])
        lines.append(
            ("Held", f"removal of {names} is held, as {held[0]['why']}; to go ahead: orchestrator prune --confirm")
        )
    lines.append(("Jobs", ", ".join(f"{number:,} {state}" for state, number in view["jobs"].items()) or "none"))
    for node in view["nodes"][:_NODES_SHOWN]:
        facts = node["status"]
        text = (
            f"{node['metadata']['name']} {facts['state']}, {facts['freeCores']} of {count(facts['cores'], 'core')} free"
        )
        lines.append(("Node", f"{text}; {facts['message']}" if facts["message"] and controller else text))
    if len(view["nodes"]) > _NODES_SHOWN:
        lines.append(("Nodes", f"{len(view['nodes']) - _NODES_SHOWN:,} more; see: orchestrator get nodes"))
    return lines


def _some(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")

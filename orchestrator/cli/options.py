"""Options and argument types that several commands share."""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource
from msgspec.structs import replace

from orchestrator.cli.server_state import ServerState
from orchestrator.model import layout
from orchestrator.model.errors import NoController, UserError
from orchestrator.model.targets import Target, parse_target
from orchestrator.store.database import FILE_NAME, open_for_reading
from orchestrator.store.reader import Reader
from orchestrator.transport.places import STATE_FOLDER as STATE_FOLDER
from orchestrator.transport.places import find_controller, path_on_cluster
from orchestrator.transport.places import find_state as find_state

F = TypeVar("F", bound=Callable[..., Any])

_SERVER = "orchestrator.server"
# These act on this machine, whichever server the other commands use.
_ALWAYS_LOCAL = ("serve", "restore", "node join")
# These need the controller's files, or would give a token the means to outlast its revocation.
_NEVER_REMOTE = (*_ALWAYS_LOCAL, "backup", "node invite", "token create")
# On Windows, these work without a server, and those others never do.
_ON_WINDOWS_ALONE = ("init", "validate", "expand", "import", "node join", "hpc install-shims")
_ONLY_ON_LINUX = ("serve", "restore", "backup", "node invite", "token create")


def find_state_or_server(server: str | None = None, state: str | None = None) -> Path:
    place = find_controller(server, state)
    return place if isinstance(place, Path) else ServerState.of(place)


def open_reader(state_dir: Path) -> Reader:
    """Opens the state for reading. Other users, and commands on other machines, read through the controller."""
    if sys.platform == "win32" and not isinstance(state_dir, ServerState):
        state_dir = Path(os.devnull)  # any state is a Linux controller's, and SQLite must not read it through a share
    database = state_dir / FILE_NAME
    is_locked_out = os.path.isdir(state_dir) and not os.access(
        database if os.path.exists(database) else state_dir, os.R_OK
    )
    if isinstance(state_dir, ServerState) or is_locked_out or os.path.exists(state_dir / layout.MACHINE_ID):
        from orchestrator.cli import client
        from orchestrator.store.remote import RemoteReader

        return RemoteReader(partial(client.query, state_dir))
    return Reader(open_for_reading(state_dir))


class Parsed(click.ParamType):  # type: ignore[type-arg]  # generic only in recent releases of click
    """A value checked by one of the model's parsers. With `keep`, the command gets the text as typed."""

    def __init__(self, name: str, parse: Callable[[str], object], keep: bool = False) -> None:
        self.name = name
        self._parse = parse
        self._keep = keep

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            parsed = self._parse(value)
        except UserError as error:
            self.fail(f"{error.message}; {error.remedy}", param, ctx)
        return value if self._keep else parsed


def comma_separated(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def complete_job(ctx: click.Context, _param: click.Parameter, typed: str) -> list[str]:
    state_dir = ctx.params.get("state_dir") or find_state_or_server(ctx.meta.get(_SERVER))
    try:
        return [name for name in open_reader(state_dir).job_names() if name.startswith(typed)]
    except UserError:  # a message would end up in the line that is being typed
        return []


def _check_job(reference: str) -> None:
    if "/" in reference:
        raise UserError("this command takes a whole job", f"write {reference.partition('/')[0]}")


def narrowed_to_item(target: Target, item: str | None) -> Target:
    """Applies `--item` to a target."""
    if item is None:
        return target
    if target.names_subtasks:
        raise click.UsageError("name sub-tasks either by their indexes or with --item")
    return replace(target, item=item)


def _choose_controller(ctx: click.Context, _param: click.Parameter, state: str | None) -> Path:
    server = ctx.meta.get(_SERVER)
    command = ctx.command_path.partition(" ")[2].lower()
    if sys.platform == "win32" and command in _ONLY_ON_LINUX:
        raise UserError(f"`{command}` needs Linux, so run it on the controller's machine")
    if command in _ALWAYS_LOCAL and not server:
        return find_state(state)
    is_typed = ctx.get_parameter_source("state_dir") is ParameterSource.COMMANDLINE
    if server and is_typed:
        raise click.UsageError("choose one of --server and --state")
    state_dir = find_state_or_server(server, state if is_typed else None)
    if command in _NEVER_REMOTE and isinstance(state_dir, ServerState):
        machine = "the machine that is to join" if command == "node join" else "the controller's machine"
        raise UserError(f"`{command}` cannot go through {state_dir.server.url}, so run it on {machine}")
    if sys.platform == "win32" and not isinstance(state_dir, ServerState) and command not in _ON_WINDOWS_ALONE:
        raise NoController(f"a local `{command}` needs Linux, so first name a server with `orchestrator login`")
    return state_dir


def server_option(command: F) -> F:
    """Adds `--server`, whose value `given_server` returns."""
    return click.option(
        "--server",
        metavar="URL",
        is_eager=True,
        expose_value=False,
        callback=lambda ctx, _param, value: ctx.meta.update({_SERVER: value}),
        help="Use the controller at this address. Default: $ORCHESTRATOR_SERVER or, with no state, your login.",
    )(command)


def state_option(command: F) -> F:
    """Adds `--state` and `--server`. The command gets `state_dir`, which for a server is a `ServerState`."""
    return click.option(
        "--state",
        "state_dir",
        envvar="ORCHESTRATOR_STATE",
        type=click.Path(file_okay=False, readable=False),
        metavar="DIR",
        callback=_choose_controller,
        help=f"The state folder. Default: $ORCHESTRATOR_STATE, or the nearest {STATE_FOLDER}.",
    )(server_option(command))


def given_server() -> str | None:
    server: str | None = click.get_current_context().meta.get(_SERVER)
    return server


JOB = Parsed("job", _check_job, keep=True)

job_folder_option = click.option(
    "--folder",
    type=Parsed("folder", path_on_cluster),
    metavar="DIR",
    help="Where the job runs, as the cluster knows it. Default: the same path as here.",
)
output_option = click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "json", "yaml"], case_sensitive=False),
    default="table",
    help="How to print the result.",
)
cores_option = click.option(
    "--cores", type=click.IntRange(1, 100_000), metavar="N", help="Cores to use on this machine. Default: all."
)
item_option = click.option(
    "--item", metavar="KEY", help="Only the item with this key. For a whole job, that item in every task."
)
target_argument = click.argument("target", type=Parsed("target", parse_target), shell_complete=complete_job)
job_argument = click.argument("job", type=JOB, shell_complete=complete_job)


folder_argument = click.argument(
    "folder",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False),
    callback=lambda _ctx, _param, value: value and os.path.abspath(value),
)

"""`node`: taking nodes online and offline, and bringing other machines in."""

import os
import stat
import sys
from pathlib import Path
from typing import BinaryIO

import click

from orchestrator.cli import client
from orchestrator.cli.options import Parsed, cores_option, state_option
from orchestrator.cli.output import complain, log_to_stderr, say
from orchestrator.model import layout
from orchestrator.model.errors import UserError
from orchestrator.model.protocol import commands
from orchestrator.model.spec.windows import parse_time_offline
from orchestrator.model.values import check_name

_names_argument = click.argument("names", metavar="NAME...", nargs=-1, required=True)


@click.group(context_settings={"token_normalize_func": str.lower})
def node() -> None:
    """Take nodes online or offline, or bring another machine in."""


@node.command()
@_names_argument
@state_option
def online(names: tuple[str, ...], state_dir: Path) -> None:
    """Let nodes take work again, or follow their availability policy again."""
    say("\n".join(client.send(state_dir, commands.SetNodeState(list(names), "Online")).messages))


@node.command()
@_names_argument
@click.option("--force", is_flag=True, help="Stop their tasks now, and queue them again.")
@click.option(
    "--for",
    "duration",
    type=Parsed("duration", parse_time_offline, keep=True),
    help="Only for this long from now, such as 2h. This works under an availability policy too.",
)
@state_option
def offline(names: tuple[str, ...], force: bool, duration: str | None, state_dir: Path) -> None:
    """Drain nodes and take them offline."""
    command = commands.SetNodeState(list(names), "Forced" if force else "Offline", duration)
    say("\n".join(client.send(state_dir, command).messages))


@node.command()
@click.argument("name", type=Parsed("name", check_name, keep=True))
@state_option
def invite(name: str, state_dir: Path) -> None:
    """Print the file with which a machine joins as NAME. It holds a key to the whole cluster."""
    (text,) = client.send(state_dir, commands.Invite(name)).messages
    if stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
        _keep_private(sys.stdout.fileno(), "the file")
    click.echo(text)
    say(f"Take this to {name} by a private way, and run there: orchestrator node join FILE")


@node.command()
@click.argument("stream", metavar="FILE", type=click.File("rb"))
@cores_option
@state_option
def join(stream: BinaryIO, cores: int | None, state_dir: Path) -> None:
    """Run this machine as the node that FILE invites, until stopped.

    It only dials out, and rejoins by itself. Stopping it leaves running tasks alone.
    """
    from orchestrator.cluster.invitations import read_invitation
    from orchestrator.controller.nodes.dask_helpers import require_dask

    require_dask()
    name, endpoint = read_invitation(stream.name, stream)
    if stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
        _keep_private(stream.fileno(), stream.name)

    from orchestrator.cluster.joining import run_node

    log_to_stderr()
    try:
        run_node(name, endpoint, cores, state_dir / layout.node_folder(endpoint.cluster, name))
    except UserError as error:
        raise UserError(f"{stream.name}: {error.message}", error.remedy) from None


def _keep_private(descriptor: int, name: str) -> None:
    try:
        if os.fstat(descriptor).st_mode & 0o077:
            os.fchmod(descriptor, 0o600)
    except OSError:
        complain(f"other users may be able to read {name}, which holds a key to the cluster", severity="warning")

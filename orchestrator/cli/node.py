"""`node`: taking nodes online and offline, and bringing other machines in."""

import os
import re
import stat
import sys
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from orchestrator.cli import client
from orchestrator.cli.options import Parsed, cores_option, state_option
from orchestrator.cli.output import complain, log_to_stderr, say
from orchestrator.model import layout
from orchestrator.model.errors import UserError
from orchestrator.model.protocol import commands
from orchestrator.model.spec.windows import parse_time_offline
from orchestrator.model.values import check_name

if TYPE_CHECKING:
    from orchestrator.cluster.invitations import JoinFile

_names_argument = click.argument("names", metavar="NAME...", nargs=-1, required=True)
_name_argument = click.argument("name", type=Parsed("name", check_name, keep=True))


@click.group(context_settings={"token_normalize_func": str.lower})
def node() -> None:
    """Take nodes online or offline, bring another machine in, or shut one out."""


@node.command(short_help="Let nodes take work again.")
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


def _tls_address(text: str) -> str:
    found = re.fullmatch(r"(?:tls://)?([\w.-]+|\[[0-9a-fA-F:.]+\]):([0-9]{1,5})", text)
    if not found or not 0 < int(found[2]) < 2**16:
        raise UserError(f'"{text}" is not HOST:PORT', "write it like standby.example:8786")
    return f"tls://{found[1]}:{found[2]}"


@node.command()
@_name_argument
@click.option(
    "--address",
    "addresses",
    multiple=True,
    type=Parsed("HOST:PORT", _tls_address),
    help="A further address at which the node looks for its controller, such as a standby's. It may be repeated.",
)
@state_option
def invite(name: str, addresses: tuple[str, ...], state_dir: Path) -> None:
    """Print the file with which a machine joins as NAME. It holds that node's key."""
    (text,) = client.send(state_dir, commands.Invite(name, list(addresses))).messages
    if stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
        _keep_private(sys.stdout.fileno(), "the file")
    click.echo(text)
    say(f"Copy the invitation to {name} securely, and run there: orchestrator node join FILE")


@node.command(short_help="Shut out the invitations for NAME.")
@_name_argument
@click.option("--id", "invitation_id", metavar="ID", help="Only this one of its invitations, from `get invitations`.")
@click.option("--unseen", is_flag=True, help="Go ahead although no invitation for NAME is listed.")
@state_option
def revoke(name: str, invitation_id: str | None, unseen: bool, state_dir: Path) -> None:
    """Shut out the invitations that have been made for NAME, at once.

    Tasks that are running there are not stopped, so drain a machine first if you still trust it.
    """
    from orchestrator.cli.invitations import revoke_invitations

    say("\n".join(revoke_invitations(state_dir, commands.RevokeInvitation(name, invitation_id, unseen))))


@node.command(short_help="Run this machine as the node that FILE invites.")
@click.argument("stream", metavar="FILE", type=click.File("rb"))
@cores_option
@state_option
def join(stream: BinaryIO, cores: int | None, state_dir: Path) -> None:
    """Run this machine as the node that FILE invites, until stopped.

    It only dials out, and rejoins by itself. Stopping it leaves running tasks alone.
    """
    invitation = _read_invitation(stream)

    from orchestrator.cluster.joining import run_node

    log_to_stderr()
    try:
        run_node(invitation, cores, state_dir / layout.node_folder(invitation.endpoint.cluster, invitation.node))
    except UserError as error:
        raise UserError(f"{stream.name}: {error.message}", error.remedy) from None


@node.command("install-service", short_help="On Windows, run this machine's node as a service.")
@click.argument("stream", metavar="FILE", type=click.File("rb"))
@click.option(
    "--account",
    metavar="DOMAIN\\NAME",
    help="The account that runs the node and every task. Default: one with no privileges, which Windows makes for it.",
)
@cores_option
@click.option(
    "--state",
    "parent",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where to make the service's folder, orchestrator-node. Default: %ProgramData%.",
)
def install_service(stream: BinaryIO, account: str | None, cores: int | None, parent: Path | None) -> None:
    """On Windows, run the node that FILE invites as a service, from now on and at each boot.

    Every task then runs as the service's account, whoever owns it. This needs an administrator.
    """
    if sys.platform != "win32":
        raise UserError("install-service is for Windows", "on Linux, use the unit in examples/systemd")
    from orchestrator.cli import node_service

    node_service.install(_read_invitation(stream), account, cores, parent)


@node.command("uninstall-service")
def uninstall_service() -> None:
    """On Windows, stop and remove the node's service. Running tasks are left to end."""
    if sys.platform != "win32":
        raise UserError("uninstall-service is for Windows", "on Linux, use systemctl disable --now")
    from orchestrator.cli import node_service

    node_service.uninstall()


def _read_invitation(stream: BinaryIO) -> "JoinFile":
    from orchestrator.cluster.installed import require_dask
    from orchestrator.cluster.invitations import read_invitation

    require_dask()
    invitation = read_invitation(stream.name, stream)
    if stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
        _keep_private(stream.fileno(), stream.name)
    return invitation


def _keep_private(descriptor: int, name: str) -> None:
    from orchestrator.host import files

    try:
        files.keep_private(descriptor)
    except OSError:
        complain(f"other users may be able to read {name}, which holds a key to the cluster", severity="warning")

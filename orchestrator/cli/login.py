"""`login` and `logout`: keeping a server's address and token for later commands."""

import os
import sys
from pathlib import Path

import click
from msgspec.structs import replace

from orchestrator.cli import client
from orchestrator.cli.output import complain, say
from orchestrator.cli.server_state import ServerState
from orchestrator.model.errors import NotFound, UserError
from orchestrator.transport.logins import logins_file, read_logins, write_logins
from orchestrator.transport.places import find_controller, with_credentials
from orchestrator.transport.servers import Server, parse_server

_LOOPBACK_PREFIXES = ("http://127.", "http://localhost:", "http://[::1]:")


@click.command()
@click.argument("link", required=False)
def login(link: str | None) -> None:
    """Use the controller on another machine from now on.

    LINK is what `orchestrator status` prints there as the dashboard. Leave it out to be asked for it, which keeps its
    token out of your shell's history. An address alone goes back to a server that you have logged in to before.
    """
    given = parse_server(link or _ask_for_link())
    server = with_credentials(given)
    if given.token and not given.fingerprint and not os.environ.get("ORCHESTRATOR_CA"):
        # A whole link with no fingerprint means that an authority now vouches for the server.
        server = replace(server, fingerprint="")
    if server.ca_file:
        server = replace(server, ca_file=os.path.abspath(server.ca_file))
    status = client.controller_status(ServerState.of(server))
    assert status
    write_logins([server, *(other for other in read_logins() if other.url != server.url)])
    say(f"Logged in to {server.url} as {status.user}. The token is kept in {logins_file()}.")
    if not (server.is_https or server.url.startswith(_LOOPBACK_PREFIXES)):
        message = "this is plain HTTP: whoever can read the network's traffic can take your token"
        complain(message, "ask an administrator for: orchestrator serve --tls", "warning")
    _warn_if_not_chosen(server)


@click.command()
@click.argument("url", required=False)
def logout(url: str | None) -> None:
    """Forget the latest login, or the one to URL. Its token is not revoked."""
    logins = read_logins()
    wanted = parse_server(url).url if url else None
    chosen = next((login for login in logins if wanted in (None, login.url)), None)
    if chosen is None:
        remedy = f"you are logged in to: {', '.join(login.url for login in logins)}" if logins else ""
        raise NotFound(f"you are not logged in to {wanted or 'any server'}", remedy)
    logins.remove(chosen)
    write_logins(logins)
    say(f"Logged out of {chosen.url}." + (f" The latest login is now {logins[0].url}." if logins else ""))


def _ask_for_link() -> str:
    text = click.prompt("Link", hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.readline()
    if not text.strip():
        raise UserError("no link was given", "`orchestrator status` prints it on the controller's machine")
    return str(text)


def _warn_if_not_chosen(server: Server) -> None:
    chosen = find_controller()
    if isinstance(chosen, Path):
        remedy = f"to use the server instead, set ORCHESTRATOR_SERVER={server.url}"
        complain(f"commands that you give here still use the state in {chosen}", remedy, "warning")
    elif chosen.url != server.url:
        complain(f"commands still use {chosen.url}", "unset ORCHESTRATOR_SERVER", "warning")
    elif chosen.token != server.token:
        complain("commands still use another token", "unset ORCHESTRATOR_TOKEN", "warning")

"""Decides which controller is meant: that of a state folder on this machine, or a server."""

import os
import posixpath
import sys
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from orchestrator.model.errors import UserError
from orchestrator.transport.logins import read_logins
from orchestrator.transport.servers import Server, parse_server

STATE_FOLDER = ".orchestrator"


def find_state(given: str | None) -> Path:
    """Returns the given state folder, or else the nearest one. If there is none, it is where one would be made."""
    if given:
        return Path(os.path.abspath(given))
    here = Path.cwd()
    folders = (folder / STATE_FOLDER for folder in (here, *here.parents))
    return next((folder for folder in folders if os.path.isdir(folder)), here / STATE_FOLDER)


def find_controller(server: str | None = None, state: str | None = None) -> Path | Server:
    """Returns the first that there is of: an argument, a variable, the nearest state folder, and the latest login.

    On Windows, where no controller runs, the latest login comes before any state folder that is not an argument.
    """
    if server and state:
        raise UserError("a server and a state folder are both named", "choose one of them")
    if state:
        return find_state(state)
    if server is not None:  # an empty one, as from an unset variable in a script, must not mean another controller
        return with_credentials(parse_server(server))
    if address := os.environ.get("ORCHESTRATOR_SERVER"):
        return with_credentials(parse_server(address))
    named_state = os.environ.get("ORCHESTRATOR_STATE")
    state_dir = find_state(named_state)
    is_local = sys.platform != "win32" and (named_state or os.path.isdir(state_dir))
    if not is_local and (logins := read_logins()):
        return with_credentials(Server(logins[0].url))
    return state_dir


def with_credentials(server: Server) -> Server:
    """Adds what a server's link lacks: from the variables, or else from the login to that same server."""
    variables = {} if _prefers_login(server) else os.environ
    token = server.token or variables.get("ORCHESTRATOR_TOKEN", "").strip()
    if not server.fingerprint and (ca := variables.get("ORCHESTRATOR_CA")):
        server = server.trusting(ca)
    has_trust = server.fingerprint or server.ca_file
    if token and has_trust:
        return replace(server, token=token)
    login = next((login for login in read_logins() if login.url == server.url), server)
    return replace(server if has_trust else login, token=token or login.token)


def _prefers_login(server: Server) -> bool:
    """Says whether the variables are set for another server, while this one has a login of its own."""
    address = os.environ.get("ORCHESTRATOR_SERVER")
    if not address:
        return False
    with suppress(UserError):
        if parse_server(address).url == server.url:
            return False
    return any(login.url == server.url for login in read_logins())


def path_on_cluster(path: str) -> str:
    """Returns the absolute path on the cluster that a path stands for. A relative one is taken to be the same as here.

    Raises UserError for one that Linux cannot have, such as a path with a drive letter.
    """
    absolute = posixpath.normpath(path) if path.startswith("/") else os.path.abspath(os.path.expanduser(path))
    if not absolute.startswith("/"):
        remedy = "name the folder by its path there, as in --folder /srv/project"
        raise UserError(f"{absolute} is not a path on the controller's machine", remedy)
    return absolute

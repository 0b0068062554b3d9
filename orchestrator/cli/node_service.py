"""A node as a Windows service: `node install-service`, `node uninstall-service`, and the service's own process."""

import os
import re
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from orchestrator.cli.output import complain, log_to_stderr, say
from orchestrator.host.windows import input_reporter, security, service
from orchestrator.model import layout
from orchestrator.model.errors import UserError

if TYPE_CHECKING:
    from orchestrator.cluster.invitations import JoinFile

MODULE = "orchestrator.cli.node_service"
INVITATION = "invitation.yaml"
LOG = "service.log"
_ACCOUNT = "account"  # holds the SID and the name of the account that last ran the service


def install(invitation: "JoinFile", account: str | None, cores: int | None, parent: Path | None) -> None:
    from orchestrator.cluster.invitations import invitation_text

    _require_administrator()
    if service.installed():
        raise UserError(
            f"the service {service.NAME} is installed already", "first: orchestrator node uninstall-service"
        )
    account = account or service.VIRTUAL_ACCOUNT
    try:
        sid = service.sid_of(account)
    except OSError:
        raise UserError(
            f"there is no account {account}", r"write it like DOMAIN\NAME, or .\NAME for a local one"
        ) from None
    if sid == security.SYSTEM:
        raise UserError(f"every task would have all rights on this machine as {account}", "name an ordinary account")
    if "\\" not in account and "@" not in account:
        account = f".\\{account}"
    folder = (parent or Path(os.environ["PROGRAMDATA"])).absolute() / service.NAME
    _refuse_state_of_another_account(folder, sid)
    password = click.prompt(f"Password of {account}", hide_input=True) if service.needs_password(account) else None
    folder.parent.mkdir(parents=True, exist_ok=True)
    security.make_private_folder(folder, sid)
    (folder / INVITATION).write_text(invitation_text(*invitation))
    try:
        service.install(MODULE, [str(cores or 0), str(folder)], account, password)
    except OSError as error:
        if service.installed():
            service.uninstall()
        (folder / INVITATION).unlink()
        remedy = f"check the password, and that {account} may read the Python installation at {sys.prefix}"
        raise UserError(f"the service could not be started: {error.strerror}", remedy) from None
    (folder / _ACCOUNT).write_text(f"{sid} {account}", encoding="utf-8")
    input_reporter.install()
    say(f"The service {service.NAME} now runs this machine as {invitation.node}. Its log is {folder / LOG}")
    say(f"Every task runs as {account}, whoever owns it, and can read the node's key and other tasks' files.")
    say("The node takes only the jobs of the allowedOwners in its Node or NodeTemplate.")


def uninstall() -> None:
    _require_administrator()
    found = service.installed()
    if found is None:
        raise UserError(f"the service {service.NAME} is not installed")
    service.uninstall()
    input_reporter.uninstall()
    folder = folder_of(found)
    (folder / INVITATION).unlink(missing_ok=True)
    say(f"The service is removed, and so is its key. Running tasks go on, and their logs and results stay in {folder}")


def folder_of(installed: service.Installed) -> Path:
    """Returns the service's folder, which is the last word of its command line."""
    found = re.search(r'"([^"]*)"$|(\S*)$', installed.command_line)
    assert found
    return Path(found[1] or found[2])


def _refuse_state_of_another_account(folder: Path, sid: security.Sid) -> None:
    """Raises UserError if another account's service has used the folder, whose spool and logs only it can open."""
    try:
        last_sid, _, last_account = (folder / _ACCOUNT).read_text(encoding="utf-8").partition(" ")
    except FileNotFoundError:
        return
    if last_sid != sid:
        remedy = "keep that account; or, once its tasks have ended and their results are collected, delete the folder"
        raise UserError(f"{folder} holds the state of a service that ran as {last_account}", remedy)


def _require_administrator() -> None:
    if not security.is_administrator():
        raise UserError("only an administrator can manage services", "open the terminal with Run as administrator")


def _work(cores: int, folder: Path) -> None:
    # The service manager has been answered by now. It would not have waited for these imports on a slow machine.
    from orchestrator.cluster.invitations import read_invitation
    from orchestrator.cluster.joining import run_node

    log_to_stderr()
    try:
        with open(folder / INVITATION, "rb") as stream:
            invitation = read_invitation(stream.name, stream)
        run_node(invitation, cores or None, folder / layout.node_folder(invitation.endpoint.cluster, invitation.node))
    except UserError as error:
        complain(error.message, error.remedy)


if __name__ == "__main__":
    service_folder = Path(sys.argv[2])
    sys.stdout = sys.stderr = open(service_folder / LOG, "a", buffering=1, encoding="utf-8")  # noqa: SIM115
    service.run(partial(_work, int(sys.argv[1]), service_folder))

"""Lists and revokes invitations through the controller or, if none is running, in the state folder itself."""

import os
from pathlib import Path

from orchestrator.cli import client
from orchestrator.cli.server_state import ServerState
from orchestrator.model import layout
from orchestrator.model.errors import NoController
from orchestrator.model.invitations import Invitation
from orchestrator.model.protocol.commands import RevokeInvitation
from orchestrator.store.database import FILE_NAME
from orchestrator.store.invitation_file import read_invitations


def list_invitations(state_dir: Path) -> list[Invitation]:
    try:
        return client.list_invitations(state_dir)
    except NoController:
        if os.path.exists(state_dir) and not _has_database(state_dir):
            raise
    return read_invitations(state_dir)


def revoke_invitations(state_dir: Path, command: RevokeInvitation) -> list[str]:
    """Revokes invitations, and returns what to tell the user."""
    try:
        return client.send(state_dir, command).messages
    except NoController:
        if isinstance(state_dir, ServerState):
            raise
        from orchestrator.controller.nodes.invitation_list import (  # these need Linux
            InvitationList,
            revocation_messages,
        )
        from orchestrator.host import files, hardware, locks, users

        # A file that root wrote in another's folder could not be read by the next controller.
        is_ours = files.is_own_folder(str(state_dir)) and _has_database(state_dir)
        holder = f"process {os.getpid()} on {hardware.host_name()}, an `orchestrator node revoke`"
        lock = locks.try_lock(state_dir / layout.CONTROLLER_LOCK, holder) if is_ours else None
        if lock is None:
            raise
    try:
        invitations = InvitationList(state_dir)
        revoked = invitations.revoke(command, users.own_name())
        invitations.save()
    finally:
        os.close(lock)
    return revocation_messages(command.node, revoked)


def _has_database(state_dir: Path) -> bool:
    return os.access(state_dir / FILE_NAME, os.R_OK)

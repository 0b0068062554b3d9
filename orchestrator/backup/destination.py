"""Decides whether a backup may be restored into a folder."""

import os
from fnmatch import fnmatchcase
from pathlib import Path

from orchestrator.model import layout
from orchestrator.model.errors import UserError
from orchestrator.store.database import FILE_NAME

_NAMES_SHOWN = 5
# All that a state folder may hold besides its database.
_OWN_ENTRIES = (
    *(layout.CONTROLLER_LOCK, layout.CONTROLLER_SOCKET, layout.RUNNERS, layout.LOGS, layout.FILTERS, layout.CLUSTER),
    *(layout.TOKEN_KEY, layout.TOKENS, layout.EPOCH, layout.RESTORING, layout.RESTORING_DATABASE),
    *(f"{layout.MANUAL_BACKUP}*", f"{layout.AUTOMATIC_BACKUPS}*", f"{layout.SNAPSHOT_PREFIX}*"),
    *(f"{FILE_NAME}?*", "state.format-*", "epoch.new", "tokens.new"),
    *(layout.READ_CACHE, layout.READ_CACHE_DRAFT),
    *("watermark", "damaged", "nodes", ".gitignore", "lost+found", layout.FETCHED_LOGS),
)


def require_no_state(state_dir: Path) -> None:
    """Raises UserError unless a folder is missing, is empty, or is a state folder that has lost its database."""
    try:
        names = sorted(os.listdir(state_dir))
    except FileNotFoundError:
        return
    if FILE_NAME in names:
        remedy = f"choose an empty folder with --state; or stop the controller, and move {FILE_NAME}* elsewhere"
        raise UserError(f"{state_dir} already has a database", remedy)
    if foreign := [name for name in names if not any(fnmatchcase(name, own) for own in _OWN_ENTRIES)]:
        shown = ", ".join(foreign[:_NAMES_SHOWN]) + (", ..." if foreign[_NAMES_SHOWN:] else "")
        message = f"{state_dir} holds files that are no part of a controller's state: {shown}"
        raise UserError(message, "choose an empty folder with --state, or move them elsewhere")


def require_same_cluster(state_dir: Path, cluster_id: bytes) -> None:
    """Raises UserError if what is left in a state folder belongs to another cluster than the one with this id."""
    path = state_dir / layout.CLUSTER_ID
    if path.exists() and path.read_bytes().strip() != cluster_id.strip():
        message = f"{state_dir} has the identity of another cluster than the backup's"
        raise UserError(message, "choose an empty folder with --state")


def in_use(state_dir: Path) -> UserError:
    """Returns the refusal for a state folder whose lock is taken."""
    holder = (state_dir / layout.CONTROLLER_LOCK).read_text(errors="replace")
    return UserError(f"{state_dir} is in use: {holder}", "stop it first, or choose another folder with --state")

"""Keeps two controllers on one machine from serving the same folder, whatever their state folders."""

import asyncio
import logging
import os
import time
from pathlib import Path

from orchestrator.host.folder_lock import FolderLock, holder_of
from orchestrator.manifest.discovery import list_folder
from orchestrator.model.errors import UserError

log = logging.getLogger("orchestrator")

_CLAIM_TIMEOUT = 3.0  # a controller whose state has been deleted is gone by then
_RETRY_INTERVAL = 0.1


class FolderClaim:
    """Keeps other controllers from serving the same folder. With no folder, as for `run`, it claims nothing."""

    def __init__(self, folder: str | None) -> None:
        self._folder = folder
        self._lock = FolderLock(folder) if folder else None
        self._has_warned = False

    async def wait_for_turn(self) -> None:
        give_up_at = time.monotonic() + _CLAIM_TIMEOUT
        while refusal := self.renew():
            if time.monotonic() > give_up_at:
                raise refusal
            await asyncio.sleep(_RETRY_INTERVAL)

    def renew(self) -> UserError | None:
        """Claims the folder that is there now, and returns a refusal if another controller has it."""
        rival = self._lock.take() if self._lock else None
        if rival is None:
            return None
        if rival.is_trusted:
            message = f"process {rival.pid} already serves {self._folder}, and two controllers would run each job twice"
            return UserError(message, "stop that one first")
        # Any reader can lock the folder, and must not be able to keep this controller from running.
        if not self._has_warned:
            self._has_warned = True
            log.warning("another user's process has locked %s; if it is a controller, jobs may run twice", self._folder)
        return None

    def close(self) -> None:
        if self._lock:
            self._lock.release()


def refuse_served_files(paths: set[str], state_dir: Path) -> None:
    """Raises UserError if another controller serves one of these manifests. No `serve` may be using this state."""
    real = {folder: Path(os.path.realpath(folder)) for folder in set(map(os.path.dirname, paths))}
    for folder in sorted({above for own in real.values() for above in (own, *own.parents)}):
        rival = holder_of(str(folder))
        if rival is None or not rival.is_trusted:
            continue
        files = {real[os.path.dirname(path)] / os.path.basename(path) for path in paths}
        served = {folder / path for path in list_folder(str(folder), os.path.realpath(state_dir)).files}
        if both := files & served:
            raise UserError(
                f"process {rival.pid} serves {min(both)} with another state, so its jobs would run twice",
                "give --state that controller's state folder; or, for a trial, run a copy of the file elsewhere",
            )

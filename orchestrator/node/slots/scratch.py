"""The private TMPDIR of an attempt with `scratch: true`.

A slot writes each folder's path in its record, and syncs that, before it makes the folder. So whatever a slot leaves
behind can be found, even after a power cut. `scratch_cleaners` deals with the records of slots that have gone.
"""

import os
import re
import secrets
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from orchestrator.host import descriptors, files
from orchestrator.host.tree_removal import remove_tree
from orchestrator.model.states import Reason
from orchestrator.node.files.thread import FileThread
from orchestrator.node.slots.streams import NotStarted

_SCRATCH_PATH = re.compile(rb"/(?:.*/)?orchestrator-scratch-[0-9a-f]{12}", re.DOTALL)
_POLL_INTERVAL = 0.1
_HUNG_AFTER = 20.0  # with nothing removed


def new_path(work_dir: str, env: dict[str, str]) -> str:
    """Chooses an attempt's folder, inside the TMPDIR that it would have had otherwise."""
    return str(Path(work_dir, env.get("TMPDIR") or "/tmp", f"orchestrator-scratch-{secrets.token_hex(6)}"))


class ScratchRecord:
    """A file that lists the scratch folders which may exist. It is opened with the runner's rights."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_APPEND)

    def add(self, folder: str) -> None:
        """Returns when the entry would survive a power cut. Raises OSError."""
        data = b"\0" + os.fsencode(folder) + b"\0"
        while data:
            data = data[os.write(self._descriptor, data) :]
        descriptors.sync_data(self._descriptor)

    def folders(self) -> list[str]:
        data = descriptors.read_at(self._descriptor, os.fstat(self._descriptor).st_size, 0)
        # An entry that was cut short may name a folder above the scratch folder, which must never be removed.
        return [os.fsdecode(entry) for entry in data.split(b"\0") if _SCRATCH_PATH.fullmatch(entry)]

    def clear(self) -> None:
        with suppress(OSError):  # an entry for a folder that is gone does no harm
            os.ftruncate(self._descriptor, 0)


class ScratchFolders:
    """Makes and removes the folders of one slot's attempts."""

    def __init__(self, record: Path, thread: FileThread) -> None:
        files.sync_folder(record.parent)
        self._record = ScratchRecord(record)
        self._record_path = record
        self._thread = thread
        self._folder: str | None = None
        self._has_left_any = False

    def make(self, folder: str, node: str) -> None:
        """Raises NotStarted."""
        try:
            self._record.add(folder)
        except OSError as error:
            raise NotStarted(None, f"cannot write {self._record_path}: {error.strerror}") from None
        try:
            os.mkdir(folder, 0o700)
        except OSError as error:
            self._forget_folders()
            message = f"could not make its scratch folder in {os.path.dirname(folder)} on node {node}: {error.strerror}"
            raise NotStarted(Reason.FILE_NOT_OPENED, message) from None
        self._folder = folder

    def remove(self, wait: Callable[[float], None]) -> None:
        """Removes the last attempt's folder. It stops waiting if the file system makes no progress for a while."""
        if self._folder is None:
            return
        operation = self._thread.start(partial(remove_or_log, self._folder))
        self._folder = None
        while not operation.ends_within(_POLL_INTERVAL):
            self._thread.note_slow()
            wait(0)
            if time.monotonic() > operation.last_step_at + _HUNG_AFTER:
                self._thread.give_up(operation)
                self._has_left_any = True
                return
        self._has_left_any |= not operation.result()
        self._forget_folders()

    def _forget_folders(self) -> None:
        if not self._has_left_any:
            self._record.clear()


def remove_or_log(folder: str, heartbeat: Callable[[], None] = lambda: None) -> bool:
    """Removes a scratch folder, and returns whether it is gone. If it is not, the runner's log says why."""
    try:
        remove_tree(folder, heartbeat)
    except OSError as error:
        with suppress(OSError):
            print(f"could not remove all of the scratch folder {folder!r}: {error}", file=sys.stderr, flush=True)
        return False
    return True

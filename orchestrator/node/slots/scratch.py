"""What an attempt must not leave behind: the private TMPDIR of `scratch: true`, and what a container runtime keeps.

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

import msgspec

from orchestrator.host import containers, descriptors, files
from orchestrator.host.tree_removal import remove_tree
from orchestrator.model.states import Reason
from orchestrator.node.files.thread import FileThread
from orchestrator.node.slots.streams import NotStarted

_SCRATCH_PATH = re.compile(rb"/(?:.*/)?orchestrator-scratch-[0-9a-f]{12}", re.DOTALL)
_POLL_INTERVAL = 0.1
_HUNG_AFTER = 20.0  # with nothing removed
_COMMAND_ENDS_WITHIN = 60.0


class CleanupCommand(msgspec.Struct, frozen=True):
    """A command that removes something, and succeeds if that is already gone."""

    argv: list[str]
    env: dict[str, str]

    def run_or_log(self) -> bool:
        """Returns whether it succeeded. If it did not, the runner's log says why."""
        if why := containers.run_unadopted(self.argv, self.env, _COMMAND_ENDS_WITHIN):
            with suppress(OSError):
                print(f"could not clean up with {' '.join(self.argv)}: {why}", file=sys.stderr, flush=True)
        return not why


def new_path(work_dir: str, env: dict[str, str]) -> str:
    """Chooses an attempt's folder, inside the TMPDIR that it would have had otherwise."""
    return str(Path(work_dir, env.get("TMPDIR") or "/tmp", f"orchestrator-scratch-{secrets.token_hex(6)}"))


class ScratchRecord:
    """A file that lists scratch folders and cleanup commands. It is opened with the runner's rights."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_APPEND)

    def add(self, entry: str) -> None:
        """Returns when the entry would survive a power cut. Raises OSError."""
        data = b"\0" + os.fsencode(entry) + b"\0"
        while data:
            data = data[os.write(self._descriptor, data) :]
        descriptors.sync_data(self._descriptor)

    def folders(self) -> list[str]:
        # An entry that was cut short may name a folder above the scratch folder, which must never be removed.
        return [os.fsdecode(entry) for entry in self._entries() if _SCRATCH_PATH.fullmatch(entry)]

    def commands(self) -> list[CleanupCommand]:
        found = []
        for entry in self._entries():
            with suppress(msgspec.DecodeError):  # it is a folder, or was cut short
                found.append(msgspec.json.decode(entry, type=CleanupCommand))
        return found

    def _entries(self) -> list[bytes]:
        return descriptors.read_at(self._descriptor, os.fstat(self._descriptor).st_size, 0).split(b"\0")

    def clear(self) -> None:
        with suppress(OSError):  # an entry for a folder that is gone does no harm
            os.ftruncate(self._descriptor, 0)


class ScratchFolders:
    """Makes and removes the folders of one slot's attempts, and runs their cleanup commands."""

    def __init__(self, record: Path, thread: FileThread) -> None:
        files.sync_folder(record.parent)
        self._record = ScratchRecord(record)
        self._record_path = record
        self._thread = thread
        self._folders: list[str] = []
        self._commands: list[CleanupCommand] = []
        self._has_left_any = False

    def make(self, folder: str, node: str) -> None:
        """Raises NotStarted."""
        self._write_down(folder)
        try:
            os.mkdir(folder, 0o700)
        except OSError as error:
            self._forget_folders()
            message = f"could not make its scratch folder in {os.path.dirname(folder)} on node {node}: {error.strerror}"
            raise NotStarted(Reason.FILE_NOT_OPENED, message) from None
        self._folders.append(folder)

    def run_afterwards(self, command: CleanupCommand) -> None:
        """Raises NotStarted."""
        self._write_down(msgspec.json.encode(command).decode())
        self._commands.append(command)

    def remove(self, wait: Callable[[float], None]) -> None:
        """Runs the last attempt's cleanup commands, and removes its folders."""
        if not (self._commands or self._folders):
            return
        while self._commands:
            self._has_left_any |= not self._commands.pop().run_or_log()
        while self._folders:
            self._has_left_any |= not self._remove_folder(self._folders.pop(), wait)
        self._forget_folders()

    def _write_down(self, entry: str) -> None:
        try:
            self._record.add(entry)
        except OSError as error:
            raise NotStarted(None, f"cannot write {self._record_path}: {error.strerror}") from None

    def _remove_folder(self, folder: str, wait: Callable[[float], None]) -> bool:
        """Removes a folder, for as long as its file system keeps answering. Returns whether it is gone."""
        operation = self._thread.start(partial(remove_or_log, folder))
        while not operation.ends_within(_POLL_INTERVAL):
            self._thread.note_slow()
            wait(0)
            if time.monotonic() > operation.last_step_at + _HUNG_AFTER:
                self._thread.give_up(operation)
                return False
        return operation.result()

    def _forget_folders(self) -> None:
        if not (self._has_left_any or self._folders):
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

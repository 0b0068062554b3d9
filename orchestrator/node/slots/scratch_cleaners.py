"""Removes the scratch folders and containers that slots have left, in processes with only their owner's rights."""

import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from orchestrator.host import children, users
from orchestrator.host.users import Account
from orchestrator.node.slots.scratch import ScratchRecord, remove_or_log

# The owner is in the name, which only the runner can choose.
_RECORD_NAME = re.compile(r"scratch-(own|[0-9]+)-\w+")


class ScratchCleaners:
    """Makes each slot's record of scratch folders, and forks a cleaner for those that a slot leaves behind."""

    def __init__(self, runner_folder: Path) -> None:
        self.running: dict[int, Path] = {}  # each cleaner's record, by its pid
        self._folder = runner_folder

    def new_record(self, account: Account | None) -> Path:
        """Makes an empty record for a slot. Raises OSError."""
        descriptor, path = tempfile.mkstemp(prefix=f"scratch-{account.uid if account else 'own'}-", dir=self._folder)
        os.close(descriptor)
        return Path(path)

    def start_all(self) -> None:
        """Cleans up after the slots of earlier runners, whose processes must be gone."""
        for record in self._folder.glob("scratch-*"):
            self.start(record)

    def start(self, record: Path) -> None:
        """Cleans up after a slot whose processes are gone. Should that fail, the next runner tries again."""
        with suppress(OSError):
            if not _drop_if_empty(record) and (name := _RECORD_NAME.fullmatch(record.name)):
                pid, connection = children.fork_connected(lambda _: _clean(record, name[1]))
                connection.close()
                self.running[pid] = record

    def reap(self) -> None:
        for pid in [pid for pid in self.running if children.reap(pid, wait=False)]:
            with suppress(OSError):
                _drop_if_empty(self.running.pop(pid))


def _drop_if_empty(record: Path) -> bool:
    is_empty = not record.stat().st_size
    if is_empty:
        record.unlink()
    return is_empty


def _clean(path: Path, owner: str) -> None:
    record = ScratchRecord(path)
    if owner != "own":
        users.become(users.account_of(int(owner)))
    results = [command.run_or_log() for command in record.commands()]
    results += [remove_or_log(folder) for folder in record.folders()]
    if all(results):
        record.clear()

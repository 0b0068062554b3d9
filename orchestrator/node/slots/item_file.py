"""The files that hold a sub-task's item. They lie among the job's logs, where only its owner can enter."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from orchestrator.host import descriptors
from orchestrator.host.identity import Identity
from orchestrator.model import layout


class _OpenFile(NamedTuple):
    path: str
    descriptor: int
    status: os.stat_result


class ItemFiles:
    """A slot's files for ORCHESTRATOR_ITEM_FILE and ORCHESTRATOR_ITEM_JSON_FILE."""

    def __init__(self, slot: Identity, state_dir: str) -> None:
        self._text = _ItemFile(_name(slot), state_dir)
        self._json = _ItemFile(f"{_name(slot)}-json", state_dir)

    def write(self, job_folder: str, item: str, long_json: str | None) -> dict[str, str]:
        """Writes an item, and its JSON if that is too long for a variable. Returns the files' variables."""
        variables = {"ORCHESTRATOR_ITEM_FILE": self._text.write(job_folder, item)}
        if long_json is None:
            self._json.remove()
        else:
            variables["ORCHESTRATOR_ITEM_JSON_FILE"] = self._json.write(job_folder, long_json)
        return variables

    def close(self) -> None:
        """Closes the files and leaves them in place, until the next `write` or `remove`."""
        self._text.close()
        self._json.close()

    def remove(self) -> None:
        self._text.remove()
        self._json.remove()


class _ItemFile:
    """A file for an item. One stays open for a whole series, since rewriting a file is cheaper than making another."""

    def __init__(self, name: str, state_dir: str) -> None:
        self._name = name
        self._file: _OpenFile | None = None
        self._closed_path = ""
        # The state may lie in a folder that the owner cannot pass through, such as root's home.
        self._can_reach_state = os.access(state_dir, os.X_OK)

    def write(self, job_folder: str, item: str) -> str:
        """Puts the item in the file, and returns the file's path."""
        file = self._file
        # The last task may have put a link or a named pipe in its place.
        size = descriptors.size_if_private(file.path, file.status) if file else None
        if file is None or size is None:
            self.remove()
            file = self._file = self._create(job_folder)
            size = file.status.st_size
        data = item.encode()
        try:
            written = 0
            while written < len(data):
                written += descriptors.write_at(file.descriptor, data[written:], written)
            if size > written:
                os.ftruncate(file.descriptor, written)
        except OSError as error:
            raise OSError(error.errno, error.strerror, file.path) from None
        return file.path

    def close(self) -> None:
        if file := self._file:
            self._file = None
            self._closed_path = file.path
            os.close(file.descriptor)

    def remove(self) -> None:
        if self._file or self._closed_path:
            self.close()
            with suppress(OSError):
                os.unlink(self._closed_path)
            self._closed_path = ""

    def _create(self, job_folder: str) -> _OpenFile:
        if self._can_reach_state:
            path = os.path.join(job_folder, self._name)
            descriptor = descriptors.create_private(path)
        else:
            descriptor, path = tempfile.mkstemp(prefix=f"{self._name}-")
        return _OpenFile(path, descriptor, os.fstat(descriptor))


def remove_left_by(slot: Identity, state_dir: Path) -> None:
    """Removes the item files of a slot that died at work."""
    for name in (_name(slot), f"{_name(slot)}-json"):
        with suppress(OSError):
            for path in state_dir.glob(f"{layout.LOGS}/*/{name}"):
                path.unlink()
    with suppress(OSError):
        for path in Path(tempfile.gettempdir()).glob(f"{_name(slot)}-*"):
            path.unlink()


def _name(slot: Identity) -> str:
    return f"orchestrator-item-{slot.pid}-{slot.start_ticks}"

"""The spool: the runner's ledger, kept in a file to which each record is appended.

A start is written down before it happens, so a later runner knows what may have run. Appends survive a crash of
the process without a sync. They may not survive a crash of the machine, so after a reboot the spool takes a new
name, which tells the controller that anything without a result is lost.
"""

import os
import secrets
import time
from pathlib import Path

from msgspec import DecodeError

from orchestrator.host import descriptors
from orchestrator.model.protocol.frames import FrameReader, encode_frames
from orchestrator.model.protocol.messages import Ended
from orchestrator.node import formats
from orchestrator.node.ledger import Accepted, Ledger, Opened, Record

_COMPACT_AT = 4 * 2**20


class Spool(Ledger):
    def __init__(self, path: Path, boot: str) -> None:
        """Loads the file and writes it afresh. Raises NewerFormat, having changed nothing."""
        super().__init__()
        self.path = path
        self._descriptor: int | None = None
        self._size = 0
        self._compact_size = 0
        if not self._load() or self.boot != boot:
            self.start_afresh(secrets.token_hex(8), boot)
        self.rewrite()

    def add(self, *records: Record) -> bool:
        """Appends the records, and returns whether the file has them.

        Memory has them in any case, and the file catches up when it can.
        """
        super().add(*records)
        if self.health_error or self._descriptor is None:
            return False
        data = encode_frames(records)
        try:
            _write_all(self._descriptor, data)
        except OSError as error:
            self._note(error)
            return False
        self._size += len(data)
        if self.unsynced_since is None and any(isinstance(record, Ended) for record in records):
            self.unsynced_since = time.monotonic()
        return True

    def forget(self, ids: list[int]) -> None:
        """Drops results that the controller has on its disk. Should the file replay them, it will ignore them."""
        super().forget(ids)
        if self._size > _COMPACT_AT + 2 * self._compact_size:
            self.rewrite()

    def sync(self) -> None:
        super().sync()
        try:
            if self._descriptor is not None:
                descriptors.sync_data(self._descriptor)
        except OSError as error:
            self._note(error)

    def rewrite(self) -> None:
        """Replaces the file with a synced one that holds only what is still needed."""
        opened = Opened(self.name, self.boot, self.last_grant, formats.FORMAT)
        records: list[Record] = [opened, Accepted(list(self.held))]
        records += [*filter(None, self.held.values()), *self.spawned.values(), *self.results.values()]
        records += self.left_behind.values()
        data = encode_frames(records)
        draft = self.path.with_suffix(".new")
        descriptor: int | None = None
        try:
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
            _write_all(descriptor, data)
            descriptors.sync_data(descriptor)
            if descriptors.CAN_RENAME_OPEN_FILES:
                os.replace(draft, self.path)
            else:
                for opened_file in filter(None, (descriptor, self._descriptor)):
                    os.close(opened_file)
                descriptor = self._descriptor = None
                os.replace(draft, self.path)
                descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND)
            descriptor, self._descriptor = self._descriptor, descriptor
            self._size = self._compact_size = len(data)
            self.health_error = ""
        except OSError as error:
            self._note(error)
        finally:
            if descriptor is not None:
                os.close(descriptor)

    def _note(self, error: OSError) -> None:
        self.health_error = f"cannot write {self.path}: {error.strerror}"

    def _load(self) -> bool:
        """Replays the file. Returns whether it was whole, but for a last record that was cut short."""
        try:
            data = self.path.read_bytes()
            formats.refuse_newer(self.path, data)
            for record in FrameReader[Record](Record).feed(data):
                self._apply(record)
        except (FileNotFoundError, DecodeError):
            return False
        return bool(self.name)


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]

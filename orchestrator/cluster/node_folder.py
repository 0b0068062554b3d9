"""What a relay keeps in its node's state folder: a lock, the machine's id, an epoch, and the socket for commands."""

import asyncio
import errno
import logging
import os
import secrets
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from orchestrator.host import files, locks, sockets
from orchestrator.model import layout
from orchestrator.model.errors import UserError
from orchestrator.node.api import Handler, serving_api

log = logging.getLogger("orchestrator")

_CHECK_INTERVAL = 1.0
_MAY_PASS = frozenset({errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO, errno.ESTALE})


class NodeFolder:
    """Keeps the node's files. It remakes any that has gone, and waits out a disk that is full or read-only."""

    def __init__(self, node: str, path: Path, handler: Handler) -> None:
        self._node = node
        self._path = path
        self._handler = handler
        self.machine = secrets.token_hex(8)  # it outlives the folder, or the controller would take us for a rival
        self.is_machine_saved = False
        self.epoch = 0  # the highest of any controller that the node has met
        self._saved_epoch = 0
        self.health_error = ""
        self._lock: int | None = None
        self._api = AsyncExitStack()
        self._socket: os.stat_result | None = None

    async def open(self) -> None:
        """Takes the folder. Raises UserError if another process has it, and OSError for a fault that will not pass."""
        with suppress(OSError):
            self.machine = (self._path / layout.MACHINE_ID).read_text(errors="replace").strip() or self.machine
            self.is_machine_saved = True
        self.epoch = self._saved_epoch = self._read_epoch()
        try:
            await self._restore()
        except OSError as error:
            if error.errno not in _MAY_PASS:
                raise
            self._note(error)

    @property
    def is_epoch_saved(self) -> bool:
        return self._saved_epoch == self.epoch

    def raise_epoch(self, epoch: int) -> None:
        """Remembers an epoch if it is the highest yet. If the disk does not take it, `keep` tries again."""
        if epoch > self.epoch:
            self.epoch = epoch
            try:
                self._save_epoch()
            except OSError as error:
                self._note(error)

    async def keep(self) -> None:
        """Restores what goes missing, until it is canceled. Raises UserError if another process takes the folder."""
        while True:
            await asyncio.sleep(_CHECK_INTERVAL)
            if not self.health_error and not self._has_lock():
                log.warning("%s or its lock was deleted or replaced; making it again", self._path)
            try:
                await self._restore()
            except OSError as error:
                self._note(error)
            else:
                if self.health_error:
                    log.warning("%s can be written again", self._path)
                self.health_error = ""

    async def aclose(self) -> None:
        await self._api.aclose()
        self._unlock()

    async def _restore(self) -> None:
        if not self._has_lock():
            files.make_state_folder(self._path)
            lock = locks.try_lock(self._path / layout.RELAY_LOCK, str(os.getpid()))
            if lock is None:
                raise UserError(f"this machine already runs the node {self._node}", "stop the other process first")
            self._unlock()
            self._lock = lock
        if not (self._path / layout.MACHINE_ID).exists():
            files.write_durably(self._path / layout.MACHINE_ID, self.machine.encode())
        self.is_machine_saved = True
        if not self.is_epoch_saved or (self.epoch and not (self._path / layout.CONTROLLER_EPOCH).exists()):
            self._save_epoch()
        files.ignore_in_git(self._path)
        if sockets.CAN_NAME_CALLERS and not (self._socket and self._holds(layout.CONTROLLER_SOCKET, self._socket)):
            self._socket = None
            await self._api.aclose()
            listener = self._api.enter_context(sockets.listen_for_commands(self._path / layout.CONTROLLER_SOCKET))
            self._socket = (self._path / layout.CONTROLLER_SOCKET).stat()
            await self._api.enter_async_context(serving_api(listener, self._handler))

    def _read_epoch(self) -> int:
        path = self._path / layout.CONTROLLER_EPOCH
        try:
            return int(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return 0
        except ValueError:
            remedy = "make sure that no superseded controller is running, and delete that file"
            raise UserError(f"{path} is damaged", remedy) from None

    def _save_epoch(self) -> None:
        files.write_durably(self._path / layout.CONTROLLER_EPOCH, str(self.epoch).encode())
        self._saved_epoch = self.epoch

    def _has_lock(self) -> bool:
        return self._lock is not None and self._holds(layout.RELAY_LOCK, os.fstat(self._lock))

    def _holds(self, name: str, file: os.stat_result) -> bool:
        with suppress(OSError):
            return os.path.samestat((self._path / name).stat(), file)
        return False

    def _unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
        self._lock = None

    def _note(self, error: OSError) -> None:
        health_error = f"cannot write in {self._path}: {error.strerror}"
        if health_error != self.health_error:
            log.warning("%s; it keeps trying", health_error)
        self.health_error = health_error

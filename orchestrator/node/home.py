"""The runner's folder, with the lock and the socket that make it its node's only runner."""

import os
import socket
from contextlib import suppress
from pathlib import Path

from orchestrator.host import descriptors, files, locks, processes, sockets
from orchestrator.model import layout

MODULE = "orchestrator.node"
# The runner's second argument on a node that has joined, whose state folder holds no database and can be made again.
JOINED = "joined"
# An argument of a runner that `run` is waiting for, and that therefore does not work out its build as it starts.
HURRIED = "hurried"


class Taken(Exception):
    """Another runner has the folder."""


class Home:
    def __init__(self, folder: Path, is_joined: bool) -> None:
        self.folder = folder
        self.state_dir = folder.parents[1]
        self.is_joined = is_joined
        self._lock: int | None = None
        self._inodes: dict[str, tuple[int, int] | None] = {}

    @property
    def is_intact(self) -> bool:
        """Whether the lock and the socket are still where a controller, or another runner, would look for them."""
        return all(files.inode_of(self.folder / name) == inode for name, inode in self._inodes.items())

    @property
    def may_be_rebuilt(self) -> bool:
        """Whether the folder may be made again. Only a controller may bring back a local node's state folder."""
        return self.is_joined or os.path.exists(self.state_dir / layout.CONTROLLER_LOCK)

    def take(self) -> socket.socket:
        """Takes the lock, and returns the socket to listen on. Raises Taken."""
        # A runner whose folder was deleted still has tasks and a lock, though the lock's file is gone.
        if any(processes.runs_like_us(pid, [MODULE, str(self.folder)]) for pid in _other_lock_holders()):
            raise Taken
        return self._lock_and_listen()

    def rebuild(self) -> socket.socket:
        """Makes the folder again, and returns the new socket to listen on. Raises Taken or OSError."""
        make_folder(self.folder, self.is_joined)
        listener = self._lock_and_listen()
        self.write_to_log()
        return listener

    def write_to_log(self) -> None:
        """Sends this process's output to the runner's log from now on, if that can be opened."""
        with suppress(OSError), open(self.folder / layout.RUNNER_LOG, "ab", opener=open_privately) as log:
            descriptors.redirect_output(log.fileno())

    def _lock_and_listen(self) -> socket.socket:
        path = self.folder / layout.RUNNER_LOCK
        if self._lock is None or files.inode_of(path) != self._inodes[layout.RUNNER_LOCK]:
            if (lock := locks.try_lock(path, str(os.getpid()))) is None:
                raise Taken
            if self._lock is not None:
                os.close(self._lock)
            self._lock = lock
            status = os.fstat(lock)
            # No path has the inode (0, 0), so the folder is not intact until the socket has been made.
            self._inodes = {layout.RUNNER_LOCK: (status.st_dev, status.st_ino), layout.RUNNER_SOCKET: (0, 0)}
        listener = sockets.listen(self.folder / layout.RUNNER_SOCKET)
        self._inodes[layout.RUNNER_SOCKET] = files.inode_of(self.folder / layout.RUNNER_SOCKET) or (0, 0)
        return listener


def make_folder(folder: Path, is_joined: bool) -> None:
    """Makes a runner's folder, and for a joined node its state folder too."""
    state_dir = folder.parents[1]
    if is_joined and not state_dir.exists():
        files.make_state_folder(state_dir)
        files.ignore_in_git(state_dir)
    files.make_state_subfolder(state_dir, str(folder.relative_to(state_dir)))


def open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _other_lock_holders() -> set[int]:
    return set(locks.lock_holders()) - {os.getpid()}

"""Digests of files' contents, which the processes of one account share so that each file is read once."""

import hashlib
import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator.host.file_trees import Heartbeat, Status
from orchestrator.host.open_flags import O_NOCTTY

if sys.platform != "win32":
    import fcntl

MAX_READ = 64 * 2**20  # a larger file is known by its size and time
DIGEST_SIZE = 16

_CHUNK = 2**16
_WORTH_WAITING_FOR = 2**20
_ENTRIES = 2**16
_ENTRY_SIZE = 2 * DIGEST_SIZE
_SECOND = 10**9
# The longest that a file system's clock stands still, in nanoseconds: one that keeps fractions, and one that does not.
_FINE_TICK = _SECOND // 20
_COARSE_TICK = 2 * _SECOND + _FINE_TICK


def signature(status: Status) -> bytes:
    """Returns what any change to a settled file changes. No user can set the time of a status change back."""
    return b"%d %d %d %d\0" % (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def settles_at(status: Status) -> int:
    """Returns the time in nanoseconds from which a change to the file is sure to give it another signature."""
    if sys.platform == "win32":  # where the other time is that of the file's creation
        return status.st_mtime_ns + (_FINE_TICK if status.st_mtime_ns % _SECOND else _COARSE_TICK)
    return status.st_ctime_ns + (_FINE_TICK if status.st_ctime_ns % _SECOND else _COARSE_TICK)


def wait_until_settled(status: Status) -> None:
    """Waits for a large file that has only just been written, if that is quicker than reading it twice."""
    if status.st_size >= _WORTH_WAITING_FOR and 0 < (left := settles_at(status) - time.time_ns()) <= _FINE_TICK:
        time.sleep(left / _SECOND)


class FileDigests:
    """Works out digests, and keeps those of settled files in a table of a fixed size.

    The table is a file. An entry has its place by the signature, and carries a check on both itself and the signature,
    so one that is torn or belongs to another file is merely a miss. Without the table every file is read each time.
    """

    def __init__(self, table: Path | None) -> None:
        self._table: int | None = None
        with suppress(OSError):
            if table and sys.platform != "win32":
                self._table = os.open(table, os.O_RDWR | os.O_CREAT, 0o600)

    def of(self, path: str, status: Status, heartbeat: Heartbeat) -> bytes:
        """Returns the digest of the file that had this status. Raises OSError."""
        if not stat.S_ISREG(status.st_mode):
            return _digest(b"special")  # reading a named pipe or a device would take its data from the task
        if status.st_size > MAX_READ:
            return _digest(b"large %d %d" % (status.st_size, status.st_mtime_ns))
        if self._table is None or time.time_ns() < settles_at(status):
            digest, _ = _read(path, heartbeat)
            return digest
        key = _digest(b"%d %b" % (status.st_dev, signature(status)))
        if known := _look_up(self._table, key):
            return known
        if status.st_size <= _CHUNK:  # taking turns would cost more than two processes reading it at the same moment
            return self._read_and_keep(self._table, key, path, status, heartbeat)
        with _only_reader(self._table, key):
            return _look_up(self._table, key) or self._read_and_keep(self._table, key, path, status, heartbeat)

    def _read_and_keep(self, table: int, key: bytes, path: str, status: Status, heartbeat: Heartbeat) -> bytes:
        digest, afterwards = _read(path, heartbeat)
        if signature(afterwards) == signature(status):
            with suppress(OSError):
                os.pwrite(table, digest + _digest(key + digest), _place(key))
        return digest


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=DIGEST_SIZE).digest()


def _place(key: bytes) -> int:
    return int.from_bytes(key[:4]) % _ENTRIES * _ENTRY_SIZE


def _look_up(table: int, key: bytes) -> bytes | None:
    with suppress(OSError):
        entry = os.pread(table, _ENTRY_SIZE, _place(key))
        digest = entry[:DIGEST_SIZE]
        if entry[DIGEST_SIZE:] == _digest(key + digest):
            return digest
    return None


@contextmanager
def _only_reader(table: int, key: bytes) -> Iterator[None]:
    """Waits while another process reads the same file. Each key locks a byte of its own, so no other file waits."""
    byte = int.from_bytes(key[:7])
    with suppress(OSError):
        fcntl.lockf(table, fcntl.LOCK_EX, 1, byte)
    try:
        yield
    finally:
        with suppress(OSError):
            fcntl.lockf(table, fcntl.LOCK_UN, 1, byte)


def _read(path: str, heartbeat: Heartbeat) -> tuple[bytes, Status]:
    """Returns the digest of a file's content, and the file's status once that has been read."""
    content = hashlib.sha256()
    descriptor = os.open(path, os.O_RDONLY | O_NOCTTY)
    try:
        size = 0
        while size <= MAX_READ and (chunk := os.read(descriptor, _CHUNK)):  # it may be growing
            heartbeat()
            content.update(chunk)
            size += len(chunk)
        return content.digest()[:DIGEST_SIZE], os.fstat(descriptor)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        os.close(descriptor)

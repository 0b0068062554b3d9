"""Short logs that share two files for each thousand attempts, so that a large sweep leaves few files.

One file has the logs, one after another. The other is an index with a fixed place for each stream of each attempt, so
several slots can add to both at once and a reader needs no search. An entry has a checksum that includes the attempt's
id. A write that was cut short, or a file that a task has spoilt, therefore never shows as another attempt's output.
"""

import os
import re
import stat
import struct
import zlib
from contextlib import suppress

from orchestrator.host import descriptors
from orchestrator.host.open_flags import O_NOCTTY, O_NONBLOCK
from orchestrator.model import layout

LONGEST_PACKED = 16 * 1024

_ENTRY = struct.Struct("<QII")  # the log's offset, its length and its checksum
_LOG_NAME = re.compile(layout.LOG_FILE)
_STREAMS = {"stdout": 0, "stderr": 1}
_INDEX_SIZE = layout.ATTEMPTS_IN_A_FOLDER * len(_STREAMS) * _ENTRY.size


class PackWriter:
    """Adds logs to the pack of one folder. Raises OSError if that cannot be opened."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._index = _open(f"{folder}/{layout.PACK_INDEX}", os.O_WRONLY | os.O_CREAT)
        try:
            self._logs = _open(f"{folder}/{layout.PACKED_LOGS}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        except OSError:
            os.close(self._index)
            raise

    def add(self, attempt_id: int, stream: str, data: bytes) -> bool:
        """Adds a log to the pack, and returns whether all of it was written. It may also raise OSError."""
        if os.write(self._logs, data) != len(data):
            return False
        offset = os.lseek(self._logs, 0, os.SEEK_CUR) - len(data)
        entry = _ENTRY.pack(offset, len(data), _checksum(attempt_id, data))
        return descriptors.write_at(self._index, entry, _place_of(attempt_id, stream)) == len(entry)

    def close(self) -> None:
        os.close(self._index)
        os.close(self._logs)


class PackReader:
    """Reads from the pack of one folder, as it was when this was made. A folder with no pack has only empty logs."""

    def __init__(self, folder: str) -> None:
        self._logs_path = f"{folder}/{layout.PACKED_LOGS}"
        self._index = _read(f"{folder}/{layout.PACK_INDEX}", 0, _INDEX_SIZE)

    def log(self, name: str) -> bytes:
        """Returns the log that would have this name as a file of its own. Raises OSError."""
        if not self._index or not _LOG_NAME.fullmatch(name):
            return b""
        number, _, stream = name.partition(".")
        place = _place_of(int(number), stream)
        if place + _ENTRY.size > len(self._index):
            return b""
        offset, length, checksum = _ENTRY.unpack_from(self._index, place)
        data = _read(self._logs_path, offset, length) if 0 < length <= LONGEST_PACKED and offset < 2**62 else b""
        return data if _checksum(int(number), data) == checksum else b""


def read_packed(path: str) -> bytes:
    """Returns the packed log that stands for the file at `path`, which is empty if there is none. Raises OSError."""
    folder, name = os.path.split(path)
    return PackReader(folder).log(name) if _LOG_NAME.fullmatch(name) else b""


def count_logs(index_descriptor: int) -> int:
    """Returns how many logs an index lists."""
    index = descriptors.read_at(index_descriptor, _INDEX_SIZE, 0)
    whole = index[: len(index) - len(index) % _ENTRY.size]
    return sum(length > 0 for _, length, _ in _ENTRY.iter_unpack(whole))


def _place_of(attempt_id: int, stream: str) -> int:
    return (attempt_id % layout.ATTEMPTS_IN_A_FOLDER * len(_STREAMS) + _STREAMS[stream]) * _ENTRY.size


def _checksum(attempt_id: int, data: bytes) -> int:
    return zlib.crc32(data, attempt_id % 2**32)


def _open(path: str, flags: int) -> int:
    """Opens a regular file. The folder is a job's owner's, whose task may have put anything there."""
    descriptor = os.open(path, flags | O_NONBLOCK | O_NOCTTY, 0o666)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise FileNotFoundError(path)
    return descriptor


def _read(path: str, offset: int, length: int) -> bytes:
    with suppress(FileNotFoundError, NotADirectoryError):
        if stat.S_ISREG(os.stat(path).st_mode):  # opening a device could have effects
            descriptor = _open(path, os.O_RDONLY)
            try:
                return descriptors.read_at(descriptor, length, offset)
            finally:
                os.close(descriptor)
    return b""

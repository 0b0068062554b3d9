"""Reads a piece of a log, or the ends of many. A task's own file is read only while it is as its attempt left it."""

import os
import stat
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, repeat

from orchestrator.host import descriptors, files
from orchestrator.host.log_packs import PackReader, read_packed
from orchestrator.host.open_flags import O_NOCTTY, O_NONBLOCK
from orchestrator.model.errors import LogGone
from orchestrator.model.protocol.log_ends import END_LENGTH, FileStamp, LogEnd
from orchestrator.model.terminal_text import without_escapes

_EMPTY = LogEnd(0, b"")
_NOTHING = FileStamp(0, 0.0)
_MOST_BYTES = 2**18  # in one message
_LONGEST_LINE = 200


def stamp_of(path: str) -> FileStamp | None:
    """Describes a file as it is now, or returns None if it cannot be read. A missing file or a device is empty."""
    try:
        return _stamp_of(path)
    except (FileNotFoundError, NotADirectoryError):
        return _NOTHING
    except OSError:
        return None


def read_piece(path: str, offset: int, length: int, stamp: FileStamp | None) -> tuple[int, bytes]:
    """Returns a log's size and some of its bytes. Raises LogGone if the file no longer fits its stamp, or OSError."""
    if stamp and stamp.size == 0:
        return 0, b""
    size, data = files.read_piece(path, offset, length)
    if stamp:
        _check(path, stamp)  # afterwards, or it could be overwritten in between
    elif not size:  # a log is in the pack before its file goes, so this order misses none
        packed = read_packed(path)
        return len(packed), packed[offset : offset + length]
    return size, data


def read_ends(
    state_dir: str, paths: Iterable[str], length: int, stamps: Iterable[FileStamp | None] = ()
) -> Iterator[LogEnd | None]:
    """Yields the end of each log, or None if it cannot be read. A relative path is within the state folder."""
    names_in = cache(_names_in)
    pack_in = cache(PackReader)
    length = min(length, END_LENGTH)
    for path, stamp in zip(paths, chain(stamps, repeat(None)), strict=False):
        if stamp and stamp.size == 0:
            yield _EMPTY
            continue
        try:
            if not os.path.isabs(path):
                # Most streams have no file, so one listing and one index answer for hundreds.
                folder, _, name = (path := f"{state_dir}/{path}").rpartition("/")
                if (names := names_in(folder)) is not None and name not in names:
                    yield _end_of(pack_in(folder).log(name), length)
                    continue
            if stamp:
                end = _read_end(path, length)
                _check(path, stamp)
                yield end
            else:
                yield _read_end_or_packed(path, length)
        except (OSError, LogGone):
            yield None


def last_line(path: str, mask: Callable[[bytes], bytes] | None = None, encoding: str = "") -> str:
    """Returns the last line of a log that is not blank, as a terminal would show it but with no colours."""
    try:
        data = _read_end_or_packed(path, END_LENGTH).data
    except OSError:
        return ""
    text = without_escapes(data.decode(encoding, "replace").encode(errors="replace") if encoding else data)
    if mask:  # after the colours, which may have split a secret, and before the line is cut
        text = mask(text.encode()).decode(errors="replace")
    lines = [line.strip() for line in text.splitlines()]
    return next((line for line in reversed(lines) if line), "")[:_LONGEST_LINE]


def message_of(ends: Iterable[LogEnd | None]) -> list[LogEnd | None]:
    """Takes ends from the front until one message should carry no more."""
    taken = []
    total = 0
    for end in ends:
        taken.append(end)
        total += len(end.data) if end else 0
        if total >= _MOST_BYTES:
            break
    return taken


def _stamp_of(path: str) -> FileStamp:
    end = _read_end(path, END_LENGTH)
    return FileStamp(end.size, os.stat(path).st_mtime, zlib.crc32(end.data)) if end.size else _NOTHING


def _check(path: str, stamp: FileStamp) -> None:
    """Raises LogGone unless a file is as its stamp says."""
    try:
        found = _stamp_of(path)
    except (FileNotFoundError, NotADirectoryError):
        raise LogGone(f"the output went to {path}, which has since been deleted or moved") from None
    if stamp.size is None:
        is_same = found.modified_at <= stamp.modified_at
    else:
        is_same = (found.size, found.checksum) == (stamp.size, stamp.checksum)
        if stamp.size > END_LENGTH:  # or the checksum covers all of it, and a copy is as good
            is_same &= found.modified_at == stamp.modified_at
    if not is_same:
        raise LogGone(f"the output went to {path}, which has since been overwritten or changed")


def _names_in(folder: str) -> set[str] | None:
    try:
        return set(os.listdir(folder))
    except FileNotFoundError:
        return set()
    except OSError:
        return None


def _end_of(log: bytes, length: int) -> LogEnd:
    return LogEnd(len(log), log[max(len(log) - length, 0) :]) if log else _EMPTY


def _read_end_or_packed(path: str, length: int) -> LogEnd:
    with suppress(FileNotFoundError, NotADirectoryError):
        if (end := _read_end(path, length)).size:
            return end
    return _end_of(read_packed(path), length)


def _read_end(path: str, length: int) -> LogEnd:
    if not stat.S_ISREG(os.stat(path).st_mode):  # opening a device could have effects
        return _EMPTY
    descriptor = os.open(path, os.O_RDONLY | O_NONBLOCK | O_NOCTTY)
    try:
        start = max(os.fstat(descriptor).st_size - length, 0)
        data = descriptors.read_at(descriptor, length, start)
        return LogEnd(start + len(data), data)
    finally:
        os.close(descriptor)

"""Open files: the operations on them that differ between systems, and this process's limit on their number."""

import os
import stat
import sys
import tempfile
from contextlib import suppress
from functools import cache

if sys.platform != "win32":
    import resource

    _WRITE_IN_PLACE = os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK

CAN_RENAME_OPEN_FILES = sys.platform != "win32"

read_now = os.read  # from the first end of an `output_pipe`


def raise_limit() -> int:
    """Raises the soft limit to the hard one, and returns it. Children inherit it, and some programs break under it."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return soft


def sync_data(descriptor: int) -> None:
    """Returns when what has been written to the file would survive a power cut."""
    os.fdatasync(descriptor)


def read_at(descriptor: int, length: int, offset: int) -> bytes:
    return os.pread(descriptor, length, offset)


def write_at(descriptor: int, data: bytes | bytearray, offset: int) -> int:
    return os.pwrite(descriptor, data, offset)


def output_pipe() -> tuple[int, int]:
    """Returns the two ends of a pipe: one that is read without waiting, and one for a task to write to."""
    source, sink = os.pipe()
    os.set_blocking(source, False)
    return source, sink


def open_stream(path: str, flags: int) -> int:
    """Opens a file for a task. It does not wait for a named pipe's other end, where no cancel would reach it."""
    descriptor = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
    os.set_blocking(descriptor, True)
    return descriptor


def create_private(path: str) -> int:
    """Opens a file for writing, and makes it if need be. It follows no link and waits for no named pipe."""
    return os.open(path, _WRITE_IN_PLACE | os.O_CREAT, 0o600)


def size_if_private(path: str, opened: os.stat_result) -> int | None:
    """Returns the size of a file of `create_private`, or None if it was replaced, linked to or opened to others."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    is_private = status.st_mode == stat.S_IFREG | 0o600 and status.st_nlink == 1 and status.st_uid == opened.st_uid
    return status.st_size if is_private and os.path.samestat(status, opened) else None


def redirect_output(descriptor: int) -> None:
    """Sends this process's standard output and error to a file from now on."""
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)


@cache
def nameless_file(text: str) -> str:
    """Returns a path at which only this process can read a text. The file goes with the process, however that ends."""
    with tempfile.TemporaryFile() as file:
        file.write(text.encode())
        os.fchmod(file.fileno(), 0o444)  # it has no name, and the process may yet change its user
        return f"/proc/self/fd/{os.dup(file.fileno())}"


if sys.platform == "win32":
    from orchestrator.host.windows.descriptors import (  # noqa: F401
        create_private,
        nameless_file,
        open_stream,
        output_pipe,
        read_at,
        read_now,
        sync_data,
        write_at,
    )

"""The operations on open files that Windows does in another way."""

import atexit
import ctypes
import hashlib
import msvcrt
import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import win32pipe

from orchestrator.host.windows import security
from orchestrator.host.windows.errors import as_os_errors

_PIPE_SIZE = 2**20  # a slot looks at its pipes only now and then

# Otherwise `os.open` gives descriptors that turn \n into \r\n, and that stop reading at a Ctrl-Z.
ctypes.cdll.ucrtbase._set_fmode(os.O_BINARY)  # noqa: SLF001


def sync_data(descriptor: int) -> None:
    os.fsync(descriptor)


def read_at(descriptor: int, length: int, offset: int) -> bytes:
    os.lseek(descriptor, offset, os.SEEK_SET)
    return os.read(descriptor, length)


def write_at(descriptor: int, data: bytes | bytearray, offset: int) -> int:
    os.lseek(descriptor, offset, os.SEEK_SET)
    return os.write(descriptor, data)


@as_os_errors()
def output_pipe() -> tuple[int, int]:
    """Returns the two ends of a pipe: one for `read_now`, and one for a task to write to."""
    source, sink = win32pipe.CreatePipe(None, _PIPE_SIZE)  # type: ignore[arg-type]
    return msvcrt.open_osfhandle(source.Detach(), os.O_RDONLY), msvcrt.open_osfhandle(sink.Detach(), os.O_WRONLY)  # type: ignore[attr-defined]


@as_os_errors()
def read_now(descriptor: int, most: int, /) -> bytes:
    """Reads from a pipe without waiting. Raises BlockingIOError if nothing has come."""
    _, waiting, _ = win32pipe.PeekNamedPipe(msvcrt.get_osfhandle(descriptor), 0)
    if not waiting:
        raise BlockingIOError
    return os.read(descriptor, min(waiting, most))


def open_stream(path: str, flags: int) -> int:
    return os.open(path, flags)


def create_private(path: str) -> int:
    """Opens a file for writing, and makes it if need be. It is private because its folder is."""
    return os.open(path, os.O_WRONLY | os.O_CREAT)


@cache
def nameless_file(text: str) -> str:
    """Returns a path at which only this account can read a text, until this process exits.

    Processes that have the same text share the file, and the last one to exit deletes it. One that is killed leaves it
    for the next.
    """
    folder = Path(tempfile.gettempdir(), f"orchestrator-{security.own_sid()}")
    security.make_private_folder(folder, security.own_sid())
    path = folder / hashlib.sha256(text.encode()).hexdigest()[:16]
    # While it is open, neither another process of ours nor a clean-up of temporary files can delete it.
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT)
    atexit.register(_close_and_delete, descriptor, path)
    os.write(descriptor, text.encode())
    return str(path)


def _close_and_delete(descriptor: int, path: Path) -> None:
    os.close(descriptor)
    with suppress(OSError):  # another process still needs it
        path.unlink()

"""Makes, reads and writes files and folders, with care for other users' rights and for power cuts."""

import errno
import os
import signal
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from orchestrator.host.open_flags import O_PATH
from orchestrator.host.users import Account, account_to_read_as

if sys.platform != "win32":
    import fcntl

_READ_WITHIN = 10.0
_NOT_REGULAR = "it is not a regular file"


def make_state_folder(path: Path) -> None:
    """Makes the state folder. Under root, other users may pass through it, though they can list nothing."""
    _make_private_folders([path, *path.parents])


def make_state_subfolder(state_dir: Path, name: str) -> None:
    """Makes a folder within the state folder. Raises FileNotFoundError if the state folder itself has gone."""
    _make_private_folders([state_dir / part for part in (Path(name), *Path(name).parents[:-1])])


def is_own_folder(path: str) -> bool:
    """Says whether a path is a folder that belongs to this process's user."""
    try:
        status = os.stat(path)
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()


def _make_private_folders(innermost_first: list[Path]) -> None:
    path = innermost_first[0]
    mode = 0o700 if os.geteuid() else 0o711
    for folder in reversed([folder for folder in innermost_first if not folder.exists()]):
        with suppress(FileExistsError):
            folder.mkdir(mode)
            folder.chmod(mode)
    if os.geteuid() == 0 and path.stat().st_uid:
        raise PermissionError(errno.EPERM, "belongs to another user, so root cannot keep state in it", str(path))


def give_to(path: Path, account: Account) -> None:
    """Makes an account the owner of a file or folder."""
    os.chown(path, account.uid, account.gid)


def keep_private(descriptor: int) -> None:
    """Closes an open file to other users. Raises OSError."""
    if os.fstat(descriptor).st_mode & 0o077:
        os.fchmod(descriptor, 0o600)


def ignore_in_git(folder: Path) -> None:
    if not (ignore := folder / ".gitignore").exists():
        ignore.write_text("*\n")


def write_durably(path: Path, data: bytes) -> None:
    """Writes a file that only its owner may read. After a power cut it is whole, or as it was before."""
    with open(os.open(draft := path.with_suffix(".new"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, path)
    sync_folder(path.parent)  # a rename is on disk only once its folder is


def sync_folder(path: Path) -> None:
    """Returns when the names in a folder would survive a power cut."""
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def lasting_token(path: Path) -> str:
    if not path.exists():
        write_durably(path, os.urandom(8).hex().encode())
    return path.read_text().strip()


def read_piece(path: str, offset: int, length: int) -> tuple[int, bytes]:
    """Returns a file's size and some of its bytes. What is missing, or is not a regular file, is empty."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if stat.S_ISREG(os.stat(path).st_mode):
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
                data = os.pread(file.fileno(), length, offset)
                return os.fstat(file.fileno()).st_size, data
    return 0, b""


def read_as(user: str | None, path: str, most: int) -> bytes:
    """Reads the start of a regular file, with that user's rights if we are root."""
    account = account_to_read_as(user)
    if account is None:
        with open(_open_regular(path), "rb") as file:
            return file.read(most)
    script = 'test -f "$1" -o ! -e "$1" && exec head -c "$2" -- "$1"'
    try:
        command = ["sh", "-c", script, "sh", os.path.abspath(path), str(most)]
        done = subprocess.run(
            command, capture_output=True, cwd="/", env={}, timeout=_READ_WITHIN, **account.popen_options
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError(errno.ETIMEDOUT, f"{user} got no answer from it") from None
    if done.returncode:
        why = done.stderr.decode(errors="replace").rpartition(": ")[2].strip() or _NOT_REGULAR
        raise OSError(errno.EIO, f"{why}, for {user}")
    return bytes(done.stdout)


def is_being_written(path: str) -> bool | None:
    """Says whether some process has the file at this path open for writing; None if we may not ask."""
    with suppress(OSError), open(_open_regular(path), "rb") as file:
        return has_writer(file.fileno())
    return False


def _open_regular(path: str) -> int:
    """Opens a file only if it is regular, since merely opening a device or a named pipe may block, or do harm."""
    descriptor = os.open(path, O_PATH)
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, _NOT_REGULAR)
        return os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY | os.O_NONBLOCK)
    finally:
        os.close(descriptor)


def open_entry(folder: int, name: str, kind: int) -> int:
    """Opens an entry of an open folder for reading, and follows no link. Raises OSError unless it is of this kind."""
    descriptor = os.open(name, O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    try:
        if stat.S_IFMT(os.fstat(descriptor).st_mode) != kind:
            raise OSError(errno.EINVAL, "it is another kind of file", name)
        return os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
    finally:
        os.close(descriptor)


def rename_within(folder: Path, old_name: str, new_name: str) -> None:
    """Renames a file in a folder of another user's, who may have put a link in the folder's place. Raises OSError."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        os.rename(old_name, new_name, src_dir_fd=descriptor, dst_dir_fd=descriptor)
    finally:
        os.close(descriptor)


def hold_open(folder: str) -> str:
    """Opens a folder, and returns a path to it that works for this process even after it has changed user."""
    return f"/proc/self/fd/{os.open(folder, O_PATH | os.O_DIRECTORY)}"


def path_of(descriptor: int) -> str:
    return os.readlink(f"/proc/self/fd/{descriptor}")


def inode_of(path: Path) -> tuple[int, int] | None:
    """Returns the device and inode that the path leads to, or None if it leads nowhere."""
    with suppress(OSError):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return None


def has_writer(descriptor: int) -> bool | None:
    """Says whether some process has the file open for writing; None if we may not ask.

    On a network mount the answer is only a guess.
    """
    try:
        # A read lease is refused while there is a writer. Should one come just now, the signal is harmless.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False


if sys.platform == "win32":
    from orchestrator.host.windows.files import (  # noqa: F401
        is_own_folder,
        keep_private,
        make_state_folder,
        make_state_subfolder,
        read_as,
        read_piece,
        sync_folder,
    )

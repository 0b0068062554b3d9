"""Locks, and what the system can tell about files and folders."""

import fcntl
import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil

_FS_IOC_GETVERSION = 0x80087601
_NETWORK_FILE_SYSTEMS = frozenset(
    {"9p", "afs", "beegfs", "ceph", "cifs", "fuse.glusterfs", "fuse.sshfs", "gpfs", "lustre", "nfs", "nfs4", "smb3"}
)


def try_lock(path: Path, holder: str) -> int | None:
    """A descriptor that holds the lock until it is closed or its process dies; None if someone else has it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    with suppress(OSError):  # a full disk must not keep us from starting
        os.ftruncate(descriptor, os.write(descriptor, os.fsencode(holder)))
    return descriptor


def lock_holder(path: Path) -> int | None:
    """The process that has this lock, found without touching the lock."""
    try:
        inode, locks = path.stat().st_ino, Path("/proc/locks").read_text()
    except OSError:
        return None
    match = re.search(rf"FLOCK +\w+ +WRITE +([0-9]+) \w+:\w+:{inode} ", locks)
    return int(match[1]) if match else None


def free_space(path: str) -> int:
    """In bytes, as far as this user may use it."""
    status = os.statvfs(path)
    return (status.f_bavail if os.geteuid() else status.f_bfree) * status.f_frsize if status.f_blocks else sys.maxsize


def network_file_system(path: Path) -> str | None:
    real = path.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if real.is_relative_to(mount.mountpoint)]
    kind = max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else ""
    return kind if kind in _NETWORK_FILE_SYSTEMS else None


def directory_identity(path: str) -> str:
    """The generation number tells a new folder from the deleted one whose inode it was given."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        status = os.fstat(descriptor)
        generation = b""
        with suppress(OSError):
            generation = fcntl.ioctl(descriptor, _FS_IOC_GETVERSION, bytes(8))
        return f"{status.st_dev}:{status.st_ino}:{generation.hex()}"
    finally:
        os.close(descriptor)


def has_writer(descriptor: int) -> bool | None:
    """Whether some process has the file open for writing; None if we may not ask. Network mounts can only guess."""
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

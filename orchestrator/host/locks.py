"""Locks on files, which last until their holder exits, and finding who has one."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from orchestrator.host.open_flags import O_PATH

if sys.platform != "win32":
    import fcntl


def try_lock(path: Path, holder: str) -> int | None:
    """Takes a lock, which lasts until the returned descriptor is closed. Returns None if someone else has it."""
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
    """Finds the process that has this lock, without touching the lock."""
    try:
        inode = path.stat().st_ino
        locks = Path("/proc/locks").read_text()
        # Files on other file systems may have the same inode number.
        for pid, major, minor in re.findall(rf"FLOCK +\w+ +WRITE +([0-9]+) (\w+):(\w+):{inode} ", locks):
            if os.makedev(int(major, 16), int(minor, 16)) == _device_of_mount(path):
                return int(pid)
    except OSError:
        return None
    return None


def _device_of_mount(path: Path) -> int:
    """Returns the device by which the kernel lists a file's locks. On Btrfs and overlays, `stat` gives another."""
    descriptor = os.open(path, O_PATH)
    try:
        (mount,) = re.findall(r"mnt_id:\s*([0-9]+)", Path(f"/proc/self/fdinfo/{descriptor}").read_text())
        mounts = Path("/proc/self/mountinfo").read_text(errors="replace")
        found = re.search(rf"^{mount} [0-9]+ ([0-9]+):([0-9]+) ", mounts, re.MULTILINE)  # a chroot may not list it
        return os.makedev(int(found[1]), int(found[2])) if found else os.fstat(descriptor).st_dev
    finally:
        os.close(descriptor)


def lock_holders() -> list[int]:
    """Lists the processes that hold a lock such as `try_lock` takes, even on a file that has been deleted."""
    with suppress(OSError):
        return [int(pid) for pid in re.findall(r": FLOCK +\w+ +WRITE +([0-9]+) ", Path("/proc/locks").read_text())]
    return []


if sys.platform == "win32":
    from orchestrator.host.windows.locks import lock_holder, lock_holders, try_lock  # noqa: F401

"""What the system can tell about a file system: its free space, whether it is remote, and whether it has changed."""

import os
import sys
from contextlib import suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl


_FS_IOC_GETVERSION = 0x80087601
_NETWORK_FILE_SYSTEMS = frozenset(
    {"9p", "afs", "beegfs", "ceph", "cifs", "fuse.glusterfs", "fuse.sshfs", "gpfs", "lustre", "nfs", "nfs4", "smb3"}
)


def free_space(path: str) -> int:
    """Returns how many more bytes this user may write to the path's file system."""
    status = os.statvfs(path)
    return (status.f_bavail if os.geteuid() else status.f_bfree) * status.f_frsize if status.f_blocks else sys.maxsize


def can_take_files(path: str) -> bool:
    try:
        status = os.statvfs(path)
    except OSError:
        return False
    return not status.f_flag & os.ST_RDONLY and free_space(path) > 0 and (status.f_favail > 0 or not status.f_files)


def network_file_system(path: Path) -> str | None:
    import psutil  # it is slow to import, and commands that only read do not need it

    real = path.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if real.is_relative_to(mount.mountpoint)]
    kind = max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else ""
    return kind if kind in _NETWORK_FILE_SYSTEMS else None


def network_mounts() -> tuple[str, ...]:
    """Returns the folders, each with a final slash, at which a file system is mounted whose server may hang."""
    import psutil

    mounts = psutil.disk_partitions(all=True)
    may_hang = (mount for mount in mounts if mount.fstype in _NETWORK_FILE_SYSTEMS or mount.fstype.startswith("fuse."))
    return tuple(os.path.join(mount.mountpoint, "") for mount in may_hang)


def wait_for_servers(folder: str) -> None:
    """Returns once the folder's file system, and each network file system within the folder, has answered."""
    within = os.path.join(os.path.realpath(folder), "")
    for path in (within, *(mount for mount in network_mounts() if mount.startswith(within))):
        with suppress(OSError):
            os.statvfs(path)  # unlike `stat`, it is not answered from a cache


def directory_identity(path: str) -> str:
    """Returns a text that changes when a folder is replaced, even by one that is given the same inode."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        status = os.fstat(descriptor)
        generation = b""
        with suppress(OSError):
            generation = fcntl.ioctl(descriptor, _FS_IOC_GETVERSION, bytes(8))
        return f"{status.st_dev}:{status.st_ino}:{generation.hex()}"
    finally:
        os.close(descriptor)


if sys.platform == "win32":
    from orchestrator.host.windows.file_systems import can_take_files, free_space  # noqa: F401

"""What Windows can tell about the free space of a file system."""

import shutil
from contextlib import suppress


def free_space(path: str) -> int:
    return shutil.disk_usage(path).free


def can_take_files(path: str) -> bool:
    with suppress(OSError):
        return free_space(path) > 0
    return False

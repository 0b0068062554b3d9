"""Syncs a whole file system, which for many small files is far quicker than syncing each."""

import ctypes
import os
from pathlib import Path


def sync_file_system(folder: Path) -> None:
    """Returns when all that was written to a folder's file system is on disk. It waits for no other mount."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            number = ctypes.get_errno()
            raise OSError(number, os.strerror(number), str(folder))
    finally:
        os.close(descriptor)

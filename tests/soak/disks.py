"""A small tmpfs for each machine's state, which can be filled and freed."""

import os
import shutil
import subprocess
import time
from contextlib import suppress


class Disks:
    """Where no tmpfs can be mounted, the disks are plain folders and `can_be_filled` is false."""

    def __init__(self, folder, names, megabytes):
        self.paths = {name: folder / name for name in names}
        self._mounted = []
        self._full_until = {}
        for path in self.paths.values():
            path.mkdir(parents=True)
            command = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=755", "tmpfs", path]
            if subprocess.run(command, capture_output=True).returncode == 0:
                self._mounted.append(path)
        self.can_be_filled = len(self._mounted) == len(self.paths)

    @property
    def full(self):
        return self._full_until.keys()

    def fill(self, name, seconds):
        self._full_until[name] = time.monotonic() + seconds
        with suppress(OSError), open(self.paths[name] / "filler", "ab", buffering=0) as filler:
            os.posix_fallocate(filler.fileno(), 0, max(1, shutil.disk_usage(self.paths[name]).free - 2**20))
            while filler.write(bytes(2**16)):
                pass

    def free_those_due(self):
        for name, until in list(self._full_until.items()):
            if time.monotonic() > until:
                (self.paths[name] / "filler").unlink()
                del self._full_until[name]

    def unmount(self):
        """Leaves a copy of each disk's files in its place, for whoever looks into a problem."""
        for path in self._mounted:
            (path / "filler").unlink(missing_ok=True)
            subprocess.run(["cp", "-a", path, copy := path.with_suffix(".copy")])
            subprocess.run(["umount", "--lazy", path], check=True)
            copy.replace(path)

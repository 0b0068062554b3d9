"""Makes, fills, empties and removes groups in the cgroup v2 hierarchy."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_MOST_TO_READ = 8192


def controllers_of(group: Path) -> set[str]:
    """Names the controllers that a group can give to its children."""
    return set((group / "cgroup.controllers").read_text().split())


def enable_for_children(group: Path, controllers: Iterable[str]) -> None:
    """Gives controllers to a group's children. The kernel refuses this while the group itself holds a process."""
    (group / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))


def is_ours(group: Path) -> bool:
    """Says whether this process's user owns a group."""
    return group.stat().st_uid == os.geteuid()


def members_of(group: Path) -> list[int]:
    return [int(pid) for pid in (group / "cgroup.procs").read_text().split()]


def move_into(group: Path, pid: int) -> None:
    with suppress(ProcessLookupError):
        (group / "cgroup.procs").write_text(str(pid))


def can_kill(group: Path) -> bool:
    """Says whether the kernel has `cgroup.kill`, which came with Linux 5.14."""
    return (group / "cgroup.kill").exists()


def kill(group: Path) -> bool:
    """Kills every process in a group and below it. Returns whether any has yet to exit."""
    with suppress(OSError):  # the group has gone
        if "populated 1" in (group / "cgroup.events").read_text():
            (group / "cgroup.kill").write_text("1")
            return True
    return False


def remove(group: Path) -> None:
    """Removes a group and those below it, except any that still hold a process."""
    for folder, _, _ in os.walk(group, topdown=False):
        with suppress(OSError):
            os.rmdir(folder)


class OpenGroup:
    """A group whose files are opened once, so that a process can go on using them after it has given up root."""

    def __init__(self, group: Path, to_write: Iterable[str], to_read: Iterable[str] = ()) -> None:
        """Opens those of the named files that the group has."""
        modes = dict.fromkeys(to_write, os.O_WRONLY) | dict.fromkeys(to_read, os.O_RDONLY)
        self._files = {name: os.open(group / name, mode) for name, mode in modes.items() if (group / name).exists()}
        self._settings: dict[str, str] = {}

    def has(self, name: str) -> bool:
        return name in self._files

    def enter(self) -> None:
        """Moves the calling process into the group."""
        os.write(self._files["cgroup.procs"], b"0")

    def kill(self) -> None:
        os.write(self._files["cgroup.kill"], b"1")

    def set(self, name: str, value: int | str) -> None:
        """Changes one of the group's settings, unless it already has that value."""
        if self._settings.get(name) != (text := str(value)):
            os.write(self._files[name], text.encode())
            self._settings[name] = text

    def number(self, name: str) -> int:
        """Reads a file that holds one number."""
        return int(os.pread(self._files[name], _MOST_TO_READ, 0))

    def counters(self, name: str) -> dict[bytes, int]:
        """Reads a file that has a name and a number on each line."""
        words = os.pread(self._files[name], _MOST_TO_READ, 0).split()
        return dict(zip(words[::2], map(int, words[1::2]), strict=True))

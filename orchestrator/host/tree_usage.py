"""Keeps track of this process's descendants at little cost, and reads how much memory they use."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from orchestrator.host import processes

if sys.platform != "win32":
    import resource

_KIB = 1024
_SIZES = re.compile(rb"^(VmPeak|RssAnon|RssFile|RssShmem|Pss|Pss_Anon|Pss_Shmem):\s+([0-9]+) kB$", re.MULTILINE)


# A pid, and the inode of its folder in /proc, which tells the process from a later one with the same pid.
_Process = tuple[int, int]


class Resident(NamedTuple):
    """The memory that a process has in RAM, with shared pages counted in full."""

    memory: int  # anonymous and shared memory
    anonymous: int  # no process outside the tree can have a share of this
    mapped_files: int  # which the kernel can drop when it needs the room
    peak_address_space: int


class OwnTree:
    """The descendants of this process, which must be a subreaper.

    No process can enter or leave such a tree except by being born or dying, so each is looked up only once.
    """

    def __init__(self) -> None:
        self._ours: set[_Process] = set()
        self._others: set[_Process] = set()

    def search(self) -> None:
        """Lists the machine's processes to find new descendants."""
        with os.scandir("/proc") as entries:
            listed = {(int(entry.name), entry.inode()) for entry in entries if entry.name.isdigit()}
        self._ours &= listed
        self._others &= listed
        children: dict[int | None, list[_Process]] = {}
        for pid, inode in listed - self._ours - self._others:
            children.setdefault(processes.parent_of(pid), []).append((pid, inode))
        if children:  # one whose parent has just exited is in neither set, and is looked up again next time
            self._ours.update(_take_below([os.getpid(), *(pid for pid, _ in self._ours)], children))
            self._others.update(_take_below([0, *(pid for pid, _ in self._others)], children))

    def pids(self) -> list[int]:
        """Returns the descendants that the last search found, and that are still there."""
        return [pid for pid, inode in self._ours if _inode_of(pid) == inode]


def _take_below(parents: list[int], children: dict[int | None, list[_Process]]) -> Iterator[_Process]:
    """Yields the descendants of these processes, and removes them from `children`."""
    for parent in parents:
        for pid, inode in children.pop(parent, ()):
            parents.append(pid)
            yield pid, inode


def _inode_of(pid: int) -> int | None:
    with suppress(OSError):
        return os.stat(f"/proc/{pid}").st_ino
    return None


def resident_sizes(pids: Iterable[int]) -> dict[int, Resident]:
    """Reads the kernel's counters for these processes, and leaves out those that have no memory of their own."""
    # This is asked first, since sizes that were read before an exec must not be taken for the new program's.
    forked_by = {pid: None if processes.has_called_exec(pid) else processes.parent_of(pid) for pid in pids}
    parents = {parent for parent in forked_by.values() if parent}
    before = _read_resident(parents)
    found = _read_resident(forked_by)
    after = _read_resident(parents)
    for pid, parent in forked_by.items():
        if pid in found and parent in before and _is_borrowed(found[pid], before[parent], after.get(parent)):
            del found[pid]
    return found


def _read_resident(pids: Iterable[int]) -> dict[int, Resident]:
    found = {}
    for pid in pids:
        sizes = _sizes_in(_read(pid, "status"))
        if b"RssAnon" in sizes:
            anonymous = sizes[b"RssAnon"]
            found[pid] = Resident(anonymous + sizes[b"RssShmem"], anonymous, sizes[b"RssFile"], sizes[b"VmPeak"])
    return found


def _is_borrowed(child: Resident, before: Resident, after: Resident | None) -> bool:
    """Says whether a child shows its parent's memory as its own, as it does between vfork and exec.

    The parent's other threads may allocate meanwhile, so the child is compared with an earlier and a later reading of
    the parent. A child of a plain fork differs from both: it starts with no pages of files mapped.
    """
    after = after or before
    least_mapped, most_mapped = sorted((before.mapped_files, after.mapped_files))
    return (
        least_mapped <= child.mapped_files <= most_mapped
        and before.peak_address_space <= child.peak_address_space <= after.peak_address_space
    )


def proportional_total(pids: list[int]) -> int:
    """Returns the memory of these processes, with each shared page divided between all that share it.

    The kernel walks their page tables for this, so its cost grows with their size.
    """
    shares = {pid: _proportional_size(pid) for pid in pids}
    # A process that has exited or freed memory meanwhile has passed its share to the others, and must not count too.
    return sum(min(shares[pid], now.memory) for pid, now in resident_sizes(pids).items())


def _proportional_size(pid: int) -> int:
    """Returns a process's share of its pages. One that hides them, as a setuid program does, is given all of them."""
    sizes = _sizes_in(_read(pid, "smaps_rollup"))
    if b"Pss_Anon" in sizes:
        return sizes[b"Pss_Anon"] + sizes[b"Pss_Shmem"]
    return sizes.get(b"Pss", 2**63)  # older kernels do not split it by kind


def own_peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _KIB


def _sizes_in(text: bytes) -> dict[bytes, int]:
    return {name: int(size) * _KIB for name, size in _SIZES.findall(text)}


def _read(pid: int, name: str) -> bytes:
    with suppress(OSError), open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return file.read()
    return b""

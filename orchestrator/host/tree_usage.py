"""Finds the processes below this one again and again at little cost, and reads what they use."""

import os
import re
import resource
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from orchestrator.host import processes

_KIB = 1024
_SIZES = re.compile(rb"^(VmSize|RssAnon|RssFile|RssShmem|Pss|Pss_Anon|Pss_Shmem):\s+([0-9]+) kB$", re.MULTILINE)


class _Member(NamedTuple):
    """A process. The inode of its folder in /proc tells it from a later one with the same pid."""

    pid: int
    inode: int


class Resident(NamedTuple):
    """The memory that a process has in RAM, with shared pages counted in full."""

    memory: int  # anonymous and shared memory
    mapped_files: int  # which the kernel can drop when it needs the room
    address_space: int


class OwnTree:
    """The descendants of this process, which must be a subreaper.

    No process can enter or leave such a tree except by being born or dying, so each is looked up only once.
    """

    def __init__(self) -> None:
        self._is_ours: dict[_Member, bool] = {}

    def pids(self) -> list[int]:
        with os.scandir("/proc") as entries:
            listed = [_Member(int(entry.name), entry.inode()) for entry in entries if entry.name.isdigit()]
        known = {member: self._is_ours[member] for member in listed if member in self._is_ours}
        if len(known) < len(listed):
            known |= _classify([member for member in listed if member not in known], known)
        self._is_ours = known
        return [member.pid for member, is_ours in known.items() if is_ours]


def _classify(new: list[_Member], known: dict[_Member, bool]) -> dict[_Member, bool]:
    """Says of each new process whether it is below this one. One whose parent has just exited is left out."""
    own_pid = os.getpid()
    children: dict[int, list[_Member]] = {}
    for member in new:
        if (parent := processes.parent_of(member.pid)) is not None:
            children.setdefault(parent, []).append(member)
    parents = [(own_pid, True), (0, False), *((member.pid, is_ours) for member, is_ours in known.items())]
    found = {}
    for pid, is_ours in parents:
        for child in children.pop(pid, ()):
            found[child] = is_ours
            parents.append((child.pid, is_ours))
    return found


def resident_sizes(pids: Iterable[int]) -> dict[int, Resident]:
    """Reads the kernel's counters for these processes, and leaves out those that have no memory of their own."""
    found: dict[int, Resident] = {}
    maybe_borrowed = {}
    for pid in pids:
        # This is asked first, since sizes that were read before an exec must not be taken for the new program's.
        if not processes.has_called_exec(pid):
            maybe_borrowed[pid] = processes.parent_of(pid) or 0
        sizes = _sizes_in(_read(pid, "status"))
        if b"RssAnon" in sizes:
            found[pid] = Resident(sizes[b"RssAnon"] + sizes[b"RssShmem"], sizes[b"RssFile"], sizes[b"VmSize"])
    # Between vfork and exec, a child shows its parent's memory as its own.
    return {pid: own for pid, own in found.items() if own != found.get(maybe_borrowed.get(pid, 0))}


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

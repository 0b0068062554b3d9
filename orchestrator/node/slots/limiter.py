"""The interface through which a slot measures an attempt and holds it to its limits, whatever the method."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from orchestrator.host.processes import Exit
from orchestrator.node.executor import Limits
from orchestrator.node.slots.cgroup_limiter import CgroupLimiter
from orchestrator.node.slots.watcher import Watcher


class Limiter(Protocol):
    """Measures and limits the attempts of one slot, one at a time."""

    @property
    def check_at(self) -> float:
        """When `check` is next due, on the monotonic clock."""

    @property
    def cpu_time(self) -> float:
        """The CPU seconds of all of the attempt's processes."""

    @property
    def peak_memory(self) -> int:
        """The most memory that the attempt's processes have had together."""

    def begin(self, limits: Limits) -> None:
        """Resets the usage, and takes the next attempt's limits. Raises NotStarted, as the node's fault."""

    def starting(self) -> AbstractContextManager[None]:
        """Returns a context within which the processes that the slot starts come under the attempt's limits."""

    def was_killed_for_memory(self) -> bool:
        """Says whether the kernel has killed the attempt for going over its memory limit."""

    def has_reached_process_limit(self) -> bool:
        """Says whether the kernel has refused the attempt a new process or thread."""

    def kill(self) -> None:
        """Sends SIGKILL to all of the attempt's processes."""

    def check(self, now: float) -> bool:
        """Looks at the attempt. Returns whether it is over its memory limit, and so must be killed."""

    def note_exit(self, child: Exit) -> None:
        """Adds the usage of a process that the slot has reaped."""

    def release(self) -> None:
        """Undoes what `begin` did to the slot itself, when a series has ended."""


def new_limiter(cgroup: Path | None, has_containers: bool) -> Limiter:
    return CgroupLimiter(cgroup, has_containers) if cgroup else Watcher(has_containers)

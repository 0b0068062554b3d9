"""The interface through which a slot measures an attempt and holds it to its limits, whatever the method."""

from typing import Protocol

from orchestrator.host import hardware
from orchestrator.host.processes import Exit
from orchestrator.model.spec.limits import LimitSupport
from orchestrator.node.executor import Limits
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
        """Resets the usage, and applies the limits to the processes that the slot starts next. Raises OSError."""

    def check(self, now: float) -> bool:
        """Looks at the attempt. Returns whether it is over its memory limit, and so must be killed."""

    def note_exit(self, child: Exit) -> None:
        """Adds the usage of a process that the slot has reaped."""

    def release(self) -> None:
        """Undoes what `begin` did to the slot itself, when a series has ended."""


def new_limiter(has_containers: bool = False) -> Limiter:
    return Watcher(has_containers)


def limit_support() -> LimitSupport:
    """Names the methods of the limiter that this runner's slots use."""
    return LimitSupport(memory_method="watch", cores_method="affinity", cpus=hardware.usable_cpus())

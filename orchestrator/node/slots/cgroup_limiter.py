"""The limiter that has the kernel hold an attempt to its limits, in a cgroup that the slot reuses for each attempt.

`posix_spawn` cannot start a process in another cgroup, so the slot steps into the group, starts the command, and steps
out. The memory limit is in place only while the slot is outside, so the kernel never kills the slot for it.

It still watches, as `Watcher` does. That measures memory in the same way under both methods, and catches a process
that Podman or a login has moved to another cgroup.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator.host import affinity
from orchestrator.host.cgroup_tree import OpenGroup
from orchestrator.model.spec.limits import cpu_list_text
from orchestrator.node.executor import Limits
from orchestrator.node.slots.slot_cgroups import supervisors_beside
from orchestrator.node.slots.streams import NotStarted
from orchestrator.node.slots.watcher import Watcher

_NO_LIMIT = "max"
_FOR_A_CONTAINER_RUNTIME = 256 * 2**20  # it shares the group, but its memory does not count against the task
# `posix_spawn` can return while the child still shares the slot's memory. A limit that killed the child then would
# kill the slot too, so smaller limits are left to watching.
_LEAST_FOR_THE_KERNEL = 8 * 2**20
_NEGLIGIBLE_LEFTOVER = 2**20
_SETTINGS = ("memory.max", "memory.swap.max", "memory.oom.group", "cpuset.cpus", "pids.max")
_COUNTERS = ("memory.current", "memory.stat", "memory.events", "pids.events")


class CgroupLimiter(Watcher):
    def __init__(self, group: Path, has_containers: bool) -> None:
        super().__init__(has_containers)
        self._path = group
        self._group = OpenGroup(group, ("cgroup.procs", "cgroup.kill", *_SETTINGS), _COUNTERS)
        self._supervisors = OpenGroup(supervisors_beside(group), ["cgroup.procs"])
        self._usual_cpus = affinity.own_cpus()
        self._memory_max: int | str = _NO_LIMIT
        self._earlier_memory_events: dict[bytes, int] = {}
        self._earlier_refused_forks = 0
        self._was_killed = False

    def begin(self, limits: Limits) -> None:
        super().begin(limits)
        self._was_killed = False
        group = self._group
        with self._as_the_nodes_fault():
            if group.has("cpuset.cpus"):
                group.set("cpuset.cpus", cpu_list_text(limits.cpus or self._usual_cpus))
            if group.has("memory.swap.max"):  # or the kernel would swap an attempt that is over its limit
                group.set("memory.swap.max", 0 if limits.memory else _NO_LIMIT)
            group.set("memory.oom.group", int(bool(limits.memory)))
            group.set("pids.max", limits.processes or _NO_LIMIT)
            self._earlier_refused_forks = self._refused_forks()
            self._memory_max = _NO_LIMIT
            if limits.memory:
                self._earlier_memory_events = group.counters("memory.events")
                self._memory_max = max(limits.memory, _LEAST_FOR_THE_KERNEL) + self._memory_of_others()

    @contextmanager
    def starting(self) -> Iterator[None]:
        with self._as_the_nodes_fault():
            self._group.set("memory.max", _NO_LIMIT)
            self._group.enter()
        try:
            yield
        finally:
            try:
                self._supervisors.enter()
                self._group.set("memory.max", self._memory_max)
            except OSError as error:  # a command may have started, so this must end the slot and all its processes
                raise RuntimeError(f"cannot use the cgroup {self._path}: {error.strerror}") from error

    def was_killed_for_memory(self) -> bool:
        if self._limits.memory:
            events = self._group.counters("memory.events")
            # A kill with no `oom` of this group's own means that the whole machine ran short.
            self._was_killed = all(events[name] > self._earlier_memory_events[name] for name in (b"oom", b"oom_kill"))
        return self._was_killed

    def has_reached_process_limit(self) -> bool:
        return self._refused_forks() > self._earlier_refused_forks

    @property
    def peak_memory(self) -> int:
        return max(super().peak_memory, self._limits.memory if self._was_killed else 0)

    def kill(self) -> None:
        with suppress(OSError):
            self._group.kill()
        super().kill()

    def _refused_forks(self) -> int:
        return self._group.counters("pids.events")[b"max"]

    def _memory_of_others(self) -> int:
        """Returns how much of what the kernel charges to the group is not the next attempt's.

        Files that earlier attempts left in a tmpfs stay charged to the group, and the kernel cannot drop them.
        """
        others = _FOR_A_CONTAINER_RUNTIME if self._has_containers else 0
        if self._group.number("memory.current") > _NEGLIGIBLE_LEFTOVER:
            others += self._group.counters("memory.stat")[b"shmem"]
        return others

    @contextmanager
    def _as_the_nodes_fault(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise NotStarted(None, f"cannot use the cgroup {self._path}: {error.strerror}; restart the node") from None

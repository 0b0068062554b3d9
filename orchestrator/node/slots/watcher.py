"""The limiter that needs no privileges: it looks at an attempt's processes from time to time, and sets their affinity.

An attempt that ends before the first look costs no reading of /proc. Its usage is then the rusage of the processes
that the slot reaps.
"""

import math
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from orchestrator.host import affinity, containers, processes, tree_usage
from orchestrator.host.identity import Identity
from orchestrator.model.spec.limits import cpu_list_text
from orchestrator.node.executor import NO_LIMITS, Limits
from orchestrator.node.slots.streams import NotStarted

# The seconds until the first look, and the most between two looks.
_WITH_A_MEMORY_LIMIT = (0.02, 0.1)
_WITH_NO_MEMORY_LIMIT = (0.1, 1.0)
_BURST = 0.1  # the CPU seconds that a budget can save up
_NEGLIGIBLE = 0.02  # of a tree's memory: so small an error is not worth reading page tables for
_NOTHING_TO_DO = nullcontext()


class CpuBudget:
    """Keeps some work to a share of one CPU."""

    def __init__(self, share: float) -> None:
        self._share = share
        self.ready_at = -math.inf  # when the work so far is paid for

    def charge(self, cpu_seconds: float, now: float) -> None:
        self.ready_at = max(self.ready_at, now - _BURST / self._share) + cpu_seconds / self._share

    @contextmanager
    def spending(self, now: float) -> Iterator[None]:
        began = time.thread_time()
        yield
        self.charge(time.thread_time() - began, now)


class Watcher:
    """A Limiter that polls /proc for memory and CPU time, and pins processes with sched_setaffinity."""

    def __init__(self, has_containers: bool = False) -> None:
        self._has_containers = has_containers  # if so, the runtime's own memory does not count
        self._tree = tree_usage.OwnTree()
        self._own_cpus = affinity.OwnCpus()
        self._for_searches = CpuBudget(0.01)
        self._for_looks = CpuBudget(0.02)
        self._for_peaks = CpuBudget(0.02)
        self._for_verdicts = CpuBudget(0.1)
        self._reset(NO_LIMITS)

    def begin(self, limits: Limits) -> None:
        try:
            self._own_cpus.narrow_to(limits.cpus)  # the command inherits them
        except OSError as error:
            message = f"cannot pin a task to CPUs {cpu_list_text(limits.cpus)}: {error.strerror}"
            raise NotStarted(None, f"{message}; if the machine's CPUs have changed, restart the node") from None
        self._reset(limits)

    def _reset(self, limits: Limits) -> None:
        self._limits = limits
        self._began = time.monotonic()
        self._shortest_wait, self._longest_wait = _WITH_A_MEMORY_LIMIT if limits.memory else _WITH_NO_MEMORY_LIMIT
        self.check_at = self._began + self._shortest_wait
        self._reaped_cpu_time = 0.0
        self._reaped_peak = 0
        self._seen_cpu_time = 0.0
        self._seen_cpu_times: dict[Identity, float] = {}
        self._seen_peak = 0
        self._mapped_files = 0  # the most that one process was seen to have
        self._counted_twice = 0  # by how much the sum of resident sizes last overstated the tree's memory

    def starting(self) -> AbstractContextManager[None]:
        return _NOTHING_TO_DO

    def was_killed_for_memory(self) -> bool:
        return False  # the kernel does not know the limit

    def has_reached_process_limit(self) -> bool:
        return False  # there is none

    def kill(self) -> None:
        processes.send_signal(processes.descendants(os.getpid()))

    def release(self) -> None:
        self._own_cpus.restore()

    def note_exit(self, child: processes.Exit) -> None:
        self._reaped_cpu_time += child.cpu_time
        self._reaped_peak = max(self._reaped_peak, child.peak_memory)

    @property
    def cpu_time(self) -> float:
        # The kernel forgets the CPU time of a child whose parent ignores SIGCHLD, so only the looks can count it.
        return max(self._reaped_cpu_time, self._seen_cpu_time)

    @property
    def peak_memory(self) -> int:
        """The highest reading of the tree's memory, or the kernel's peak for its largest process if that is more.

        The latter catches a peak between two looks. But it includes mapped files, and starts at the slot's own size.
        """
        if self._has_containers or (self._seen_peak and self._reaped_peak <= tree_usage.own_peak_memory()):
            return self._seen_peak
        return max(self._seen_peak, self._reaped_peak - self._mapped_files)

    def check(self, now: float) -> bool:
        self.release()  # so that the looks do not wait behind the attempt's own processes
        if now >= self._for_searches.ready_at:
            with self._for_searches.spending(now):
                self._tree.search()
        with self._for_looks.spending(now):
            pids = self._tree.pids()
            sizes = tree_usage.resident_sizes(containers.inside_containers(pids) if self._has_containers else pids)
            self._count_cpu_time(pids)
            if self._limits.cpus:
                affinity.keep_within(pids, self._limits.cpus)
        memory = self._memory_of(sizes, now)
        self._seen_peak = max(self._seen_peak, memory)
        self._mapped_files = max([self._mapped_files, *(size.mapped_files for size in sizes.values())])
        wait = min(max((now - self._began) / 4, self._shortest_wait), self._longest_wait)
        self.check_at = max(now + wait, self._for_looks.ready_at)
        return 0 < self._limits.memory < memory

    def _count_cpu_time(self, pids: list[int]) -> None:
        times = processes.own_cpu_times(pids)
        self._seen_cpu_time += sum(used - self._seen_cpu_times.get(process, 0.0) for process, used in times.items())
        self._seen_cpu_times = times

    def _memory_of(self, sizes: dict[int, tree_usage.Resident], now: float) -> int:
        """Returns the tree's memory, or a lower figure if the exact one would change nothing or cannot be afforded."""
        limit = self._limits.memory or math.inf
        least = max((size.anonymous for size in sizes.values()), default=0)
        most = sum(size.memory for size in sizes.values())
        if most <= self._seen_peak or most == least:
            return least
        if most <= limit and most - least <= most * _NEGLIGIBLE:
            return most
        is_suspect = most - self._counted_twice > limit
        budget = self._for_verdicts if is_suspect else self._for_peaks
        if now < budget.ready_at:
            return least
        with budget.spending(now):
            exact = tree_usage.proportional_total(list(sizes))
            if exact > limit:  # a reading takes time, so a tree that changes meanwhile could be overstated once
                exact = min(exact, tree_usage.proportional_total(list(sizes)))
        self._counted_twice = most - exact
        return exact

"""Job Objects. A process stays in its job for good, and so does every process that it starts."""

from contextlib import suppress
from typing import Any

import win32api
import win32con
import win32job
import win32process

from orchestrator.host.identity import Identity
from orchestrator.host.windows.errors import as_os_errors

_TICKS_PER_SECOND = 10**7
_KILLED_EXIT_CODE = 1


class Job:
    @as_os_errors()
    def __init__(self, name: str = "") -> None:
        """Makes a job or, if one has this name, opens that. It is closed when the object is dropped."""
        self.handle: Any = win32job.CreateJobObject(None, name)  # type: ignore[func-returns-value]

    @classmethod
    def of(cls, helper: Identity) -> "Job":
        """Returns the job in which one of our own processes keeps itself and all that it starts."""
        return cls(f"orchestrator-{helper.pid}-{helper.start_ticks}")

    @as_os_errors()
    def add(self, pid: int) -> None:
        process = win32api.OpenProcess(win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE, False, pid)
        win32job.AssignProcessToJobObject(self.handle, process)

    @as_os_errors()
    def confine(self, memory: int, cpus: frozenset[int], is_lowered: bool) -> None:
        """Has the job's processes die with its last handle, and sets their limits. 0 and no CPUs mean no limit."""
        limits = win32job.QueryInformationJobObject(self.handle, win32job.JobObjectExtendedLimitInformation)
        basic = limits["BasicLimitInformation"]
        # Without the second flag, a crash would leave a process waiting behind a dialog that nobody sees.
        flags = win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | win32job.JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION
        if memory:
            flags |= win32job.JOB_OBJECT_LIMIT_JOB_MEMORY
            limits["JobMemoryLimit"] = min(memory, 2**63 - 1)
        if cpus:
            flags |= win32job.JOB_OBJECT_LIMIT_AFFINITY
            basic["Affinity"] = sum(1 << cpu for cpu in cpus)
        basic["LimitFlags"] = flags
        win32job.SetInformationJobObject(self.handle, win32job.JobObjectExtendedLimitInformation, limits)
        if is_lowered:
            basic["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_PRIORITY_CLASS
            basic["PriorityClass"] = win32process.IDLE_PRIORITY_CLASS
            # Microsoft says that this takes a privilege. Without it, processes still inherit their parent's priority.
            with suppress(OSError), as_os_errors():
                win32job.SetInformationJobObject(self.handle, win32job.JobObjectExtendedLimitInformation, limits)

    @as_os_errors()
    def pids(self) -> list[int]:
        return list(win32job.QueryInformationJobObject(self.handle, win32job.JobObjectBasicProcessIdList))

    @as_os_errors()
    def is_empty(self) -> bool:
        counts = win32job.QueryInformationJobObject(self.handle, win32job.JobObjectBasicAccountingInformation)
        return not counts["ActiveProcesses"]

    @as_os_errors()
    def cpu_time(self) -> float:
        """Returns the CPU seconds of all its processes, whether or not they have ended."""
        counts = win32job.QueryInformationJobObject(self.handle, win32job.JobObjectBasicAccountingInformation)
        return float(counts["TotalUserTime"] + counts["TotalKernelTime"]) / _TICKS_PER_SECOND

    @as_os_errors()
    def peak_memory(self) -> int:
        """Returns the most memory that its processes have had committed together."""
        limits = win32job.QueryInformationJobObject(self.handle, win32job.JobObjectExtendedLimitInformation)
        return int(limits["PeakJobMemoryUsed"])

    @as_os_errors()
    def kill(self) -> None:
        win32job.TerminateJobObject(self.handle, _KILLED_EXIT_CODE)

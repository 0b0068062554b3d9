"""What Windows can tell of its users: the time since the last input in each session, and the CPU that they use."""

from collections.abc import Callable, Collection
from contextlib import suppress

import psutil

from orchestrator.host.idleness import InputIdleness
from orchestrator.host.windows import input_reporter, processes, sessions


def input_idleness(our_processes: Callable[[], Collection[int]], longer_than: float) -> InputIdleness:
    """Returns the seconds since the last input in any session, and the sessions that give no answer."""
    try:
        in_use = sessions.in_use()
    except OSError as error:
        return InputIdleness({}, [f"any session ({error.strerror})"])
    own = sessions.own()
    answers = {one: input_reporter.idle_seconds() if one == own else input_reporter.ask(one) for one in in_use}
    known = [seconds for seconds in answers.values() if seconds is not None]
    unreadable = [f"session {session}" for session, seconds in answers.items() if seconds is None]
    return InputIdleness({"Windows": min(known)} if known else {}, unreadable)


def foreign_cpu_seconds(our_processes: Collection[int]) -> float:
    """Returns the machine's CPU time so far, less what these processes and their ended descendants have used."""
    in_jobs = 0.0
    of_the_living = 0.0
    counted: set[int] = set()
    for pid in our_processes:  # each runner comes before the processes that its job counts too
        with suppress(psutil.Error, OSError):
            of_the_living += sum(psutil.Process(pid).cpu_times()[:2])
            if pid not in counted and (job := processes.job_of(pid)):
                in_jobs += job.cpu_time()
                counted.update(job.pids())
    machine = psutil.cpu_times()
    # A job's count is the larger one on Windows. Wine keeps none.
    return float(machine.user + machine.system) - max(in_jobs, of_the_living)

"""One attempt within a slot, from its start until none of its processes is left."""

import math
import os
import time
from typing import NamedTuple, Protocol

from orchestrator.host import containers, log_files, processes
from orchestrator.model.protocol.log_ends import FileStamp
from orchestrator.model.protocol.messages import Ended, Ending, Stop, Up
from orchestrator.model.spec import exit_codes
from orchestrator.model.spec.specs import TaskKind
from orchestrator.model.states import Reason
from orchestrator.model.values import format_duration, format_size
from orchestrator.node.executor import Cleared, Launch, Lingering, Running
from orchestrator.node.slots.limiter import Limiter
from orchestrator.node.slots.messages import Signalled, SlotOrder, SlotReport

# A shorter attempt is reported once, when it ends.
ANNOUNCE_AFTER = 0.02
_KILL_INTERVAL = 0.05
_UP_AFTER = 3.0  # a Service instance with no `ready` command is up once it has lived this long
_READY_INTERVAL = 0.5


class Verdict(NamedTuple):
    ending: Ending
    reason: Reason
    message: str


SUCCESS = Verdict(Ending.SUCCEEDED, Reason.SUCCEEDED, "")


class Host(Protocol):
    """What a supervision needs of the slot that it runs in."""

    inbox: list[SlotOrder]
    runner_is_gone: bool
    is_lowered: bool
    limiter: Limiter

    def wait(self, seconds: float | None) -> None: ...

    def hear_runner(self) -> None: ...

    def reap_children(self) -> processes.Reaped: ...

    def report(self, message: SlotReport) -> None: ...

    def copy_output(self) -> None: ...

    def finish_output(self) -> None: ...

    def spawn_ready(self, launch: Launch) -> int | None: ...


class Supervision:
    def __init__(self, slot: Host, launch: Launch, pid: int, began: float) -> None:
        self.slot = slot
        self.launch = launch
        self.pid = pid
        self.began = began
        now = time.monotonic()
        self.announce_at = now + ANNOUNCE_AFTER
        self.time_out_at = math.inf if launch.run_time is None else now + launch.run_time
        self.kill_at = math.inf
        self.check_up_at = math.inf
        if launch.kind is TaskKind.SERVICE:
            self.check_up_at = now if launch.ready else now + _UP_AFTER
        self.ready_pid: int | None = None
        self.is_stopping = self.is_lingering = False
        self.is_told_to_stop = False
        self.interruption: Ending | None = None
        self.exit_code: int | None = None
        self.is_out_of_memory = False

    def run(self) -> Ended | Cleared:
        while True:
            if not self.slot.inbox:
                wake_at = min(self.announce_at, self.time_out_at, self.kill_at, self.check_up_at)
                self.slot.wait(min(wake_at, self.slot.limiter.check_at) - time.monotonic())
            had_exited = self.exit_code is not None
            is_any_left = self._reap()
            if self.slot.is_lowered:
                self._heed_runners_signal(had_exited)
            if not is_any_left:
                if self.launch.secrets:  # its `stderr` file must be whole before it is stamped
                    self.slot.finish_output()
                return Cleared() if self.is_lingering else self._outcome()
            self._act(time.monotonic())

    def _reap(self) -> bool:
        """Takes note of the processes that have exited. Returns whether any is left."""
        reaped = self.slot.reap_children()
        for child in reaped.exits:
            self.slot.limiter.note_exit(child)
            if child.pid == self.pid and self.exit_code is None:
                self.exit_code = child.code
                self.is_out_of_memory |= not self.is_stopping and self.slot.limiter.was_killed_for_memory()
            elif child.pid == self.ready_pid and child.code == 0:
                self.slot.report(Up(self.launch.id))
            elif child.pid == self.ready_pid:
                self.check_up_at = time.monotonic() + _READY_INTERVAL
        return reaped.is_any_left

    def _heed_runners_signal(self, had_exited: bool) -> None:
        """Counts the attempt as stopping if the runner has signalled it itself.

        The runner says so before it signals, so an exit that its signal caused has word waiting.
        """
        if self.exit_code is not None and not had_exited:
            self.slot.hear_runner()
        for order in self.slot.inbox:
            if isinstance(order, Signalled) and order.id == self.launch.id:
                self.kill_at = min(self.kill_at, time.monotonic() + order.grace_period)
                self.time_out_at = math.inf
                if not self.is_stopping:
                    self.is_stopping = True
                    self.interruption = None if had_exited else Ending.STOPPED

    def _act(self, now: float) -> None:
        grace_period = self.launch.grace_period
        if now >= self.announce_at:
            self.announce_at = math.inf
            self.slot.report(Running(self.began, processes.identify(self.pid)))
        while self.slot.inbox:
            if isinstance(order := self.slot.inbox.pop(0), Stop) and order.id == self.launch.id:
                self.is_told_to_stop = True
                self._stop(now + order.grace_period, Ending.STOPPED, at_once=not order.grace_period)
        if now >= self.time_out_at:
            self._stop(now + grace_period, Ending.FAILED)
        if now >= self.slot.limiter.check_at and self.slot.limiter.check(now):
            # An attempt that is already on its way out loses its grace period, but keeps its outcome.
            self.is_out_of_memory |= not self.is_stopping and self.exit_code is None
            self._stop(now, Ending.FAILED, at_once=True)
        has_exited = self.exit_code is not None and not self.is_stopping and not self.is_lingering
        if has_exited and self.launch.kind is TaskKind.PREP and not self.slot.runner_is_gone:
            self.is_lingering = True
            self.announce_at = math.inf
            self.time_out_at = math.inf
            self.slot.copy_output()
            self.slot.report(Lingering(self._outcome()))
        elif has_exited or (self.slot.runner_is_gone and not self.is_stopping):
            self._stop(now + grace_period, Ending.LOST)
        if now >= self.check_up_at:
            self._check_up(now)
        if now >= self.kill_at:
            self.slot.limiter.kill()
            self.kill_at = now + _KILL_INTERVAL

    def _check_up(self, now: float) -> None:
        self.check_up_at = math.inf
        if self.is_stopping:
            return
        if self.launch.ready is None:
            self.slot.report(Up(self.launch.id))
        elif (pid := self.slot.spawn_ready(self.launch)) is None:
            self.check_up_at = now + _READY_INTERVAL
        else:
            self.ready_pid = pid

    def _stop(self, kill_at: float, why: Ending, at_once: bool = False) -> None:
        self.kill_at = min(self.kill_at, kill_at)
        self.time_out_at = math.inf
        if not self.is_stopping:
            self.is_stopping = True
            # Leftovers are stopped too, but that does not change how the command itself ended.
            self.interruption = why if self.exit_code is None else None
            self._signal("SIGKILL" if at_once else self.launch.stop_signal)

    def _signal(self, name: str) -> None:
        pids = processes.descendants(os.getpid())
        if self.launch.container:
            containers.signal_contents(pids, name, has_ended=self.exit_code is not None)
        else:
            processes.signal_tree(pids, self.pid, name)

    def _judge(self, code: int) -> Verdict:
        """Says how the attempt ended, given its command's exit code, or minus the signal that killed it."""
        launch = self.launch
        if self.is_out_of_memory and launch.limits:
            limit = format_size(launch.limits.memory)
            peak = format_size(self.slot.limiter.peak_memory)
            message = f"went over its memory limit of {limit}, and was killed at a peak of {peak}"
            return Verdict(Ending.FAILED, Reason.OUT_OF_MEMORY, message)
        if self.interruption is Ending.FAILED:
            limit = format_duration(launch.run_time or 0)
            return Verdict(Ending.FAILED, Reason.RUN_TIME_EXCEEDED, f"ran past its runTime of {limit}")
        if self.interruption:
            return Verdict(self.interruption, Reason.CANCELED, "was stopped")
        if exit_codes.is_among(_as_a_shell_reports(code), launch.valid_exit_codes):
            return SUCCESS
        if code < 0:
            return Verdict(Ending.FAILED, Reason.SIGNAL, f"was killed by {processes.signal_name(-code)}")
        message = f"exited with code {code}"
        if launch.valid_exit_codes != {(0, 0)}:
            message += ", which is not among its validExitCodes"
        if code == processes.BROKEN_PIPE_EXIT_CODE and "pipefail" in launch.argv:
            message += " (with pipefail, a pipeline fails if a reader such as head stops early)"
        return Verdict(Ending.FAILED, Reason.EXIT_CODE, message)

    def _with_process_limit(self, verdict: Verdict) -> Verdict:
        """Adds to a failure's message that the attempt was refused a process, which may be why it failed."""
        if not (self.launch.limits and self.slot.limiter.has_reached_process_limit()):
            return verdict
        note = f"it had reached its limit of {self.launch.limits.processes:,} processes and threads"
        return verdict._replace(message=f"{verdict.message}; {note}")

    def _outcome(self) -> Ended:
        code = self.exit_code
        assert code is not None
        verdict = self._judge(code)
        if verdict.ending is Ending.FAILED:
            verdict = self._with_process_limit(verdict)
        return Ended(
            id=self.launch.id,
            ending=verdict.ending,
            started_at=self.began,
            ended_at=time.time(),
            exit_code=_as_a_shell_reports(code) if code >= 0 or verdict is SUCCESS else None,
            reason=verdict.reason,
            message=verdict.message,
            cpu_time=round(self.slot.limiter.cpu_time, 3),
            peak_memory=self.slot.limiter.peak_memory,
            files=self.launch.files,
            stamps=_stamps_of(self.launch.files) if self.launch.files else {},
        )


def _as_a_shell_reports(code: int) -> int:
    """Returns the exit code that stands for how a command ended.

    A shell replaces itself with a command that stands alone, but waits for one in a chain. So the same death reaches
    the slot as a signal in one case and as an exit code in the other, and `validExitCodes` must treat both alike.
    """
    return exit_codes.code_of_signal(-code) if code < 0 else code


def _stamps_of(files: dict[str, str]) -> dict[str, FileStamp]:
    return {stream: stamp for stream, path in files.items() if (stamp := log_files.stamp_of(path))}

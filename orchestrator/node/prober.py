"""The process that watches for a workstation's user. It is apart from the runner, since a probe may be slow."""

import os
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from orchestrator.host import children, idleness, locks, processes
from orchestrator.model import layout
from orchestrator.model.protocol.frames import encode_frames
from orchestrator.model.protocol.messages import Activity, Welcome
from orchestrator.model.spec.systems import mapped_if_possible
from orchestrator.model.spec.windows import UserActivity
from orchestrator.node.fault_log import FaultLog

INTERVAL = 1.0
_PROBE_TIMEOUT = 3.0
# How the objections begin that come from a probe's failure, and not from a user. The codes are the shell's for a
# program that is missing or cannot be run.
_FAULTS = (
    *("no probe can read", "its probes", "the probe could not run", "the probe did not answer"),
    *("the probe exited with code 126", "the probe exited with code 127", "the probe exited with code 9009"),
)


def faults_in(activity: Activity | None) -> list[str]:
    """Returns the reasons for which a node counts as in use only because its probes do not work."""
    return [objection for objection in (activity.busy if activity else "").split("; ") if objection.startswith(_FAULTS)]


class _CpuSample(NamedTuple):
    at: float
    used: float  # the seconds that other programs have had so far


class Prober:
    def __init__(self, policy: UserActivity, welcome: Welcome) -> None:
        self._policy = policy
        self._welcome = welcome
        self._last_sample: _CpuSample | None = None
        self._was_over = False
        self._log = FaultLog()
        self._quiet_since = time.monotonic()

    def serve(self, runner: socket.socket) -> None:
        """Reports what it sees at each interval, until the runner closes its end."""
        with suppress(ConnectionError):
            while True:
                runner.sendall(encode_frames([self._look_safely()]))
                if children.is_readable_within(runner, INTERVAL):
                    return

    def _look_safely(self) -> Activity:
        """Looks for the user. After an exception the node counts as in use, since it cannot tell."""
        try:
            return self.look()
        except Exception as error:
            return Activity(f"its probes met an internal error: {self._log.log('probing for the user', error)}", [])

    def look(self) -> Activity:
        policy = self._policy
        objections: list[str] = []
        probes: list[str] = []
        if policy.input_idle_for is not None:
            seconds, unreadable = idleness.input_idleness(self._our_processes, policy.input_idle_for)
            probes += seconds
            objections += [f"recent input ({probe})" for probe, idle in seconds.items() if idle < policy.input_idle_for]
            objections += [f"no probe can read the desktop in {desktop}" for desktop in unreadable]
        if policy.cpu_below is not None:
            probes.append("CPU")
            if self._is_cpu_busy():
                objections.append(f"other programs have not kept below {policy.cpu_below:g}% of the CPU")
        if policy.probe is not None:
            probes.append("command")
            objections += self._run_probe(policy.probe)
        return Activity("; ".join(objections), probes)

    def _is_cpu_busy(self) -> bool:
        assert self._policy.cpu_below is not None
        now = time.monotonic()
        used = idleness.foreign_cpu_seconds(self._our_processes())
        earlier = self._last_sample
        self._last_sample = _CpuSample(now, used)
        if earlier is None:
            return True
        is_over = 100 * (used - earlier.used) / (now - earlier.at) / idleness.cpu_count() >= self._policy.cpu_below
        # One reading may be off, when a process of ours ends while we count. Two in a row are not.
        if is_over and (self._was_over or earlier.at - self._quiet_since < INTERVAL / 2):
            self._quiet_since = now
        self._was_over = is_over
        return now - self._quiet_since < max(self._policy.cpu_idle_for, INTERVAL / 2)

    def _run_probe(self, command: str) -> list[str]:
        environment = self._welcome.environment | {"ORCHESTRATOR_NODE": self._welcome.node}
        folder = mapped_if_possible(self._policy.folder, self._welcome.path_map)
        if not os.path.isdir(folder):  # it is the controller's
            folder = "/"
        try:
            status = children.run_shell(command, folder, environment, _PROBE_TIMEOUT)
        except OSError as error:
            return [f"the probe could not run: {error.strerror}"]
        finally:
            processes.kill_descendants()
        if status is None:
            return [f"the probe did not answer within {_PROBE_TIMEOUT:g}s"]
        return [f"the probe exited with code {status}"] if status else []

    def _our_processes(self) -> list[int]:
        """Lists the controller and this machine's runners, with all their tasks."""
        state = Path(self._welcome.state_dir)
        roots = [os.getppid()]
        for lock in (state / layout.CONTROLLER_LOCK, *state.glob(f"{layout.RUNNERS}/*/{layout.RUNNER_LOCK}")):
            roots += filter(None, [locks.lock_holder(lock)])
        return processes.trees(roots)

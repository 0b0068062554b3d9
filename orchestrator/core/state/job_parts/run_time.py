"""Counts the time for which a job has held nodes, which its `runTime` limits.

The count is a sum of finished periods, and the monotonic time at which the present period began.
"""

from orchestrator.core.state.job_parts.base import JobPart
from orchestrator.core.state.timers import Now


class RunTimeAccount(JobPart):
    __slots__ = ()

    def start(self, now: Now) -> None:
        """Begins a period, as the job joins its first node."""
        self._record.allocated_since = now.monotonic
        self._record.run_time_in_doubt = 0.0
        self._job.mark_unsaved()

    def resume(self, now: Now, has_run_since: float | None) -> None:
        """Begins a period as a lost node returns. If the job has been running there, that time is charged too."""
        record = self._record
        record.allocated_since = now.monotonic
        if has_run_since is not None:
            record.run_time_used += max(now.wall - max(has_run_since, record.last_activity), 0.0)
        self._job.mark_unsaved()

    def stop(self, now: Now) -> None:
        """Ends the present period, if there is one."""
        record = self._record
        if record.allocated_since is not None:
            record.run_time_used += now.monotonic - record.allocated_since
            record.allocated_since = None
            self._job.mark_unsaved()

    def forget_earlier_periods(self) -> None:
        self._record.run_time_used = 0.0
        self._job.mark_unsaved()

    def reset(self, now: Now, holds_nodes: bool) -> None:
        """Gives the job its whole run time again."""
        record = self._record
        record.run_time_used = 0.0
        record.run_time_in_doubt = 0.0
        record.allocated_since = now.monotonic if holds_nodes else None
        self._job.request_review()

    def note_joined_node(self, now: Now, is_first: bool) -> None:
        """Records that the job has been given cores on a node. Its first node begins a period."""
        self._record.last_activity = now.wall
        if is_first:
            self.start(now)
        self._job.mark_unsaved()

    def note_result(self, ended_at: float) -> None:
        self._record.last_activity = max(self._record.last_activity, ended_at)
        self._job.mark_unsaved()

    def refund_idle_time(self, now: Now) -> float:
        """Takes the time since the job's last activity off the present period, and returns how much that was."""
        record = self._record
        if record.allocated_since is None:
            return 0.0
        idle = min(max(now.wall - record.last_activity, 0.0), now.monotonic - record.allocated_since)
        record.allocated_since += idle
        record.last_activity = now.wall
        self._job.request_review()
        return idle

    def follow_reboot(self, now: Now, old_clock_offset: float | None) -> float:
        """Moves the start of the present period onto this boot's monotonic clock, by way of the wall clock.

        Returns the time that it has taken off the period as being in doubt.
        """
        record = self._record
        if record.allocated_since is None:
            return 0.0
        # The first release kept no offset. The job has held its nodes at least since its last activity.
        began = record.last_activity if old_clock_offset is None else record.allocated_since + old_clock_offset
        held_for = max(now.wall - began, 0.0)
        # Since its last activity, its nodes may have been switched off too.
        in_doubt = min(max(now.wall - record.last_activity - record.run_time_in_doubt, 0.0), held_for)
        record.run_time_in_doubt += in_doubt
        record.allocated_since = now.monotonic - (held_for - in_doubt)
        self._job.request_review()
        return in_doubt

    def charge_time_in_doubt(self) -> None:
        """Counts the time across the controller's reboot, since a node has had the job all along."""
        record = self._record
        if record.allocated_since is not None:
            record.allocated_since -= record.run_time_in_doubt
        record.run_time_in_doubt = 0.0
        self._job.request_review()

"""Checks that no allocation of a job with a NodeRelease ends without it."""

from orchestrator.model.events import EventReason
from orchestrator.model.protocol.messages import Ended, Ending, Returned
from orchestrator.model.spec.policy import PreemptionKind
from orchestrator.model.spec.specs import TaskKind
from orchestrator.model.states import Reason


class OwedReleases:
    """Follows every commit of a rig, so that it also sees what comes and goes between two checks.

    An allocation is excused if its job lacks a NodeRelease or is canceled by force at some commit in its life, or if
    the commit that marks its release as skipped is one in which Immediate preemption strikes its job. A quarantined
    job can grant nothing, so it is also excused on a node whose runner does not hold the release.
    """

    def __init__(self, rig):
        self._rig = rig
        self._seen = set()
        self._owed = {}  # from an allocation's id to its job's
        self._marked = set()  # the allocations whose release has been saved as run or skipped
        commit = rig.store.commit

        def commit_and_look(changes):
            commit(changes)
            self._look_at(changes)

        rig.store.commit = commit_and_look

    def check(self):
        world = self._rig.world
        lost = {entry.allocation.id for node in world.nodes.values() for entry in node.record.lost}
        ended = self._owed.keys() - world.allocations.keys() - lost
        started = {held.grant.allocation_id for held in self._rig.starts if held.kind is TaskKind.RELEASE}
        assert ended <= started, "an allocation ended without its NodeRelease"
        for allocation_id in ended:
            del self._owed[allocation_id]

    def _look_at(self, changes):
        changed_jobs = {*changes.jobs, *(change.job_id for change in changes.tasks)}
        for allocation in filter(None, changes.allocations.values()):
            if allocation.id not in self._seen:
                self._seen.add(allocation.id)
                self._owed[allocation.id] = allocation.job_id
                changed_jobs.add(allocation.job_id)
            if allocation.released and allocation.id not in self._marked:
                self._marked.add(allocation.id)
                if self._is_preempted_at_once(allocation, changes):
                    self._owed.pop(allocation.id, None)
        for quarantine in filter(None, changes.quarantines.values()):
            for allocation in quarantine.left_allocations:
                if allocation.id in self._owed and self._is_not_on_its_node(allocation, quarantine):
                    del self._owed[allocation.id]
        for allocation_id in self._left_with_no_release(changes):
            if self._owed.get(allocation_id) in [record.id for record in self._rig.store.quarantined_jobs()]:
                del self._owed[allocation_id]
        excused = {job_id for job_id in changed_jobs & set(self._owed.values()) if not self._wants_releases(job_id)}
        self._owed = {key: job_id for key, job_id in self._owed.items() if job_id not in excused}

    def _left_with_no_release(self, changes):
        """Returns the ids of the owing allocations that are being left, and whose runners do not hold a release."""
        back = (node for node in changes.nodes.values() if node and node.lost_at is None)
        leaving = [lost.allocation for node in back for lost in node.lost]
        leaving += [allocation for allocation in changes.allocations.values() if allocation and allocation.leaving]
        owing = {allocation.id for allocation in leaving} & self._owed.keys()
        held = (one for runner in self._rig.runners.values() for one in runner.held.values()) if owing else ()
        return owing - {one.grant.allocation_id for one in held if one.kind is TaskKind.RELEASE}

    def _is_preempted_at_once(self, allocation, changes):
        events = [event.reason for event in changes.events if event.job_id == allocation.job_id]
        # A job that was already yielding, under an earlier policy, gets no second event.
        stop_reasons = [
            attempt.stop_request.reason
            for attempt in changes.attempts.values()
            if attempt and attempt.allocation_id == allocation.id and attempt.stop_request
        ]
        if EventReason.PREEMPTED not in events and Reason.PREEMPTED not in stop_reasons:
            return False
        scheduling = self._rig.store.header().cluster["spec"].get("scheduling", {})
        return scheduling.get("preemption") == PreemptionKind.IMMEDIATE.value

    def _is_not_on_its_node(self, allocation, quarantine):
        """Says whether a quarantined job's release was never granted, or was given back or lost unstarted."""
        tasks = self._rig.store.tasks(allocation.job_id)
        releases = {task.record.id for task in tasks if task.record.kind is TaskKind.RELEASE}
        granted = {
            attempt.id
            for attempt in quarantine.left_attempts
            if attempt.allocation_id == allocation.id and attempt.task_id in releases
        }
        gone = {
            report.id
            for report in quarantine.reports
            if isinstance(report, Returned) or (isinstance(report, Ended) and report.ending is Ending.LOST)
        }
        return granted <= gone

    def _wants_releases(self, job_id):
        store = self._rig.store
        stop_request = store.record(job_id).stop_request
        if stop_request and stop_request.force:
            return False
        return any(task.record.kind is TaskKind.RELEASE and task.record.in_spec for task in store.tasks(job_id))

"""Holds what the state claims against what was asked for, what the tasks wrote down, and the notices that came."""

import math
import os
from collections import Counter, defaultdict
from itertools import pairwise

from orchestrator.model.events import EventReason
from orchestrator.model.states import ENDED, Reason, State
from tests.soak.claims import Claims
from tests.soak.cluster import CORE_LIMITS, CORES, LOCAL
from tests.soak.leaks import leaked_files
from tests.soak.ledger import Key

INTERRUPTIONS = {Reason.NODE_LOST, Reason.PREEMPTED, Reason.MANIFEST_REMOVED}
LEARNED_STOPS = {Reason.IN_DOUBT, Reason.NOT_NEEDED}
PLANNED_FAILURES = {Reason.EXIT_CODE, Reason.OUTPUT_MISSING}


class Audit:
    def __init__(self, workload, notices, restores):
        self.workload = workload
        self.notices = notices
        self.restores = restores
        self.ledger = workload.ledger
        self.ledger.catch_up()
        self.work = [execution for execution in self.ledger.executions if execution.key.is_work]
        self.state = Claims(workload.workspace.state)
        self.lost_states = [Claims(restore.lost_database) for restore in restores]
        self.attempts = self.state.attempts
        self.successes = {key.subtask: key for key, one in self.attempts.items() if one.state is State.FINISHED}
        self._restored_at = max((restore.confirmed_at for restore in restores), default=0)
        self._job_events = {(event.reason, event.name) for event in self.state.events}
        self._older_jobs = {one.key.job for one in self.ledger.executions if one.started_at < self._restored_at}

    def tally(self):
        counts = Counter(f"attempts: {attempt.reason}" for key, attempt in self.attempts.items() if key.is_work)
        counts += Counter(f"jobs: {job.state}" for job in self.state.jobs)
        counts += Counter(f"starts on {execution.node}" for execution in self.work)
        counts["jobs of one short task"] = sum(entry.kind == "burst" for entry in self.workload.jobs.values())
        counts["starts that are not rerunnable"] = sum(not self._entry(one).is_rerunnable for one in self.work)
        counts["starts that were pinned"] = sum(execution.cpus.isdigit() for execution in self.work)
        counts["starts that did not reach their end"] = sum(not one.ended_at for one in self.ledger.executions)
        counts["releases"] = sum(execution.key.task == "release" for execution in self.ledger.executions)
        counts["notices"] = len({notice["id"] for notice in self.notices})
        counts["notices that came again"] = len(self.notices) - counts["notices"]
        counts["restores with work in doubt"] = sum(restore.had_gaps for restore in self.restores)
        return counts

    def problems(self):
        checks = (
            self.nothing_is_lost,
            self.nothing_is_falsely_finished,
            self.nothing_ran_twice,
            self.order_was_kept,
            self.releases_ran,
            self.cancels_held,
            self.memory_was_limited,
            self.cores_were_limited,
            self.shares_were_fair,
            self.notices_came,
            self.no_file_leaked,
        )
        return [problem for check in checks for problem in check()]

    def nothing_is_lost(self):
        yield from (f"still in the state: {record}" for record in self.state.left_over)
        if Counter(job.name for job in self.state.jobs) != Counter(list(self.workload.jobs)):
            yield "the jobs in the state are not those of the folder, once each"
        for position, lost in enumerate(self.lost_states):
            if not any(restore.had_gaps for restore in self.restores[position:]):
                for key, attempt in lost.attempts.items():
                    has_succeeded = key in self.attempts and self.attempts[key].state is State.FINISHED
                    is_kept = has_succeeded or self._was_canceled_on_a_lost_node(key)
                    if key.is_work and attempt.state is State.FINISHED and not is_kept:
                        yield f"{key} had succeeded, and a restore forgot that although every node reported"
        for job in self.state.jobs:
            entry = self.workload.jobs[job.name]
            if entry.cancel_mode or entry.kind == "hog":
                continue
            for subtask in sorted(entry.subtasks - self.successes.keys()):
                attempt = self.attempts.get(key := Key(*subtask, 1))
                if entry.is_rerunnable or not attempt or not self._was_interrupted(attempt):
                    yield f"{key.job}/{key.task}/{key.index} never succeeded"

    def nothing_is_falsely_finished(self):
        for job in self.state.jobs:
            entry = self.workload.jobs[job.name]
            wanted, done = len(entry.subtasks), len(entry.subtasks & self.successes.keys())
            if job.counts.finished != done or (job.counts.total != wanted and not entry.cancel_mode):
                yield f"{job.name} counts {job.counts}, but {done} of {wanted} succeeded"
            if (job.state is State.FINISHED) != (done == wanted) and not entry.canceled_at:
                yield f"{job.name} is {job.state}, and {done} of {wanted} succeeded"
        for key in filter(self._can_be_matched, self.successes.values()):
            if not any(execution.ended_at for execution in self.ledger.by_key.get(key, [])):
                yield f"{key} is a success that the task did not reach"
            if key.task == "first" and self.workload.jobs[key.job].kind in ("range", "sheet"):
                output = self.workload.outputs / key.job / str(key.index)
                if not output.exists() or f"completed by attempt {key.number}\n" not in output.read_text():
                    yield f"{key} is a success that did not complete its output"

    def nothing_ran_twice(self):
        once = Counter(one.key.subtask for one in self.work if not self._entry(one).is_rerunnable)
        yield from (
            f"{subtask} is not rerunnable, and ran {times} times" for subtask, times in once.items() if times > 1
        )
        for key, executions in self.ledger.by_key.items():
            if not self._can_be_matched(key):
                continue
            if len(executions) > 1:
                yield f"{key} started {len(executions)} times"
            # Of a job that is canceled during the hold, only the successes are learned from then on.
            may_lack_records = key.job in self._older_jobs and self.workload.jobs[key.job].cancel_mode
            record = self._record_of(key)
            if record.node != executions[0].node if record else not may_lack_records:
                yield f"{key} started on {executions[0].node} with no record of it"
            if key.number == 1:
                continue
            earlier_key = key._replace(number=key.number - 1)
            earlier = self._record_of(earlier_key)
            if not self.workload.jobs[key.job].is_rerunnable:
                yield f"{key} is not rerunnable, and was given a second attempt"
            elif any(map(self._was_given_up, self.ledger.by_key.get(earlier_key, []))):
                continue  # a restore may since have learned that it succeeded unheard
            elif not (self._may_be_repeated(earlier) if earlier else may_lack_records):
                yield f"{key} ran again after {earlier and earlier.reason}"

    def order_was_kept(self):
        for execution in self.work:
            if execution.key.task == "second":
                predecessor = self.successes.get((execution.key.job, "first", execution.key.index))
                ends = [one.ended_at for one in self.ledger.by_key.get(predecessor, []) if one.ended_at]
                if execution.started_at < min(ends, default=math.inf):
                    yield f"{execution.key} started before its predecessor had succeeded"

    def releases_ran(self):
        """Looks for one after each NodePrep on a node and before the next, and after the job's last work there."""
        times = defaultdict(lambda: defaultdict(list))
        for execution in self.ledger.executions:
            kind = "work" if execution.key.is_work else execution.key.task
            times[execution.key.job, execution.node][kind].append(execution.started_at)
        for state in (self.state, *self.lost_states):
            for key, attempt in state.attempts.items():
                if key.task == "release" and attempt.reason is Reason.NODE_LOST:  # perhaps before its first line
                    times[key.job, attempt.node]["release"].append(attempt.started_at)
        for (job, node), found in times.items():
            entry = self.workload.jobs[job]
            if entry.kind in ("burst", "hog", "rival") or entry.cancel_mode == "force":
                continue
            spans = [*pairwise([*sorted(found["prep"]), math.inf]), (max(found["work"], default=0), math.inf)]
            for first, last in spans:
                if not any(first < at < last for at in found["release"]):
                    yield f"{job} had no release on {node} between {first} and {last}"

    def cancels_held(self):
        """A job ends as Canceled, and nothing of it starts after that. Only a node that was lost cannot know."""
        ended_at = {}
        for job in self.state.jobs:
            if self.workload.jobs[job.name].canceled_at:
                ended_at[job.name] = job.ended_at
                if job.state is not State.CANCELED:
                    yield f"{job.name} was canceled, and is {job.state}"
            elif job.state is State.CANCELED and not self.workload.jobs[job.name].cancel_mode:
                yield f"{job.name} is Canceled, which nobody asked for"
        for notice in self.notices:
            canceled_at = self.workload.jobs[name := notice["job"]["name"]].canceled_at
            if canceled_at and notice["event"] == "Canceled" and notice["job"]["reason"] != Reason.MANIFEST_REMOVED:
                ended_at[name] = min(ended_at[name], notice["arrivedAt"])
        for execution in self.work:
            if execution.started_at > ended_at.get(execution.key.job, math.inf) and not self._was_given_up(execution):
                yield f"{execution.key} started after its job was Canceled"

    def memory_was_limited(self):
        killed = {key.job for key, attempt in self.attempts.items() if attempt.reason is Reason.OUT_OF_MEMORY}
        hogs = {entry.name for entry in self.workload.jobs.values() if entry.kind == "hog"}
        yield from (f"{name} was within its memory, and was killed" for name in killed - hogs)
        for name in hogs - killed:
            if not self.workload.jobs[name].cancel_mode:
                yield f"{name} was not killed for its memory"
        for execution in self.work:
            if execution.key.job in hogs and execution.ended_at:
                yield f"{execution.key} stayed over its memory limit for 30 s"

    def cores_were_limited(self):
        """Counts what ran at once on each node, on each CPU that a node pinned work to, and for each owner."""
        # A job that gets a lost node back keeps what it had there, whatever its owner has been given meanwhile.
        states = (self.state, *self.lost_states)
        adopting = {event.name for state in states for event in state.events if event.reason == EventReason.ADOPTED}
        groups = defaultdict(list)
        for execution in (execution for execution in self.work if execution.ended_at):
            owner = self._entry(execution).owner
            groups[execution.node, CORES].append(execution)
            if execution.cpus.isdigit() and len(os.sched_getaffinity(0)) > 1:
                groups[f"CPU {execution.cpus} of {execution.node}", 1].append(execution)
            may_be_extra = execution.node not in LOCAL and execution.key.job in adopting
            if self.workload.cluster.is_shared and not (may_be_extra or self._was_given_up(execution)):
                groups[owner, CORE_LIMITS[owner]].append(execution)
        for (name, limit), executions in groups.items():
            running = []
            for execution in sorted(executions, key=lambda one: one.started_at):
                running = [*(one for one in running if one.ended_at > execution.started_at), execution]
                if len(running) > limit:
                    yield f"{name} may run {limit} at once, and ran {', '.join(str(one.key) for one in running)}"

    def shares_were_fair(self):
        started_at = {execution.key.job: execution.started_at for execution in reversed(self.work)}
        if self.workload.cluster.is_shared and started_at["regular"] < started_at["newcomer"]:
            yield "a project that had used the cluster went before one that had not"

    def notices_came(self):
        """Each end of a job is told, and no notice tells of more successes than the tasks had reached by then."""
        distinct = {notice["id"]: notice for notice in reversed(self.notices)}.values()
        told = Counter((notice["job"]["id"], notice["event"]) for notice in distinct)
        owed = Counter((event.job_id, event.reason) for event in self.state.events if event.reason in ENDED)
        owed |= Counter((job.id, job.state) for job in self.state.jobs)
        yield from (f"nobody was told that job {job_id} was {state}" for job_id, state in owed - told)
        ends = defaultdict(dict)
        for execution in reversed(self.work):
            if execution.ended_at:
                ends[execution.key.job][execution.key.subtask] = execution.ended_at
        for notice in distinct:
            job = notice["job"]
            reached = sum(at < notice["arrivedAt"] for at in ends[job["name"]].values())
            if job["counts"]["finished"] > reached:
                yield f"a notice says that {job['name']} had {job['counts']}, when only {reached} had ended"

    def no_file_leaked(self):
        ids = {attempt.id for attempt in self.attempts.values()}
        return leaked_files(self.workload.workspace.path, ids, self._restored_at)

    def _entry(self, execution):
        return self.workload.jobs[execution.key.job]

    def _can_be_matched(self, key):
        """A restored database does not learn of node tasks that have ended, and numbers the others afresh."""
        return key.is_work or key.job not in self._older_jobs

    def _record_of(self, key):
        """A restored database may lack an attempt that a later one has overtaken. The lost database then has it."""
        last = self.attempts.get(key)
        is_overtaken = any(key._replace(number=key.number + ahead) in self.attempts for ahead in range(1, 20))
        earlier = (state.attempts[key] for state in reversed(self.lost_states) if key in state.attempts)
        return last or (next(earlier, None) if is_overtaken else None)

    def _was_canceled_on_a_lost_node(self, key):
        """A lost node's result is ignored if its sub-task has been canceled, as may happen during the hold."""
        attempt = self.attempts.get(key)
        is_canceled = attempt and attempt.reason in (Reason.CANCELED, Reason.FORCE_CANCELED)
        return is_canceled and (EventReason.NODE_LOST, key.job) in self._job_events

    def _may_be_repeated(self, attempt):
        return attempt.reason in PLANNED_FAILURES or self._was_interrupted(attempt)

    def _was_interrupted(self, attempt):
        """A work log does not say why an attempt was stopped, so a restored database gives another reason."""
        may_be_learned = attempt.ended_at < self._restored_at
        return attempt.reason in INTERRUPTIONS or (may_be_learned and attempt.reason in LEARNED_STOPS)

    def _was_given_up(self, execution):
        """Says whether it ran on a remote node that the controller counted as lost."""
        attempts = (state.attempts.get(execution.key) for state in (self.state, *self.lost_states))
        return execution.node not in LOCAL and any(one and one.reason is Reason.NODE_LOST for one in attempts)

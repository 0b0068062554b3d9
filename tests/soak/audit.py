"""Compares what the tasks wrote down with what the state says."""

import math
import re
from collections import Counter, defaultdict
from contextlib import closing
from itertools import pairwise

from orchestrator.model.states import Reason, State
from orchestrator.store.database import open_for_reading
from orchestrator.store.reader import Reader

REASONS_TO_RUN_AGAIN = {Reason.NODE_LOST, Reason.PREEMPTED, Reason.MANIFEST_REMOVED, Reason.EXIT_CODE}
_NODE = r"(?:\.orchestrator|machines/nodes/[^/]+)/"
_KNOWN_FILE = re.compile(
    _NODE + r"(?:\.gitignore|state\.db(?:-wal|-shm)?|controller\.(?:lock|sock)|tokens\.key|machine-id|relay\.lock"
    r"|watermark|manifests\.(?:cache|new)"
    r"|cluster/(?:id|authority\.pem|dask\.log|invitations\.json)"
    r"|runners/[^/]+/(?:spool|runner\.(?:lock|log|sock)|hosts-\w+|digests|work/(?:name|\d+-\d+))"
    r"|logs/\d+/\d+/(?:(?P<attempt>\d+)\.std(?:out|err)|pack\.(?:index|logs)))"
    r"|tmp/dask-scratch-space/[\w-]+\.(?:dir)?lock"
)


class Audit:
    def __init__(self, workspace, workload):
        self.workspace, self.workload = workspace, workload
        # Both by job id, task, index and attempt.
        self.starts, self.ends, self.attempts = defaultdict(list), {}, {}
        for line in workload.ledger.read_text().splitlines():
            word, job_id, task, index, attempt, node, at = line.split()
            key, at = (int(job_id), task, int(index), int(attempt)), float(at.replace(",", "."))
            if word == "start":
                self.starts[key].append((node, at))
            else:
                self.ends[key] = at
        with closing(Reader(open_for_reading(workspace.state))) as reader:
            self.jobs = [reader.job(record.id) for record in reader.jobs()]
            self.left_over = reader.allocations() + [lost for record in reader.nodes() for lost in record.lost]
            for job in self.jobs:
                self.left_over += reader.live_attempts(job.record.id)
                for task in job.tasks:
                    for attempt in reader.ended_attempts(job.record.id, task.record.id, 1, 10**15):
                        index = task.numbering.index(attempt.subtask)
                        self.attempts[job.record.id, task.record.name, index, attempt.number] = attempt

    def tally(self):
        counts = Counter(f"attempts: {attempt.reason}" for attempt in self.attempts.values())
        counts += Counter(f"starts on {node}" for starts in self.starts.values() for node, _ in starts)
        return counts + Counter(jobs=len(self.jobs), releases=sum(key[1] == "release" for key in self.starts))

    def problems(self):
        checks = (
            self.nothing_is_lost,
            self.nothing_ran_twice,
            self.order_was_kept,
            self.releases_ran,
            self.no_file_leaked,
        )
        return [problem for check in checks for problem in check()]

    def nothing_is_lost(self):
        yield from (f"still in the state: {record}" for record in self.left_over)
        if Counter(job.record.name for job in self.jobs) != Counter(list(self.workload.jobs)):
            yield "the jobs in the state are not those of the folder, once each"
        succeeded = {key[:3] for key, attempt in self.attempts.items() if attempt.state is State.FINISHED}
        for job in (job.record for job in self.jobs):
            entry = self.workload.jobs[job.name]
            tasks = [task for task in self.workload.tasks(job.name) if "type" not in task]
            sizes = {task["name"]: entry["size"] if "sweep" in task else 1 for task in tasks}
            wanted = {(job.id, name, index) for name, size in sizes.items() for index in range(1, size + 1)}
            for key in sorted(wanted - succeeded):
                attempt = self.attempts.get((*key, 1))
                if entry["kind"] != "once" or not attempt or attempt.reason not in REASONS_TO_RUN_AGAIN:
                    yield f"{key} never succeeded"
            if (job.counts.total, job.counts.finished) != (len(wanted), len(wanted & succeeded)):
                yield f"{job.name} counts {job.counts}, but {len(wanted & succeeded)} of {len(wanted)} succeeded"
        for key, attempt in self.attempts.items():
            if attempt.state is State.FINISHED and key not in self.ends:
                yield f"{key} is a success that the task did not reach"

    def nothing_ran_twice(self):
        once = {job.record.id for job in self.jobs if self.workload.jobs[job.record.name]["kind"] == "once"}
        for key, starts in self.starts.items():
            *subtask, number = key
            if len(starts) > 1:
                yield f"{key} started {len(starts)} times"
            if key not in self.attempts or self.attempts[key].node != starts[0][0]:
                yield f"{key} started on {starts[0][0]} with no record of it"
            if number > 1 and key[0] in once:
                yield f"{key} is not rerunnable, and was given a second attempt"
            earlier = self.attempts.get((*subtask, number - 1))
            if number > 1 and (earlier is None or earlier.reason not in REASONS_TO_RUN_AGAIN):
                yield f"{key} ran again after {earlier and earlier.reason}"

    def order_was_kept(self):
        ended_at = {key[:3]: at for key, at in self.ends.items() if self._has_succeeded(key)}
        for key, starts in self.starts.items():
            if key[1] == "second" and starts[0][1] < ended_at.get((key[0], "first", key[2]), math.inf):
                yield f"{key} started before its predecessor had succeeded"

    def releases_ran(self):
        """After each NodePrep on a node and before the next, and after the job's last work there."""
        times = defaultdict(lambda: defaultdict(list))
        for (job_id, task, *_), starts in self.starts.items():
            times[job_id, starts[0][0]][task if task in ("prep", "release") else "work"].append(starts[0][1])
        for key, attempt in self.attempts.items():
            if key[1] == "release" and key not in self.starts and attempt.reason is Reason.NODE_LOST:
                times[key[0], attempt.node]["release"].append(attempt.started_at)  # killed before its first line
        for place, found in times.items():
            spans = [*pairwise([*sorted(found["prep"]), math.inf]), (max(found["work"], default=0), math.inf)]
            for first, last in spans:
                if not any(first < at < last for at in found["release"]):
                    yield f"job and node {place}: no release between {first} and {last}"

    def no_file_leaked(self):
        ids, root = {None, *(str(attempt.id) for attempt in self.attempts.values())}, self.workspace.path
        for path in (path for top in (".orchestrator", "machines", "tmp") for path in (root / top).rglob("*")):
            match = _KNOWN_FILE.fullmatch(name := str(path.relative_to(root)))
            if not path.is_dir() and not (match and match["attempt"] in ids):
                yield f"the file {name} belongs to nothing"

        if len(scratch := list(root.glob("tmp/dask-scratch-space/scheduler-*"))) > 2:
            yield f"Dask's schedulers have not cleared up after each other: {scratch}"

    def _has_succeeded(self, key):
        return key in self.attempts and self.attempts[key].state is State.FINISHED

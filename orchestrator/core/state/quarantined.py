"""What has been set aside because working on it raised an exception."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from orchestrator.core.state.job_parts.admission import JobAdmission
from orchestrator.core.state.job_parts.run_time import RunTimeAccount
from orchestrator.core.state.job_parts.status import JobStatus
from orchestrator.core.state.license_counts import LicenseCounts
from orchestrator.core.state.outbox import Outbox
from orchestrator.model.errors import describe_exception
from orchestrator.model.faults import Culprit, culprits_of
from orchestrator.model.folder import FolderView, ManifestFile
from orchestrator.model.protocol.messages import Ended, Report, Returned
from orchestrator.model.records.jobs import AllocationRecord, Attempt, JobRecord, QuarantineRecord, StopRequest
from orchestrator.model.records.transfers import Archive
from orchestrator.model.spec.resources import Resources


class QuarantinedFile(NamedTuple):
    version: ManifestFile  # the one that is at fault
    cause: str


class QuarantinedFolder(NamedTuple):
    view: FolderView
    cause: str


@dataclass
class Quarantines:
    """The quarantined jobs, nodes and files, with the causes. They outlast a core, but not the controller."""

    jobs: dict[int, str] = field(default_factory=dict)
    nodes: dict[str, str] = field(default_factory=dict)  # by name in lower case
    files: dict[str, QuarantinedFile] = field(default_factory=dict)  # by path
    folder: QuarantinedFolder | None = None  # when no one file is to blame
    # By job: the manifest that last released it. One that is then refused must not release it on every pass.
    edits_tried: dict[int, str] = field(default_factory=dict)

    def copy(self) -> "Quarantines":
        return Quarantines(dict(self.jobs), dict(self.nodes), dict(self.files), self.folder, dict(self.edits_tried))

    def add_first(self, error: Exception, view: FolderView | None, archive: Archive) -> Culprit | None:
        """Adds the exception's innermost culprit that can be quarantined and is not yet, and returns it."""
        return next((one for one in culprits_of(error) if self.add(one, error, view, archive)), None)

    def add(self, culprit: Culprit, error: Exception, view: FolderView | None, archive: Archive) -> bool:
        """Quarantines a culprit, and returns whether that is new. A file can be added only with a view that has it."""
        key = culprit.key
        cause = describe_exception(error)
        if isinstance(key, int):
            if key in self.jobs or archive.record(key) is None:  # a new job goes with the input that made it
                return False
            self.jobs[key] = cause
        elif culprit.kind == "Node":
            if key.lower() in self.nodes:
                return False
            self.nodes[key.lower()] = cause
        else:
            file = view.files.get(key) if view else None
            if file is None or (key in self.files and self.files[key].version == file):
                return False
            self.files[key] = QuarantinedFile(file, cause)
        return True

    def add_folder(self, view: FolderView, error: Exception) -> bool:
        """Sets a whole view of the folder aside. Returns whether that is new."""
        if self.folder and self.folder.view == view:
            return False
        self.folder = QuarantinedFolder(view, describe_exception(error))
        return True

    def add_unreadable_jobs(self, causes: Mapping[int, str]) -> None:
        self.jobs |= causes

    def remove(self, culprit: Culprit) -> bool:
        """Takes a job or a node out again, and returns whether it was there. A file stays."""
        if isinstance(culprit.key, int):
            return self.jobs.pop(culprit.key, None) is not None
        return culprit.kind == "Node" and self.nodes.pop(culprit.key.lower(), None) is not None

    def remove_file(self, path: str) -> bool:
        """Takes a file out again, and returns whether it was there."""
        return self.files.pop(path, None) is not None

    def remove_folder(self) -> None:
        self.folder = None

    def note_edit_tried(self, job_id: int, digest: str) -> None:
        self.edits_tried[job_id] = digest


class QuarantinedJob:
    """A job that is known only by its plain records. Its spec and its sub-tasks are not loaded."""

    def __init__(self, record: JobRecord, saved: QuarantineRecord, outbox: Outbox) -> None:
        self._outbox = outbox
        self.record = record
        self.saved = saved
        self.status = JobStatus(self)
        self.admission = JobAdmission(self)
        self.run_time = RunTimeAccount(self)
        self.allocations: dict[int, AllocationRecord] = {}
        self.attempts: dict[int, Attempt] = {}  # those in these allocations
        self.held: dict[int, Resources] = {}  # by allocation: what it keeps from other jobs
        self.told_to_leave: set[int] = set()  # these two last as long as the node's connection
        self.told_to_stop: dict[int, float] = {}  # by attempt: the grace period

    @property
    def unfinished(self) -> list[Attempt]:
        """The attempts that have no result yet."""
        ended = {report.id for report in self.saved.reports if isinstance(report, Ended | Returned)}
        return [attempt for attempt in self.attempts.values() if attempt.id not in ended]

    def mark_unsaved(self) -> None:
        self._outbox.save_job(self.record)
        self._outbox.save_quarantine(self.record.id, self.saved)

    def request_review(self) -> None:
        """Has the job saved. Every quarantined job is looked at in every turn, so it need not ask."""
        self.mark_unsaved()

    def set_cause(self, cause: str) -> None:
        self.saved.cause = cause
        self.mark_unsaved()

    def keep_report(self, report: Report) -> None:
        if report not in self.saved.reports:
            self.saved.reports.append(report)
            self.mark_unsaved()

    def request_cancel(self, stop_request: StopRequest) -> None:
        """Records a cancel, unless one by force is already under way."""
        if not (self.saved.cancel and self.saved.cancel.force):
            self.saved.cancel = stop_request
            self.mark_unsaved()

    def note_parent_ran(self, parent: JobRecord) -> None:
        """Remembers a parent's new results, which may outdate this job's work."""
        if parent.id not in self.saved.parents_run:
            self.saved.parents_run.append(parent.id)
            self.mark_unsaved()

    def begin_leaving(self, allocation: AllocationRecord) -> None:
        self.told_to_leave.add(allocation.id)
        allocation.leaving = True
        self._outbox.save_allocation(allocation)

    def note_left(self, allocation: AllocationRecord) -> None:
        """Moves an allocation and its attempts into the quarantine's record, so that nothing counts them as running."""
        self.saved.left_allocations.append(allocation)
        self._outbox.delete_allocation(allocation)
        for attempt in [attempt for attempt in self.attempts.values() if attempt.allocation_id == allocation.id]:
            self.saved.left_attempts.append(self.attempts.pop(attempt.id))
            self._outbox.delete_attempt(attempt)
        self.mark_unsaved()

    def count_running_as_queued(self) -> None:
        counts = self.record.counts
        self.record.counts = replace(counts, queued=counts.queued + counts.running, running=0)
        self.mark_unsaved()

    def count_unfinished_as_canceled(self) -> None:
        counts = self.record.counts
        canceled = counts.canceled + counts.queued + counts.running
        self.record.counts = replace(counts, queued=0, running=0, canceled=canceled)
        self.mark_unsaved()


class QuarantineTable:
    """The quarantined jobs in memory. They are not in the table of jobs."""

    def __init__(self, quarantines: Quarantines, licenses: LicenseCounts, outbox: Outbox) -> None:
        self._quarantines = quarantines
        self._licenses = licenses
        self._outbox = outbox
        self._jobs: dict[int, QuarantinedJob] = {}
        self.by_id: Mapping[int, QuarantinedJob] = self._jobs

    def add(self, record: JobRecord, saved: QuarantineRecord | None) -> None:
        job = QuarantinedJob(record, saved or QuarantineRecord(record.name), self._outbox)
        self._jobs[record.id] = job
        self._licenses.load(job)

    def remove(self, job: QuarantinedJob) -> None:
        self._licenses.unload(job)
        del self._jobs[job.record.id]
        self._quarantines.remove(Culprit("Job", job.record.id))
        self._outbox.save_quarantine(job.record.id, None)

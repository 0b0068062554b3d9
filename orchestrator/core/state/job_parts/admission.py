"""Changes a job's source and revision, and how far it has come through its filters and its template."""

from msgspec.structs import replace

from orchestrator.core.state.job_parts.base import JobPart
from orchestrator.model.checkouts import Provenance
from orchestrator.model.records.jobs import FilterHold, Source
from orchestrator.model.spec.policy import template_name
from orchestrator.model.spec.specs import Document, JobSpec


class JobAdmission(JobPart):
    __slots__ = ()

    def set_source(self, source: Source) -> None:
        if source != self._record.source:
            self._record.source = source
            self._job.request_review()

    def set_provenance(self, provenance: Provenance) -> None:
        """Records the commit of the job's checkout. If that is not known, the job keeps the one that it came with."""
        source = self._record.source
        if provenance.commit is not None and provenance != (source.commit, source.dirty):
            self._record.source = replace(source, commit=provenance.commit, dirty=provenance.dirty)
            self._job.mark_unsaved()

    def set_revision(self, revision: int) -> None:
        """Records the number of the revision in force, which must be saved along with it."""
        self._record.revision = revision
        self._record.keeps_revisions = True
        self._job.mark_unsaved()

    def set_ran_revision(self, revision: int | None) -> None:
        self._record.ran_revision = revision
        self._job.mark_unsaved()

    def stand_for(self, lost_job_id: int) -> None:
        """Records that this job takes the place of one that a restore has lost."""
        self._record.stands_for = lost_job_id
        self._job.request_review()

    def set_manifest_removed(self, is_removed: bool, is_in_doubt: bool = False) -> None:
        self._record.manifest_removed = is_removed
        self._record.is_removal_in_doubt = is_removed and is_in_doubt
        self._job.request_review()

    def admit(self) -> None:
        """Records that the job has passed its submission filters and its template."""
        self._record.is_admitted = True
        self._job.mark_unsaved()

    def require_admission(self) -> None:
        """Has the job pass its submission filters and its template again."""
        self._record.is_admitted = False
        self._job.request_review()

    def set_named_parents(self, named_parents: dict[str, list[str]]) -> None:
        self._record.named_parents = named_parents
        self._job.mark_unsaved()

    def submit(self, now: float, turn: int) -> None:
        """Gives a draft, or a run whose first scheduled time has come, its place in the order of submission."""
        record = self._record
        record.is_configuring = False
        record.named_parents = {}
        record.submitted_at = now
        record.turn = turn
        self._job.request_review()

    def follow_manifest(self, effective: Document, spec: JobSpec) -> None:
        """Copies into the record the fields of the manifest in force by which jobs are listed and ordered."""
        record = self._record
        record.template = template_name(effective)
        record.project = effective["spec"].get("project", "")
        record.run = spec.run
        record.priority = spec.priority
        self._job.request_review()

    def set_filter_message(self, message: str) -> None:
        self._record.filter_message = message
        self._job.mark_unsaved()

    def set_filter_hold(self, hold: FilterHold | None) -> None:
        self._record.held_by_filter = hold
        self._job.request_review()

    def set_needs_activating(self, needs_activating: bool) -> None:
        self._record.needs_activating = needs_activating
        self._job.request_review()

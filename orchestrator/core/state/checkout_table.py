"""What is checked out in each job's folder, and the jobs and revisions that wait to be told."""

from collections import defaultdict
from typing import NamedTuple

from orchestrator.model.checkouts import Blobs, Checkout, Checkouts, JobFolder, Provenance
from orchestrator.model.records.jobs import Origin, Source
from orchestrator.model.records.revisions import Revision


class OpenRevision(NamedTuple):
    """A revision that has been saved without its commit."""

    revision: Revision
    source: Source


class Waiters(NamedTuple):
    job_ids: list[int]
    revisions: list[OpenRevision]


class CheckoutTable:
    """Caches each folder's commit for one decision, so that all of its grants agree and none is stale."""

    def __init__(self, checkouts: Checkouts | None) -> None:
        self._checkouts = checkouts
        self._seen: dict[JobFolder, Checkout] = {}
        self._answers: dict[int, tuple[str, Blobs, Provenance | None]] = {}  # by job, for a folder and its files
        self._waiting_jobs: defaultdict[JobFolder, dict[int, None]] = defaultdict(dict)
        self._open_revisions: defaultdict[JobFolder, list[OpenRevision]] = defaultdict(list)

    def provenance(self, job_id: int, source: Source) -> Provenance | None:
        """Returns the commit of a job's checkout. If that is not known yet, the job is noted as waiting for it."""
        if job_id in self._answers:
            folder, blobs, answer = self._answers[job_id]
            if blobs is source.blobs and folder == source.folder:
                return answer
        answer = self.look_up(source)
        if answer is None:
            self._waiting_jobs[_folder_of(source)][job_id] = None
        self._answers[job_id] = source.folder, source.blobs, answer
        return answer

    def look_up(self, source: Source) -> Provenance | None:
        """Returns the commit of a source's checkout, or None if `take_seen` will bring it."""
        if self._checkouts is None:
            return Provenance(source.commit)
        folder = _folder_of(source)
        checkout = self._seen.get(folder)
        if checkout is None or not checkout.covers(source.blobs):
            checkout = self._checkouts.current(folder, source.blobs)
        if checkout is None:
            return None
        self._seen[folder] = checkout
        return checkout.provenance_of(source.blobs)

    def add_open_revision(self, revision: Revision, source: Source) -> None:
        self._open_revisions[_folder_of(source)].append(OpenRevision(revision, source))

    def take_seen(self, folder: JobFolder, checkout: Checkout) -> Waiters:
        """Takes an answer that has come late, and returns those who waited for it."""
        self._seen[folder] = checkout
        self._answers.clear()
        return Waiters(list(self._waiting_jobs.pop(folder, ())), self._open_revisions.pop(folder, []))

    def forget_answers(self) -> None:
        self._seen.clear()
        self._answers.clear()


def _folder_of(source: Source) -> JobFolder:
    """Returns a job's folder, and the user as whom git reads it.

    A command can name any folder, so git then has only the rights of whoever gave the command.
    """
    return JobFolder(source.folder, "" if source.origin is Origin.FOLDER else source.submitter or source.owner)

"""The jobs in memory, indexed in each way that the core looks them up.

A job is in memory while it is active. An ended job is there only from when it is fetched until the next commit.
"""

from collections.abc import Iterable, Mapping, Set

from orchestrator.core.state.job import Job
from orchestrator.model.spec.specs import JobSpec

_NO_IDS: frozenset[int] = frozenset()


class JobTable:
    """The public mappings are read-only views. Only the methods change them, so they always agree."""

    def __init__(self) -> None:
        self._jobs: dict[int, Job] = {}
        self._licensed: dict[int, Job] = {}
        self._runs: dict[str, set[int]] = {}
        self._children: dict[str, set[int]] = {}
        self._added: list[Job] = []  # since the last commit
        self.by_id: Mapping[int, Job] = self._jobs
        self.licensed: Mapping[int, Job] = self._licensed  # the jobs that ask for licences, or did before an edit

    def runs_of(self, name: str) -> Set[int]:
        """Returns the ids of a name's runs that are in memory."""
        return self._runs.get(name, _NO_IDS)

    def children_of(self, name: str) -> Set[int]:
        """Returns the ids of the jobs in memory that depend on a name, or did before an edit."""
        return self._children.get(name, _NO_IDS)

    def add(self, job: Job) -> None:
        runs = self._runs.setdefault(job.record.name, set())
        for other_id in runs:
            if other_id < job.id:
                self._jobs[other_id].is_known_newest = False
        runs.add(job.id)
        self._jobs[job.id] = job
        self._added.append(job)
        self._index_spec(job)

    def set_spec(self, job: Job, spec: JobSpec) -> None:
        """Puts a spec in force. The tasks that it names must have been added to the job."""
        job.take_spec(spec)
        self._index_spec(job)

    def _index_spec(self, job: Job) -> None:
        if job.spec.licenses:
            self._licensed[job.id] = job
        for parent in job.spec.depends_on:
            self._children.setdefault(parent, set()).add(job.id)

    def forget_ended(self, reviewed: Iterable[Job]) -> None:
        """Drops the jobs that have ended, among those given and those added since the last call."""
        for job in (*reviewed, *self._added):
            if job.has_ended and job.id in self._jobs:
                del self._jobs[job.id]
                self._licensed.pop(job.id, None)
                _discard(self._runs, job.record.name, job.id)
                for parent in job.spec.depends_on:
                    _discard(self._children, parent, job.id)
        self._added.clear()


def _discard(index: dict[str, set[int]], name: str, job_id: int) -> None:
    ids = index.get(name, set())
    ids.discard(job_id)
    if not ids:
        index.pop(name, None)

"""What a node writes down about the attempts that it runs, for a controller whose database has lost them.

A restored database gives out its own ids and numbers, so a record names its work in the manifest's terms too.
"""

from typing import Any, NamedTuple

from msgspec import Struct

from orchestrator.model.spec.resources import Resources


class TaskVersion(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """One version of one task in one run of a job."""

    job: str
    job_id: int
    owner: str
    submitted_at: float
    task: str
    command_hash: str
    run: str | None = None
    task_run: str | None = None
    scheduled_time: float | None = None
    is_submitted: bool = False  # by `submit`, so no manifest can bring the job back
    is_rerunnable: bool = True
    stands_for: int | None = None  # the job's id before an earlier restore
    is_work: bool = True  # an edit may give a work task's name to a node task

    @property
    def first_job_id(self) -> int:
        """The id by which the run is known across all restores."""
        return self.stands_for or self.job_id

    @property
    def is_from_manifest(self) -> bool:
        """Whether its manifest would make the run again, with no command or scheduled time."""
        return not self.is_submitted and self.scheduled_time is None


class GrantedSubtask(Struct, frozen=True, array_like=True, gc=False):
    attempt_id: int
    number: int  # of the attempt
    index: int
    item: Any


class Launched(Struct, frozen=True, tag=True):
    """Some attempts of one task were given to a slot, so each may have run."""

    task: TaskVersion
    allocation_id: int
    size: Resources  # of each attempt
    at: float
    subtasks: list[GrantedSubtask]


class Succeeded(Struct, frozen=True, array_like=True, gc=False):
    """The short form of a success that has nothing else to tell."""

    id: int
    started_at: float
    ended_at: float
    exit_code: int | None
    cpu_time: float | None
    peak_memory: int | None


class Position(NamedTuple):
    """A place in a node's work log."""

    segment: int
    offset: int

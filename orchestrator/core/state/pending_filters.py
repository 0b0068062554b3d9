"""The jobs that are on their way through filters. None of this is stored: after a restart the filters run again."""

from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.model.spec.policy import Filter
from orchestrator.model.spec.specs import Document

FOLDER = "folder"
FIRST_SUBMISSION = "submission"


class FilterStep(NamedTuple):
    """One filter of a chain. One program may be named twice, so a step says where it is named."""

    template: str  # empty for the Cluster's filters
    position: int
    program: Filter


@dataclass(eq=False, slots=True)
class PendingAdmission:
    """One version of a job's manifest on its way through the submission filters."""

    requester: str  # FOLDER, FIRST_SUBMISSION and the job's id, or a command's ticket
    job_id: int
    offered: Document
    document: Document  # as rewritten so far
    passed: set[FilterStep] = field(default_factory=set)
    current: FilterStep | None = None
    call: int | None = None
    outputs: list[str] = field(default_factory=list)
    refusal: str = ""
    pauses_job: bool = False  # an edit does so from when a filter is asked until it is applied or refused


@dataclass(eq=False, slots=True)
class Activation:
    """One job on its way through the activation filters."""

    document: Document
    awaited_until: float  # monotonic; the queue waits for its first answer until then
    units: int = 0  # what the job would hold in all
    arguments: list[str] = field(default_factory=list)
    to_ask: list[Filter] = field(default_factory=list)
    call: int | None = None
    verdict: int | None = None  # the last exit code, which stands while the filters are asked again
    message: str = ""
    ask_at: float = 0.0
    wanted_in: int = 0  # the last pass that had resources ready for the job

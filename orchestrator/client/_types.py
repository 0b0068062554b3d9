"""What the client returns and raises. Later releases may add fields, and values of states and reasons."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

ENDED_STATES = ("Finished", "Failed", "Canceled")


@dataclass(frozen=True, kw_only=True)
class Counts:
    """How many of a job's sub-tasks are in each state."""

    queued: int
    running: int
    finished: int
    failed: int
    canceled: int


@dataclass(frozen=True, kw_only=True)
class JobStatus:
    """A job at one moment."""

    id: int
    name: str
    labels: dict[str, str]
    owner: str
    state: str
    reason: str
    message: str
    priority: int
    progress: int  # 0 to 100
    counts: Counts
    folder: str
    submitted_at: datetime | None
    started_at: datetime | None
    ended_at: datetime | None

    @property
    def has_ended(self) -> bool:
        """Whether it is Finished, Failed or Canceled."""
        return self.state in ENDED_STATES


@dataclass(frozen=True, kw_only=True)
class Subtask:
    """One index of a task. The fields from `node` on are those of its latest attempt."""

    task: str
    index: int
    item: Any  # in a sweep over items, a text or a dict of texts
    state: str
    reason: str
    message: str
    attempts: int
    node: str | None
    exit_code: int | None
    started_at: datetime | None
    ended_at: datetime | None


@dataclass(frozen=True, kw_only=True)
class Node:
    """A machine that runs tasks. Memory is in bytes."""

    name: str
    state: str
    reason: str
    message: str
    groups: list[str]
    cores: int
    free_cores: int
    gpus: int
    free_gpus: int
    memory: int
    free_memory: int


@dataclass(frozen=True, kw_only=True)
class Event:
    """A change of a job or of another object, and its cause."""

    id: int
    time: datetime
    kind: str
    name: str
    job_id: int | None
    reason: str
    message: str
    cause: str


@dataclass(frozen=True, kw_only=True)
class Diagnostic:
    """A problem in a manifest. It has a place only if the manifest was read from a file."""

    severity: str  # "error" or "warning"
    code: str
    message: str
    help: str
    file: str | None = None
    line: int | None = None
    column: int | None = None


class OrchestratorError(Exception):
    """A request was not carried out. `code` is the API's, such as "NotFound", and never changes its spelling."""

    def __init__(self, code: str, message: str, remedy: str = "", diagnostics: Sequence[Diagnostic] = ()) -> None:
        super().__init__(code, message, remedy, diagnostics)  # so that it can be pickled
        self.code = code
        self.message = message
        self.remedy = remedy
        self.diagnostics = list(diagnostics)

    def __str__(self) -> str:
        return f"{self.message}; {self.remedy}" if self.remedy else self.message

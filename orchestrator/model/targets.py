"""How a command names a job, a task or a sub-task."""

from msgspec import Struct

from orchestrator.model.errors import UserError


class Target(Struct, frozen=True, forbid_unknown_fields=True):
    job: str
    task: str | None = None
    index: int | None = None

    def __post_init__(self) -> None:
        if self.index is not None and self.task is None:
            raise ValueError("an index needs a task")

    def __str__(self) -> str:
        return "/".join(str(part) for part in (self.job, self.task, self.index) if part is not None)


def as_job_id(reference: str) -> int | None:
    """Returns the id that a reference to a job gives, or None if it is a name. Only digits make an id."""
    return int(reference) if reference.isascii() and reference.isdigit() and len(reference) < 19 else None


def parse_target(text: str) -> Target:
    parts = text.split("/")
    if not all(parts) or len(parts) > 3 or (len(parts) == 3 and as_job_id(parts[2]) is None):
        raise UserError(f'"{text}" is not a target', "write JOB, JOB/TASK or JOB/TASK/INDEX")
    return Target(parts[0], parts[1] if len(parts) > 1 else None, int(parts[2]) if len(parts) > 2 else None)

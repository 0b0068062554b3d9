"""How a command names a job, a task or some sub-tasks."""

import re
import shlex

from msgspec import Struct

from orchestrator.model.errors import UserError
from orchestrator.model.spec.frame_lists import parse_frames

_FORMS = "write JOB, JOB/TASK or JOB/TASK/INDEX, where INDEX may be a list such as 1-10,20"


# An earlier controller refuses a key that it does not know, so defaults are left out.
class Target(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    job: str
    task: str | None = None
    index: int | None = None
    indexes: str | None = None  # a frame list
    item: str | None = None  # a key. With no task, it stands for that item in every task

    def __post_init__(self) -> None:
        if (self.index is not None or self.indexes is not None) and self.task is None:
            raise ValueError("an index needs a task")
        if sum(part is not None for part in (self.index, self.indexes, self.item)) > 1:
            raise ValueError("give only one of index, indexes and item")
        if self.indexes is not None:
            try:
                parse_frames(self.indexes)
            except UserError as error:
                raise ValueError(error.message) from None

    def __str__(self) -> str:
        """Returns the target as it is typed in a command."""
        path = "/".join(str(part) for part in (self.job, self.task, self.index, self.indexes) if part is not None)
        return path if self.item is None else f"{path} --item {shlex.quote(self.item)}"

    @property
    def is_whole_job(self) -> bool:
        return self.task is None and self.item is None

    @property
    def names_subtasks(self) -> bool:
        return self.index is not None or self.indexes is not None or self.item is not None


def as_job_id(reference: str) -> int | None:
    """Returns the id that a reference to a job gives, or None if it is a name. Only digits make an id."""
    return int(reference) if reference.isascii() and reference.isdigit() and len(reference) < 19 else None


def as_index(text: str) -> int | None:
    """Returns the whole number that a text is, which may be negative, or None if it is anything else."""
    number = as_job_id(text.removeprefix("-"))
    return -number if number and text.startswith("-") else number


def parse_target(text: str) -> Target:
    parts = text.split("/")
    job, *rest = parts
    if not all(parts) or len(rest) > 2:
        raise UserError(f'"{text}" is not a target', _FORMS)
    if len(rest) < 2:
        return Target(job, rest[0] if rest else None)
    task, indexes = rest
    if (index := as_index(indexes)) is not None:
        return Target(job, task, index)
    if not re.fullmatch("[-0-9][-0-9,:xX ]*", indexes):
        raise UserError(f'"{text}" is not a target', f"{_FORMS}; to name an item by its key, use --item")
    try:
        parse_frames(indexes)
    except UserError as error:
        raise UserError(f'"{text[:200]}" is not a target: {error.message}', error.remedy) from None
    return Target(job, task, indexes=indexes)

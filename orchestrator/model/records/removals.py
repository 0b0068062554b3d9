"""What confirming the held removals would do. The list that people read and the core's check both come from here."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from orchestrator.model.records.cluster import Declaration
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.states import ENDED

_EFFECTS_BY_KIND = {
    "Cluster": "the Cluster's settings go back to their defaults, with no filters and no admins",
    "JobTemplate": "the job template is removed",
    "NodeTemplate": "the node template is removed",
    "Node": "the node is removed once its tasks end or, if it has joined, loses its settings",
}


class Removal(Struct, frozen=True, rename="camel"):
    """An object whose manifest is gone, and what taking it out of force would stop."""

    kind: str
    name: str
    cancels: int | None = None  # the id of the job's active run
    ends_schedule: bool = False

    def is_within(self, agreed: "Removal") -> bool:
        """Says whether this stops no more than was agreed for the same object."""
        return self.cancels in (None, agreed.cancels) and (agreed.ends_schedule or not self.ends_schedule)


def awaiting_confirmation(declarations: Iterable[Declaration]) -> list[Declaration]:
    """Returns those whose removal is held and, if there are any, the removed templates that may go after them."""
    missing = [one for one in declarations if one.removal_held or one.is_kept_in_use]
    return missing if any(one.removal_held for one in missing) else []


def removal_of(declaration: Declaration, newest_run: Callable[[str], JobRecord | None]) -> Removal:
    record = newest_run(declaration.name) if declaration.kind == "Job" else None
    if record is None or _is_from_another_file(record, declaration):
        return Removal(declaration.kind, declaration.name)
    cancels = None if record.state in ENDED else record.id
    return Removal(declaration.kind, declaration.name, cancels, record.timetable is not None)


def effect_of(declaration: Declaration, removal: Removal) -> str:
    """Says in words what a removal would do."""
    if declaration.is_kept_in_use:
        return "its removal follows once nothing uses it"
    if removal.kind != "Job":
        return _EFFECTS_BY_KIND[removal.kind]
    effects = []
    if removal.cancels is not None:
        effects.append(f"job {removal.cancels} is canceled")
    if removal.ends_schedule:
        effects.append("its schedule ends")
    return " and ".join(effects) or "nothing is stopped, and its history is kept"


def _is_from_another_file(record: JobRecord, declaration: Declaration) -> bool:
    # Other users are not told of either file.
    return bool(declaration.file) and not record.is_withheld and record.source.file != declaration.file

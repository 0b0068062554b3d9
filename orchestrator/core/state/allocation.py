"""What a job holds on one node, with all that the core knows of it beyond its stored record."""

from dataclasses import dataclass, field

from orchestrator.model.records.jobs import AllocationRecord, Attempt
from orchestrator.model.spec.resources import NOTHING, Resources


@dataclass(eq=False, slots=True)
class NodeAllocation:
    record: AllocationRecord
    granted: Resources = NOTHING  # more than its size while short sub-tasks are granted ahead
    defined: dict[int, int] = field(default_factory=dict)  # task id to the revision that the runner was sent
    node_task_attempts: dict[int, Attempt] = field(default_factory=dict)  # of its NodePrep, NodeRelease and Service
    told_to_leave: float | None = None  # the grace period of the `Leave` that was sent, if one was
    stop_preparing_at: float | None = None  # monotonic; when to stop a NodePrep whose job has no work left
    kept_until: float = 0.0  # monotonic; until then fair share leaves it alone, since its NodePrep was costly
    # Its Service, in monotonic time:
    up: set[int] = field(default_factory=set)  # the ids of the attempts that have come up
    down_since: float | None = None
    back_off: float = 0.0
    replace_at: float = 0.0

    @property
    def is_empty(self) -> bool:
        """Whether it holds nothing, as when its job is granted ahead and has yet to be given cores."""
        return self.record.size == NOTHING

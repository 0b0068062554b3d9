"""A node in memory: its stored record, what jobs hold on it, and what its runner has said."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.core.state.allocation import NodeAllocation
from orchestrator.model.records.nodes import NodeRecord
from orchestrator.model.records.provisioning import Provisioned
from orchestrator.model.spec.resources import NOTHING, Resources
from orchestrator.model.spec.windows import longest_window
from orchestrator.model.states import NodeState


class NodeStatus(NamedTuple):
    state: NodeState
    reason: str
    message: str


@dataclass(eq=False, slots=True)
class Node:
    record: NodeRecord
    connected: bool = False
    held: Resources = NOTHING
    free: Resources = NOTHING
    allocations: dict[int, NodeAllocation] = field(default_factory=dict)
    quarantined_allocations: set[int] = field(default_factory=set)  # these count in `held` too
    strays: set[int] = field(default_factory=set)  # attempts that no job counts, until its runner has stopped them
    kept_out: NodeStatus | None = None  # why, if its manifests keep it offline
    refusal: str = ""  # why the machine that last asked to be this node was turned away
    runner_knows_files: bool = True  # it can check inputs and outputs
    runner_runtimes: list[str] | None = None  # None until its runner has said; the record's may be out of date
    runner_warning: str = ""  # what its runner cannot do, if that is from an earlier release
    is_moving: bool = False  # it is to be local, once its jobs have left the other machine
    busy: str | None = None  # what its runner last said of its user
    awaited_until: float | None = None  # monotonic, while its runner first starts
    closes_at: float | None = None  # when its window next closes, or its wall time ends
    changes_at: float | None = None  # when its window next opens, drains or closes, or its time offline ends
    typical_job_duration: float | None = None  # of the latest jobs of one sub-task that succeeded here
    known_longest_window: float | None = None
    key: str = field(init=False)  # names match in any letter case

    def __post_init__(self) -> None:
        self.key = self.record.name.lower()
        self.hold(NOTHING)

    def hold(self, change: Resources) -> None:
        """Adds to what jobs hold, and works out what is free. Call it with NOTHING after a change of size."""
        self.held += change
        self.free = NOTHING if self.is_exclusive else self.record.size.saturating_sub(self.held)

    @property
    def longest_window(self) -> float:
        """The longest that the node stays open, in seconds. It is slow to work out, so it is kept."""
        if self.known_longest_window is None:
            policy = self.record.availability
            self.known_longest_window = longest_window(policy, self.changes_at or 0) if policy else math.inf
        return self.known_longest_window

    @property
    def provisioned(self) -> Provisioned:
        """The record of its provisioning, for a node that is known to have one."""
        assert self.record.provisioned
        return self.record.provisioned

    @property
    def status(self) -> NodeStatus:
        return NodeStatus(self.record.state, self.record.reason, self.record.message)

    @property
    def is_in_use(self) -> bool:
        return bool(self.allocations or self.quarantined_allocations)

    @property
    def is_member(self) -> bool:
        return (self.record.hosted or self.record.joined is not None) and not self.record.retiring

    @property
    def is_exclusive(self) -> bool:
        return len(self.allocations) == 1 and next(iter(self.allocations.values())).record.exclusive

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def size(self) -> Resources:
        return self.record.size

    @property
    def is_open(self) -> bool:
        return self.record.state is NodeState.ONLINE and not self.record.health_error

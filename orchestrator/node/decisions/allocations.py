"""What the runner holds: allocations, and the grants within them."""

import math
from collections import deque
from dataclasses import dataclass, field
from itertools import islice, takewhile
from typing import NamedTuple

from orchestrator.host.identity import Identity
from orchestrator.model.protocol.messages import Grant, Started
from orchestrator.model.spec.resources import NOTHING, Resources
from orchestrator.model.spec.specs import NODE_TASKS, TaskKind
from orchestrator.model.states import Reason
from orchestrator.node.executor import Launcher, Slot

_LONGEST_SERIES = 64


@dataclass(eq=False, slots=True)
class Held:
    """A grant that has no result yet."""

    grant: Grant
    launcher: Launcher
    allocation: "NodeAllocation"
    received_at: float
    slot: Slot | None = None
    gpus: list[str] = field(default_factory=list)
    cpus: list[int] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    started: Started | None = None
    is_up: bool = False
    stopped: bool = False
    is_recalled: bool = False
    eviction: Reason | None = None
    process: Identity | None = None
    fault: str = ""  # the unexpected exception that is to fail it

    @property
    def kind(self) -> TaskKind:
        return self.launcher.definition.program.kind

    @property
    def takes(self) -> Resources:
        return NOTHING if self.kind in NODE_TASKS else self.grant.size

    def leave_slot(self) -> None:
        self.slot = None
        self.gpus = []
        self.cpus = []


class Leftovers(NamedTuple):
    """A NodePrep that has left processes running, and the slot that has them."""

    attempt_id: int
    slot: Slot


@dataclass(eq=False, slots=True)
class NodeAllocation:
    """What one job holds on this node."""

    id: int
    size: Resources = NOTHING
    used: Resources = NOTHING
    gpus: list[str] = field(default_factory=list)
    time_left: float | None = None  # of the job's run time, as the controller last said
    deadline: float | None = None
    launchers: dict[int, Launcher] = field(default_factory=dict)
    held: dict[int, Held] = field(default_factory=dict)
    backlog: deque[Held] = field(default_factory=deque)
    releases: list[Held] = field(default_factory=list)  # waiting for the allocation to end
    was_prepared: bool = False
    is_unused: bool = False  # nothing of the job's can have run here, so no NodeRelease is owed
    fault: str = ""  # the exception that its last `SetAllocation` raised
    task_faults: dict[int, str] = field(default_factory=dict)  # the exception that each task's last `Define` raised
    leftovers: Leftovers | None = None
    grace_period: float = 0.0
    eviction: Reason | None = None
    has_handed_on: bool = False
    is_told_to_leave: bool = False
    owes_answer: bool = True
    has_guest: bool = False
    guest_gone_at: float = math.inf  # with no controller to say so: when its own node has surely killed it

    @property
    def is_over(self) -> bool:
        return self.is_told_to_leave or self.eviction is not None

    @property
    def awaits_cores(self) -> bool:
        """Whether it is that of a job which was granted ahead, and has yet to be given cores."""
        return bool(self.backlog) and not self.size.cores and self.backlog[0].grant.is_ahead

    def resize(self, size: Resources, now: float) -> None:
        """Sets its size, and counts the job's time left from now. An empty allocation uses none of that time."""
        self.size = size
        self.deadline = None if self.time_left is None or size == NOTHING else now + self.time_left

    def dequeue(self, held: Held) -> None:
        for queue in (self.releases, self.backlog):
            if held in queue:
                queue.remove(held)

    def recount(self) -> None:
        """Works out afresh what is in use, after an exception has left the running total in doubt."""
        by_slot = {held.slot: held.takes for held in self.held.values() if held.slot}  # a series takes room once
        self.used = sum(by_slot.values(), NOTHING)

    def next_to_start(self) -> Held | None:
        """Returns the first of the backlog if there is room for it. A NodeRelease joins the backlog when it is due."""
        if not self.held or self.awaits_cores:
            return None
        is_clear = self.is_told_to_leave or (self.eviction and not self.has_guest)
        if is_clear and self.releases and len(self.releases) == len(self.held):
            self.backlog.append(self.releases.pop(0))
        has_room = self.backlog and self.backlog[0].takes.fits_in((self.size - self.used).at_least(NOTHING))
        return self.backlog[0] if has_room else None

    def take_series(self) -> list[Held]:
        """Takes the next grant and those like it that follow, up to one slot's share of the whole backlog."""
        first = self.backlog[0]
        slots = self.size.cores // first.takes.cores if first.takes.cores and not first.takes.gpus else 0
        share = min(len(self.backlog) // slots, _LONGEST_SERIES) if slots else 0
        alike = takewhile(
            lambda held: held.launcher is first.launcher and held.grant.size == first.grant.size,
            islice(self.backlog, max(share, 1)),
        )
        return [self.backlog.popleft() for _ in list(alike)]

    def gpus_for(self, held: Held) -> list[str]:
        """Chooses a grant's devices. Service instances share them with other tasks, but not with each other."""
        if not held.grant.size.gpus:
            return []
        is_service = held.kind is TaskKind.SERVICE
        taken = {
            gpu for other in self.held.values() if (other.kind is TaskKind.SERVICE) == is_service for gpu in other.gpus
        }
        return [gpu for gpu in self.gpus if gpu not in taken][: held.grant.size.gpus]

    def fit_gpus(self, unclaimed: list[str]) -> None:
        """Gives back or claims devices until it has as many as its size says, keeping those in use."""
        in_use = {gpu for held in self.held.values() for gpu in held.gpus}
        by_preference = sorted(self.gpus, key=lambda gpu: gpu not in in_use) + unclaimed
        self.gpus = by_preference[: max(self.size.gpus, len(in_use))]

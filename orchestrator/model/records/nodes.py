"""The stored record of a node, with what its jobs gave up when it was lost."""

from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec import Struct, field

from orchestrator.model.records.jobs import AllocationRecord, Attempt, Override
from orchestrator.model.records.provisioning import Provisioned
from orchestrator.model.records.subtasks import SubtaskStatus
from orchestrator.model.spec.limits import LimitSupport, NodeLimits
from orchestrator.model.spec.resources import NOTHING, Hardware, Resources
from orchestrator.model.spec.systems import PathMap, System
from orchestrator.model.spec.windows import Availability
from orchestrator.model.states import NodeState


class LostAttempt(NamedTuple):
    """An attempt, and its sub-task's status, as they were when the node went silent."""

    attempt: Attempt
    status: SubtaskStatus


class LostAllocation(Struct, frozen=True):
    """An allocation that its job gave up when the node went silent."""

    allocation: AllocationRecord = field(name="stay")
    since: float
    attempts: list[LostAttempt] = []  # they may yet be adopted
    failed: list[int] = []  # those of them that reports count as failed
    release: Attempt | None = None
    owes_release: bool = False


class TimedOffline(Struct, frozen=True):
    """Keeps a node offline until a set time, whatever its manifest and its availability policy say."""

    until: float
    by: str
    is_forced: bool  # its tasks are stopped, and not left to end


class NodeRecord(Struct):
    name: str
    size: Resources = NOTHING
    sockets: int = 1
    gpus: list[str] = []
    groups: list[str] = []
    template: str | None = None
    availability: Availability | None = None
    hosted: bool = False  # it has a runner on the controller's machine
    joined: Hardware | None = None  # it has one on another
    lost_at: float | None = None
    lost: list[LostAllocation] = []
    retiring: bool = False  # no longer declared: it goes when its jobs have left
    by_hand: Override | None = None  # "Online", "Offline" or "Forced", over the manifest's desiredState
    state: NodeState = NodeState.UNREACHABLE
    reason: str = ""
    message: str = ""
    probes: list[str] = []  # those that answered about its user
    spool: str = ""  # names the runner's memory of what it has been granted
    health_error: str = field(name="trouble", default="")
    grant_ceiling: int | None = None  # until its runner is next heard: an id above all that it was granted
    timed_offline: TimedOffline | None = None
    limit_support: LimitSupport | None = None  # from its runner's last hello
    enforced: NodeLimits = field(default_factory=NodeLimits)
    container_runtimes: list[str] | None = None  # from its runner's last hello
    work_log: str = ""  # likewise
    runner_version: str | None = None  # likewise
    unlearned_from: int | None = None  # its work log may have attempts from this id on that the database lacks
    provisioned: Provisioned | None = None
    built_in_groups: list[str] = []  # those of HPC Pack's that it is in, beside `groups`
    allowed_owners: list[str] | None = None  # patterns; None for everybody
    path_map: PathMap = {}

    @property
    def all_groups(self) -> list[str]:
        return self.groups + self.built_in_groups

    @property
    def os(self) -> System:
        return self.joined.os if self.joined else System.LINUX

    def allows(self, owner: str) -> bool:
        return self.allowed_owners is None or any(fnmatchcase(owner, pattern) for pattern in self.allowed_owners)

    @property
    def is_forced_offline(self) -> bool:
        if self.timed_offline and self.timed_offline.is_forced:
            return True
        return self.by_hand is not None and self.by_hand.value == "Forced"

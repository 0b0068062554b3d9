"""The stored record of a recovery hold: why it began, and what the nodes have told since."""

from enum import StrEnum

from msgspec import Struct


class Evidence(Struct, frozen=True):
    """Signs that the database has forgotten work, and the least ids that this work has not used."""

    findings: list[str]
    next_job_id: int
    next_grant_id: int
    restore_epoch: int = 0  # of the restore that has made the database go back, if one has
    new_nodes: list[str] = []  # those whose invitations were first used after that backup was made


class NodeAccount(StrEnum):
    """How much a node has told a recovering controller."""

    AWAITED = "Awaited"
    REPORTED = "Reported"
    INCOMPLETE = "Incomplete"  # its work log does not reach back far enough, or it keeps none


class LearnedWork(Struct, frozen=True):
    """Counts the attempts of which nodes have told."""

    succeeded: int = 0
    unsuccessful: int = 0
    adopted: int = 0

    def __add__(self, other: "LearnedWork") -> "LearnedWork":
        return LearnedWork(
            self.succeeded + other.succeeded, self.unsuccessful + other.unsuccessful, self.adopted + other.adopted
        )

    def __str__(self) -> str:
        return f"{self.succeeded:,} succeeded, {self.unsuccessful:,} did not, and {self.adopted:,} still ran"


class UnknownJob(Struct, frozen=True):
    """A job that a node has worked for, and that neither the database nor any manifest has."""

    id: int
    name: str
    owner: str
    work: LearnedWork = LearnedWork()


SUPERSEDED_REMEDY = (
    "stop it; or, to go back to this machine, stop both controllers, and restore a backup of the newer one here"
    " (if that is lost, of this one)"
)


class RecoveryHold(Struct, frozen=True):
    since: float
    findings: list[str]
    knows_nodes: bool = False  # false if the database is empty, or its nodes come and go by themselves
    nodes: dict[str, NodeAccount] = {}
    learned: dict[int, LearnedWork] = {}  # by job id
    unknown_jobs: list[UnknownJob] = []
    superseded_by: int = 0  # the epoch of a newer controller. Only a restore ends such a hold

    @property
    def has_gaps(self) -> bool:
        """Whether work may have run of which no node has told."""
        return not self.knows_nodes or any(account is not NodeAccount.REPORTED for account in self.nodes.values())

    @property
    def message(self) -> str:
        if self.superseded_by:
            return f"this controller is superseded, and starts nothing: {self.findings[0]}; {SUPERSEDED_REMEDY}"
        return (
            "recovery hold: nothing starts, as the database seems to have been deleted or restored from a backup"
            f" ({self.findings[0]}); to see what might run a second time: orchestrator recover"
        )

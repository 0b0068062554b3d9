"""Everything that can happen to the core, as values, so that one that fails can be named and given again."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

from orchestrator.model.checkouts import Checkout, JobFolder
from orchestrator.model.folder import FolderView, Step
from orchestrator.model.protocol.commands import FilesReport, JobCommand, Reply
from orchestrator.model.protocol.explanation import Explanation
from orchestrator.model.protocol.filter_calls import FilterResult
from orchestrator.model.protocol.messages import Hello, Reports, WorkPage
from orchestrator.model.records.file_questions import FilesQuestion, Findings
from orchestrator.model.records.notices import Notice
from orchestrator.model.records.removals import Removal
from orchestrator.model.spec.resources import Hardware

if TYPE_CHECKING:
    from orchestrator.model.protocol.deployers import DeployerReport

T = TypeVar("T")


class Input(Generic[T]):
    """Its parameter is the type of the core's answer."""


@dataclass(frozen=True)
class CommandGiven(Input[Reply | None]):
    command: JobCommand
    user: str
    ticket: str


@dataclass(frozen=True)
class CommandRefused(Input[None]):
    """A command that failed its checks, and so never came to be given."""

    command: JobCommand
    user: str
    message: str


@dataclass(frozen=True)
class CheckoutsSeen(Input[None]):
    checkouts: dict[JobFolder, Checkout]


@dataclass(frozen=True)
class ExplanationAsked(Input[Explanation]):
    job: str
    user: str


@dataclass(frozen=True)
class FilesAsked(Input[FilesQuestion | None]):
    """Asks what a check of a job should look at."""

    job: str
    user: str


@dataclass(frozen=True)
class FilesSeen(Input[FilesReport]):
    findings: Findings
    user: str | None = None  # who asked, unless the core did


@dataclass(frozen=True)
class FolderSeen(Input[list[Step]]):
    view: FolderView
    confirm: bool = False


@dataclass(frozen=True)
class RemovalsConfirmed(Input[list[Step]]):
    """An administrator has read these held removals, and agrees to them."""

    removals: list[Removal]
    user: str


@dataclass(frozen=True)
class FolderBusy(Input[None]):
    why: str


@dataclass(frozen=True)
class FilterAnswered(Input[None]):
    result: FilterResult


@dataclass(frozen=True)
class NoticesSettled(Input[None]):
    """Channels have been tried with these notices."""

    delivered: list[Notice]
    given_up: list[Notice]
    partly_delivered: Sequence[Notice] = ()


@dataclass(frozen=True)
class TroubleSeen(Input[None]):
    """The controller has a fault. It makes these notices itself, since the fault may keep anything from being saved."""

    message: str
    notices: list[Notice]


@dataclass(frozen=True)
class DeployerHeard(Input[None]):
    deployer: str
    report: "DeployerReport"


@dataclass(frozen=True)
class LogsFetched(Input[None]):
    """The controller has a copy of all that a provisioned node logged up to the end of this allocation."""

    node: str
    last_allocation: int


@dataclass(frozen=True)
class Superseded(Input[None]):
    """There is a controller with a higher epoch. `node` has met it, or is empty if it was heard directly."""

    epoch: int
    node: str


@dataclass(frozen=True)
class NodeInput(Input[T]):
    node: str


@dataclass(frozen=True)
class NodeJoined(NodeInput[str]):
    hardware: Hardware


@dataclass(frozen=True)
class NodeRefused(NodeInput[None]):
    why: str


@dataclass(frozen=True)
class NodeHeard(NodeInput[None]):
    news: list[Hello | Reports | WorkPage]
    is_remote: bool


@dataclass(frozen=True)
class NodeDisconnected(NodeInput[None]):
    is_remote: bool


@dataclass(frozen=True)
class NodeLost(NodeInput[None]):
    pass


# These mean something only to the core that held the connection or called the filter.
FOR_ONE_CORE = (NodeInput, FilterAnswered)

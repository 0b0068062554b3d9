"""Everything that can happen to the core, as values, so that one that fails can be named and given again."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Generic, TypeVar

from msgspec import Struct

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


class Input(Struct, Generic[T], frozen=True):
    """Its parameter is the type of the core's answer."""


class CommandGiven(Input[Reply | None], frozen=True):
    command: JobCommand
    user: str
    ticket: str


class CommandRefused(Input[None], frozen=True):
    """A command that failed its checks, and so never came to be given."""

    command: JobCommand
    user: str
    message: str


class CheckoutsSeen(Input[None], frozen=True):
    checkouts: dict[JobFolder, Checkout]


class ExplanationAsked(Input[Explanation], frozen=True):
    job: str
    user: str


class FilesAsked(Input[FilesQuestion | None], frozen=True):
    """Asks what a check of a job should look at."""

    job: str
    user: str


class FilesSeen(Input[FilesReport], frozen=True):
    findings: Findings
    user: str | None = None  # who asked, unless the core did


class FolderSeen(Input[list[Step]], frozen=True):
    view: FolderView
    confirm: bool = False


class RemovalsConfirmed(Input[list[Step]], frozen=True):
    """An administrator has read these held removals, and agrees to them."""

    removals: list[Removal]
    user: str


class FolderBusy(Input[None], frozen=True):
    why: str


class FilterAnswered(Input[None], frozen=True):
    result: FilterResult


class NoticesSettled(Input[None], frozen=True):
    """Channels have been tried with these notices."""

    delivered: list[Notice]
    given_up: list[Notice]
    partly_delivered: Sequence[Notice] = ()


class TroubleSeen(Input[None], frozen=True):
    """The controller has a fault. It makes these notices itself, since the fault may keep anything from being saved."""

    message: str
    notices: list[Notice]


class DeployerHeard(Input[None], frozen=True):
    deployer: str
    report: "DeployerReport"


class LogsFetched(Input[None], frozen=True):
    """The controller has a copy of all that a provisioned node logged up to the end of this allocation."""

    node: str
    last_allocation: int


class Superseded(Input[None], frozen=True):
    """There is a controller with a higher epoch. `node` has met it, or is empty if it was heard directly."""

    epoch: int
    node: str


class NodeInput(Input[T], frozen=True):
    node: str


class NodeJoined(NodeInput[str], frozen=True):
    hardware: Hardware


class NodeRefused(NodeInput[None], frozen=True):
    why: str


class NodeHeard(NodeInput[None], frozen=True):
    news: list[Hello | Reports | WorkPage]
    is_remote: bool


class NodeDisconnected(NodeInput[None], frozen=True):
    is_remote: bool


class NodeLost(NodeInput[None], frozen=True):
    pass


# These mean something only to the core that held the connection or called the filter.
FOR_ONE_CORE = (NodeInput, FilterAnswered)

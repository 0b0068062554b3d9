"""What a runner and its slots say to each other."""

from msgspec import Struct

from orchestrator.model.protocol.file_checks import CheckResult
from orchestrator.model.protocol.messages import Ended, FilesChecked, LogPiece, ReadLog, Recall, Stop, Up
from orchestrator.node.executor import Cleared, HandedBack, Launch, Lingering, Postponed, Running
from orchestrator.node.files.checking import FinishedFiles


class Series(Struct, tag=True, frozen=True):
    """Attempts of one task, to run one after another. Any further order cuts it short."""

    launches: list[Launch]


class Signalled(Struct, tag=True, frozen=True):
    """A `Stop` whose stop signal the runner sends itself."""

    id: int
    grace_period: float


class Compare(Struct, tag=True, frozen=True):
    """A `CheckFiles` whose paths have been worked out."""

    id: int
    subtasks: list[FinishedFiles]
    unrendered: list[CheckResult]  # the answer for those whose paths could not be


class Crashed(Struct, tag=True, frozen=True):
    """The slot met an unexpected exception, and is about to exit."""

    cause: str
    trace: str


SlotOrder = Series | Stop | Signalled | Recall | ReadLog | Compare
SlotReport = Running | Up | HandedBack | Postponed | Lingering | Cleared | Ended | LogPiece | FilesChecked | Crashed

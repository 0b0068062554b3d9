"""The interface between the runner's decisions and whatever runs attempts on this machine.

An attempt starts in three steps, so that its start can be written down first: a launcher prepares it, `reserve`
finds it a slot, and `start` lets it run. The executor then passes `AttemptReport`s to `RunnerMachine.take_report`.
"""

from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from orchestrator.host.identity import Identity
from orchestrator.model.protocol.messages import AsRendered, Define, Ended, Grant, Stop, Up, Welcome
from orchestrator.model.spec.containers import Mount
from orchestrator.model.spec.limits import LimitSupport
from orchestrator.model.spec.specs import TaskKind
from orchestrator.model.states import Reason
from orchestrator.node.files.paths import TaskFiles
from orchestrator.node.ledger import Ledger, Result, Starting

# Lets a new runner find what is left of an attempt whose runner and slot both died.
MARKER = "ORCHESTRATOR_MARKER"


class Limits(Struct, frozen=True, array_like=True):
    """What one attempt is held to."""

    memory: int = 0  # in bytes, or 0 for no limit
    cpus: frozenset[int] = frozenset()  # empty for no limit
    processes: int = 0  # threads count too; only a cgroup can hold an attempt to it


NO_LIMITS = Limits()


class ContainerLaunch(Struct, frozen=True, array_like=True):
    """The container in which an attempt runs."""

    runtime: str
    program: str  # the runtime's path
    runtime_env: dict[str, str]
    image: str
    mounts: list[Mount]
    has_gpus: bool
    left_out: frozenset[str]  # the attempt's variables that do not go into the container
    overridable: frozenset[str]  # those that go in only if the image does not set them


class Launch(Struct, frozen=True, array_like=True):
    """All that is needed to run one attempt."""

    id: int
    argv: list[str]
    env: dict[str, str]
    work_dir: str
    stdin: str | None
    files: dict[str, str]  # the task's own files for stdout and stderr
    logs: dict[str, str]  # ours, for whichever of the two has none
    run_time: float | None
    stop_signal: str
    grace_period: float
    valid_exit_codes: frozenset[tuple[int, int]]
    kind: TaskKind
    ready: tuple[list[str], dict[str, str]] | None  # arguments and environment
    max_log_size: int | None = None
    limits: Limits | None = None
    item: tuple[str, str] | None = None  # the folder for a sweep's item file, and the item
    unbinds_ranks: bool = False  # whether Open MPI's binding is turned off, unless a parameter file chooses one
    as_rendered: AsRendered | None = None  # to be reported with its result
    list_files: dict[str, str] = {}  # the texts to write for `listfile`, by path
    task_files: TaskFiles | None = None  # its inputs and outputs, if it has any
    long_item_json: str | None = None  # ORCHESTRATOR_ITEM_JSON, if it is too long for a variable
    secrets: dict[str, str] = {}  # the path of the file for each variable that the slot is to add
    scratch: str | None = None  # the folder that the slot is to make, and to remove afterwards
    container: ContainerLaunch | None = None
    only_stream: str | None = None  # `stdout` or `stderr`, if the other one is sent to it too
    log_encoding: str = ""  # on Windows


class HandedBack(Struct, tag=True, frozen=True):
    """The last few of the series have not been started, and will not be."""

    count: int


class Running(Struct, tag=True, frozen=True):
    """The attempt has started. One that ends very soon is reported only when it ends."""

    at: float
    process: Identity | None
    has_streams: bool = True  # false while it waits for its inputs, when its own files still hold earlier output


class Postponed(Struct, tag=True, frozen=True):
    """Nothing was started, because its output could not be kept."""

    why: str


class Lingering(Struct, tag=True, frozen=True):
    """A NodePrep has ended. The processes that it left live on until they are told to stop."""

    result: Ended


class Cleared(Struct, tag=True, frozen=True):
    """The processes that a NodePrep left are gone."""


# None means that the attempt's slot has died and its processes are gone. `Executor.result` then says what is known.
AttemptReport = Running | Up | Ended | Lingering | Cleared | Postponed | HandedBack | None


class CannotLaunch(Exception):
    """An attempt fails before it starts, through no fault of the node's."""

    def __init__(self, reason: Reason, message: str) -> None:
        self.reason = reason
        self.message = message


class Launcher(Protocol):
    """Prepares the attempts of one definition of one task."""

    definition: Define

    def check_files(self) -> None:
        """Notices, before each series, whether files that were made for earlier attempts have been deleted."""

    def prepare(self, grant: Grant, gpus: list[str] | None, marker: str) -> Launch:
        """Works out an attempt's command. Raises CannotLaunch, or OSError if the node is at fault."""


class Slot(Protocol):
    """A place where attempts run, one after another."""

    @property
    def identity(self) -> Identity:
        """The process by which a later runner can find what ran here."""

    @property
    def attempt_ids(self) -> Sequence[int]:
        """The attempt under way and those behind it. Each leaves just before its last report is passed on."""

    @property
    def fault(self) -> str:
        """The unexpected exception that ended the slot, if any did."""


class Recovery(Protocol):
    """The part of an executor that deals with attempts on which no slot will report."""

    def recover(self, ledger: Ledger) -> None:
        """Returns when no process is left of what a dead runner had started. It does not change the ledger."""

    def result(self, start: Starting, why_lost: str) -> Result:
        """Says what became of an attempt whose slot is gone: it ended, it never started, or it is lost."""


SlotT = TypeVar("SlotT", bound=Slot)
LauncherT = TypeVar("LauncherT", bound=Launcher)


class Executor(Recovery, Protocol[SlotT, LauncherT]):
    def define(self, welcome: Welcome, definition: Define) -> LauncherT:
        """Returns a launcher for a task."""

    def set_enforcing(self, is_on: bool) -> None:
        """Says whether the launches that follow have `limits`. This may change what `limit_support` returns."""

    def limit_support(self) -> LimitSupport:
        """Says how it holds attempts to the `limits` of their launches."""

    def container_runtimes(self) -> list[str]:
        """Names the container runtimes that the machine has."""

    def set_low_priority(self, is_low: bool) -> None:
        """Sets whether the attempts that start from now on must give way to the machine's user."""

    def reserve(self, launcher: LauncherT, attempt_ids: list[int]) -> SlotT:
        """Finds a slot for a series of prepared attempts, and runs nothing yet. Raises OSError."""

    def unreserve(self, slot: SlotT) -> None:
        """Takes back a slot in which nothing was started."""

    def start(self, slot: SlotT, launches: list[Launch]) -> None:
        """Runs the series for which the slot was reserved. It may hand back any but the first."""

    def recall(self, slot: SlotT, attempt_id: int) -> None:
        """Has an attempt of a series handed back, unless it has started."""

    def stop(self, slot: SlotT, order: Stop, process: Identity | None, stop_signal: str) -> None:
        """Asks an attempt's processes to end, and kills them after the grace period."""

    def stop_leftovers(self, slot: SlotT, order: Stop) -> None:
        """Stops what a NodePrep left running. It is called again and again until `Cleared` is reported."""

    def kill(self, slot: SlotT) -> None:
        """Ends a slot and all its processes at once. Each of its attempts is then reported with None."""

    def clean_up(self, now: float) -> float | None:
        """Clears up after slots that are dead or long idle. Returns when it next needs calling."""

    def advance_stops(self, now: float) -> float | None:
        """Takes the next step of each stop that is under way. Returns when it next needs calling."""


AnyExecutor = Executor[Any, Any]

"""What a controller and a node's runner say to each other.

Every message may be repeated or lost with its connection. Attempt ids only ever rise, so the runner can refuse a
repeat, and its `Hello` tells the controller all it needs to make up for a loss.

The two ends may be of different releases. `later_releases` lists the additions that an earlier one can take, and any
other change must raise `PROTOCOL`. The release of format 1 takes only new fields, so a new kind of order may be sent
only to a runner whose `Hello.revision` shows that it can read or ignore it.
"""

from enum import StrEnum
from typing import Any

from msgspec import Struct, field

from orchestrator.model.protocol.file_checks import CheckResult, Subject
from orchestrator.model.protocol.fingerprints import Fingerprint
from orchestrator.model.protocol.inspections import NodeFacts
from orchestrator.model.protocol.log_ends import FileStamp, LogEnd
from orchestrator.model.protocol.parent_lists import ParentList
from orchestrator.model.protocol.work_records import Launched, Position, Succeeded, TaskVersion
from orchestrator.model.spec.limits import CpusBySocket, LimitSupport
from orchestrator.model.spec.resources import Resources
from orchestrator.model.spec.specs import Program
from orchestrator.model.spec.systems import PathMap
from orchestrator.model.spec.windows import Availability
from orchestrator.model.states import Reason

PROTOCOL = 1
RUNNER_REVISION = 2  # rises when runners learn something that an earlier one would silently ignore
FILES_REVISION = 2  # the first that knows `inputs`, `outputs` and `CheckFiles`
MAX_LOG_PIECE = 2**17


class Message(Struct, frozen=True, tag=True, omit_defaults=True):
    pass


class Welcome(Message, frozen=True):
    """Tells a runner its node's name and folder, and the environment that its tasks inherit."""

    node: str
    host: str
    state_dir: str
    environment: dict[str, str]
    path_map: PathMap = {}  # the runner fills it in from each `Configure`


class Configure(Message, frozen=True):
    """Gives the node's settings, which its runner applies with or without a controller."""

    gpus: list[str]
    availability: Availability | None
    limits_memory: bool = False
    cpus: CpusBySocket = []  # those to pin attempts to, if any
    history_retention: float | None = None  # for how long to keep the work log
    path_map: PathMap = {}  # only for a Windows node


class SetAllocation(Message, frozen=True, tag="Stay"):
    """Opens or resizes a job's allocation on the node."""

    id: int
    size: Resources
    time_left: float | None
    has_guest: bool = False  # a task that started on another node uses it too
    cores_given: int = 0  # to all of the node's allocations, if this one is that of a job which was granted ahead


class Define(Message, frozen=True):
    """Says how to run the later grants of a task within an allocation."""

    allocation_id: int = field(name="stay_id")
    task_id: int
    task: str
    job: str
    job_id: int
    run: str | None
    folder: str
    program: Program
    cluster_env: dict[str, str]
    grace_period: float
    account: str
    given_name: str
    template: str
    job_run_time: float | None
    controller_host: str
    scheduled_time: str = ""
    max_log_size: int | None = None
    lists: dict[str, ParentList] = {}  # by parent: those that are the same for all its sub-tasks
    version: TaskVersion | None = None  # for the work log


class Grant(Message, frozen=True):
    """Permits one attempt to start as soon as its allocation has room or, for a NodeRelease, when that ends."""

    id: int
    allocation_id: int = field(name="stay_id")
    task_id: int
    subtask: int
    index: int
    item: Any
    attempt: int
    size: Resources
    elsewhere: list[tuple[str, str, int]] = []  # its other nodes, each with its host and the cores there
    closes_elsewhere: float | None = None  # the first end of a window on its other nodes
    lists: dict[str, ParentList] = {}  # by parent: the sub-tasks that it follows item by item
    item_mask: str = ""  # which of the item's values are not text: see `item_types`
    stated_memory: int | None = None  # its task's `memory` or 0, if `size` has all of the node's instead
    run_time: float | None = None  # its own, if its task's runTime is an expression
    is_ahead: bool = False  # its allocation is empty until it is given cores, or another such grant succeeds

    @property
    def cores_elsewhere(self) -> int:
        return sum(cores for _node, _host, cores in self.elsewhere)


class Recall(Message, frozen=True):
    """Asks for a grant back, unless it has started."""

    id: int


class Stop(Message, frozen=True):
    id: int
    grace_period: float


class Leave(Message, frozen=True):
    """Ends an allocation: what still runs in it is stopped, its NodeRelease runs, and the runner answers `Left`."""

    allocation_id: int = field(name="stay_id")
    grace_period: float
    wants_answer: bool = True


class Acknowledge(Message, frozen=True):
    """Says that the batch of reports with this number is on the controller's disk."""

    number: int


class Ping(Message, frozen=True):
    """Checks that the runner is alive. The runner sends it back."""


class ReadLog(Message, frozen=True):
    id: int
    account: str
    path: str  # a relative one is in the runner's own logs
    offset: int
    length: int
    ends_of: list[str] = []  # asks for the last `length` bytes of each of these paths instead
    stamps: list[FileStamp | None] = []  # for each path that is asked about: what it must still be
    encoding: str | None = None  # has a Windows node give the text in UTF-8, and count offsets and sizes in that


class CheckFiles(Message, frozen=True):
    """Asks whether the inputs and outputs of some finished sub-tasks of one task are as they were."""

    id: int
    definition: Define
    ran_on: str  # the node's name in their placeholders
    subjects: list[Subject]


class DropLogs(Message, frozen=True):
    job_ids: list[int]


class ReadWork(Message, frozen=True):
    """Asks for the next page of the work log. It is sent only to a runner whose hello names one."""

    first_id: int  # attempts below this may be left out
    position: Position | None = None  # where the last page ended


class Inspect(Message, frozen=True):
    """Asks a node to look at its machine, for `doctor`. It is sent only to a runner whose hello has a version."""

    id: int
    folder: str | None
    files: list[str]  # some that are in the folder
    accounts: list[str]


Order = (
    Welcome
    | Configure
    | SetAllocation
    | Define
    | Grant
    | Recall
    | Stop
    | Leave
    | Acknowledge
    | Ping
    | ReadLog
    | CheckFiles
    | DropLogs
    | ReadWork
    | Inspect
)


class Ending(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    STOPPED = "stopped"  # on the controller's order
    EVICTED = "evicted"  # by the runner itself, for the reason given
    LOST = "lost"  # the outcome is unknown


class Started(Message, frozen=True):
    id: int
    at: float
    files: dict[str, str] = {}


class AsRendered(Struct, frozen=True):
    """A command that used another task's lists or its node's `pathMap`, and so could not be rendered again later."""

    command: str | list[str]
    values: dict[str, str]
    env: dict[str, str]


class Ended(Message, frozen=True):
    """The attempt and every process it started are gone."""

    id: int
    ending: Ending
    started_at: float
    ended_at: float
    exit_code: int | None = None
    reason: Reason | None = None
    message: str = ""
    cpu_time: float | None = None
    peak_memory: int | None = None
    files: dict[str, str] = {}
    fingerprints: list[Fingerprint] = []  # of the inputs, if it succeeded
    sheets: dict[str, bytes] = {}  # those that it wrote for other tasks, if it succeeded
    as_rendered: AsRendered | None = None
    stamps: dict[str, FileStamp] = {}  # of those `files`, by stream
    last_line: str = ""  # of its standard error, if it failed


class Returned(Message, frozen=True):
    """The grant never started, and never will."""

    id: int


class Up(Message, frozen=True):
    """A Service instance has come up."""

    id: int


class Evicted(Message, frozen=True):
    """The runner has ended an allocation by itself: for a window, a user, the job's run time, or the next job."""

    allocation_id: int = field(name="stay_id")
    reason: Reason
    has_handed_on: bool = False  # its work had succeeded, and its cores went to a job that was granted ahead


class Activity(Message, frozen=True):
    """Says whether somebody is using the node, and which probes can tell."""

    busy: str  # why the node is not idle; empty if it is
    probes: list[str]


class Left(Message, frozen=True):
    allocation_id: int = field(name="stay_id")


class HealthError(Message, frozen=True, tag="Trouble"):
    """Says why the runner starts nothing. The message is empty once it starts work again."""

    message: str


class LimitSupportChanged(Message, frozen=True):
    """Replaces the hello's `limit_support`. It is sent only to a controller that has asked for limits."""

    support: LimitSupport


Report = Started | Ended | Returned | Up | Evicted | Activity | Left | HealthError | LimitSupportChanged


class Reports(Message, frozen=True):
    number: int
    reports: list[Report]


class Hello(Message, frozen=True):
    """Lists all that the runner holds. It is the runner's first message on every connection."""

    protocol: int
    pid: int
    spool: str  # changes when the runner may have forgotten grants, as after a reboot
    last_grant: int
    held: list[int]
    allocations: list[int] = field(name="stays")
    backlog: Reports
    logged_jobs: list[int] = []
    revision: int = 0
    limit_support: LimitSupport | None = None
    container_runtimes: list[str] = []
    work_log: str = ""  # a name that changes when the work log is lost; empty if it keeps none
    version: str = ""  # empty in the first release


class LogPiece(Message, frozen=True):
    id: int
    size: int = 0  # of the whole log
    data: bytes = b""
    fault: str = ""
    ends: list[LogEnd | None] = []
    gone: str = ""  # says that a task's own file no longer holds the attempt's output


class FilesChecked(Message, frozen=True):
    id: int
    results: list[CheckResult] = []  # a sub-task with none is as it was
    fault: str = ""  # why nothing could be seen


class Concluded(Message, frozen=True):
    """A record of the work log that holds some results."""

    succeeded: list[Succeeded]
    others: list[Ended | Returned]


WorkRecord = Launched | Concluded


class LogExcerpt(Struct, frozen=True):
    """Some records of a work log."""

    records: list[WorkRecord]
    position: Position  # of the next record
    is_last: bool
    deleted_through: int = 0  # attempts up to this id may have been deleted for their age
    is_damaged: bool = False  # some records could not be read


class WorkPage(Message, frozen=True):
    """Answers `ReadWork`. The last page also says what the runner holds at that moment."""

    excerpt: LogExcerpt
    held: list[Launched] = []  # whether or not they have been launched yet
    held_ids: list[int] = []  # also of those whose tasks were defined with no version
    started: list[Started] = []
    allocations: dict[int, Resources] = {}


class Inspected(Message, frozen=True):
    """Answers `Inspect`. Both times are by the node's clock."""

    id: int
    facts: NodeFacts
    received_at: float
    answered_at: float


Answer = Hello | Reports | Ping | LogPiece | FilesChecked | WorkPage | Inspected

"""All that the runner's decisions may know of the world, or do to it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from orchestrator.model.protocol.messages import (
    Activity,
    Answer,
    CheckFiles,
    DropLogs,
    Inspect,
    LogExcerpt,
    ReadLog,
    ReadWork,
    Reports,
    Welcome,
    WorkRecord,
)
from orchestrator.model.spec.windows import UserActivity
from orchestrator.node.executor import AnyExecutor
from orchestrator.node.ledger import Ledger


class Clock(Protocol):
    """Tells the time. The `time` module is one."""

    def monotonic(self) -> float: ...

    def time(self) -> float: ...


class Link(Protocol):
    """The connection to the controller."""

    def send(self, answer: Answer) -> None: ...

    def send_reports(self, take_batch: Callable[[], Reports]) -> None:
        """Takes the waiting reports and sends them. If that fails it hangs up, and the next hello makes up for it."""


class Health(Protocol):
    """Knows whether the node can record and start work."""

    @property
    def health_error(self) -> str:
        """Why the node cannot record or start work, or an empty string if it can."""

    def could_not_start(self, why: str) -> None:
        """Sets `health_error` for a while, after a start that failed through no fault of the task's."""

    def check(self, now: float) -> float | None:
        """Looks at the node again if that is due. Returns when it next needs calling."""


class Probes(Protocol):
    """Watches for the machine's user, and passes what it sees to `RunnerMachine.see_activity`."""

    def start(self, policy: UserActivity, welcome: Welcome) -> None:
        """Starts watching, unless it already is."""

    def stop(self) -> None: ...


class Logs(Protocol):
    """The logs that this node keeps."""

    def read(self, order: ReadLog) -> None:
        """Starts reading. The answer goes straight to the controller."""

    def forget_reads(self) -> None:
        """Drops the answers that are owed to a controller that has gone, those to checks of files included."""

    def drop(self, order: DropLogs) -> None: ...

    def logged_jobs(self) -> list[int]: ...


class Checks(Protocol):
    """Looks at the files of finished work."""

    def check(self, welcome: Welcome, order: CheckFiles) -> None:
        """Starts looking. The answer goes straight to the controller."""


class Inspector(Protocol):
    """Looks at the node's machine, for `doctor`."""

    def inspect(self, order: Inspect, activity: Activity | None) -> None:
        """Starts looking. The answer goes straight to the controller."""

    def forget_all(self) -> None:
        """Drops the answers that are owed to a controller that has gone."""


class WorkLog(Protocol):
    """The lasting record of what the node has run, from which a restored controller learns."""

    retention: float | None

    def name(self) -> str:
        """Returns a text that changes when the log is lost."""

    def append(self, record: WorkRecord, must_sync: bool = False) -> str:
        """Writes a record down. Returns why it could not, or an empty string."""

    def read(self, order: ReadWork) -> LogExcerpt: ...


@dataclass(frozen=True)
class Ports:
    clock: Clock
    executor: AnyExecutor
    ledger: Ledger
    link: Link
    health: Health
    probes: Probes
    logs: Logs
    checks: Checks
    inspector: Inspector
    work_log: WorkLog
    version: Callable[[], str]  # gives the runner's own, for a hello
    pid: int  # the runner's own, for its hello
    log_path: str  # where unexpected exceptions are written, for messages to users

"""What is known of backups, and what passes between a controller and the process that makes one."""

from msgspec import Struct


class Backup(Struct, frozen=True):
    """A backup that was written and verified."""

    time: float  # the moment whose state it holds
    path: str
    size: int


class AutomaticBackups(Struct, frozen=True):
    """How a state's automatic backups stand."""

    series: str  # it is in the name of each file, and tells this state's backups from any other's
    last: Backup | None = None
    last_due_at: float = 0.0  # when that one was due. The next is counted from here, so delays do not add up
    failed_at: float | None = None  # of the last try, if it failed
    error: str = ""


class BackupStatus(Struct, frozen=True):
    """The last good backup, and how the automatic ones are doing. Only administrators are told the path and error."""

    time: float | None = None
    path: str | None = None
    every: float | None = None  # None if the Cluster asks for no backups
    next_time: float | None = None
    failed_at: float | None = None
    error: str = ""


class BackupOrder(Struct, frozen=True):
    state_dir: str
    folder: str
    series: str
    keep: int
    with_logs: bool
    stall_timeout: float  # how long the backup may make no progress


class BackupOutcome(Struct):
    """How an automatic backup went. It has both fields if it was written, but the old ones could not be deleted."""

    backup: Backup | None = None
    error: str = ""

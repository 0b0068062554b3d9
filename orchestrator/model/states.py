"""The states of jobs and sub-tasks, the legal moves between them, and the reason codes."""

from enum import StrEnum


class State(StrEnum):
    """Sub-tasks are never Configuring, Submitted, Finishing or Canceling."""

    CONFIGURING = "Configuring"
    SUBMITTED = "Submitted"
    QUEUED = "Queued"
    RUNNING = "Running"
    FINISHING = "Finishing"
    CANCELING = "Canceling"
    FINISHED = "Finished"
    FAILED = "Failed"
    CANCELED = "Canceled"


WAITING = frozenset({State.SUBMITTED, State.QUEUED})
ENDED = frozenset({State.FINISHED, State.FAILED, State.CANCELED})
_WINDING_DOWN = frozenset({State.FINISHING, State.CANCELING})
_AT_WORK = frozenset({State.QUEUED, State.RUNNING})

JOB_TRANSITIONS: dict[State, frozenset[State]] = {
    State.CONFIGURING: ENDED | {State.SUBMITTED, State.CANCELING},
    State.SUBMITTED: ENDED | {State.QUEUED, State.CANCELING},
    State.QUEUED: ENDED | _WINDING_DOWN | {State.RUNNING},  # a lost node may return with its last result
    State.RUNNING: _WINDING_DOWN | ENDED | {State.QUEUED},
    State.FINISHING: ENDED | _AT_WORK | {State.CANCELING},
    State.CANCELING: ENDED | _AT_WORK | {State.FINISHING},
    # An ended job comes back only by way of the queue or, if it never got that far, of admission.
    **dict.fromkeys(ENDED, frozenset({State.QUEUED, State.SUBMITTED, State.CONFIGURING})),
}

# An attempt is Queued from its grant until it is known to have started. A short one may end before that is heard.
ATTEMPT_TRANSITIONS: dict[State, frozenset[State]] = {
    State.QUEUED: ENDED | {State.RUNNING},
    State.RUNNING: ENDED,
    **dict.fromkeys(ENDED, frozenset[State]()),
}


class IllegalTransition(Exception):
    """The code has tried a change of state that the tables forbid. This is a fault of ours, never of a user."""

    def __init__(self, subject: str, old: str, new: str) -> None:
        super().__init__(f"{subject} cannot go from {old} to {new}")


class DesiredState(StrEnum):
    RUNNING = "Running"
    HELD = "Held"
    CANCELED = "Canceled"
    FORCE_CANCELED = "ForceCanceled"
    FINISHED = "Finished"


class Reason(StrEnum):
    """Why something waits or how it ended. The codes are public."""

    WAITING_FOR_RESOURCES = "WaitingForResources"
    WAITING_FOR_DEPENDENCY = "WaitingForDependency"
    WAITING_FOR_READERS = "WaitingForReaders"
    WAITING_FOR_PARENT = "WaitingForParent"
    WAITING_FOR_PREVIOUS_RUN = "WaitingForPreviousRun"
    WAITING_FOR_CONTROLLER = "WaitingForController"
    WAITING_FOR_NODES = "WaitingForNodes"
    WAITING_FOR_RELEASE = "WaitingForRelease"
    WAITING_FOR_FILTER = "WaitingForFilter"
    WAITING_FOR_LICENSE = "WaitingForLicense"
    WAITING_FOR_PREEMPTION = "WaitingForPreemption"
    USER_LIMIT = "UserLimit"
    NOT_SUBMITTED = "NotSubmitted"
    BLOCKED_BY_FILTER = "BlockedByFilter"
    TEMPLATE_MISSING = "TemplateMissing"
    PARENT_MISSING = "ParentMissing"
    PARENT_FAILED = "ParentFailed"
    NEVER_FITS = "NeverFits"
    HELD = "Held"
    SCHEDULED = "Scheduled"
    RECOVERY_HOLD = "RecoveryHold"
    INTERNAL_ERROR = "InternalError"
    RETRY_DELAY = "RetryDelay"
    STARTING = "Starting"
    RUNNING = "Running"

    SUCCEEDED = "Succeeded"
    FINISHED_BY_REQUEST = "FinishedByRequest"

    EXIT_CODE = "ExitCode"
    SIGNAL = "Signal"
    RUN_TIME_EXCEEDED = "RunTimeExceeded"
    OUT_OF_MEMORY = "OutOfMemory"
    COMMAND_NOT_STARTED = "CommandNotStarted"
    WORK_DIR_MISSING = "WorkDirMissing"
    ACCOUNT_MISSING = "AccountMissing"
    FILE_NOT_OPENED = "FileNotOpened"
    INPUT_MISSING = "InputMissing"
    OUTPUT_MISSING = "OutputMissing"
    INVALID_SHEET = "InvalidSheet"
    PLACEHOLDER_FAILED = "PlaceholderFailed"
    INVALID_REQUEST = "InvalidRequest"
    OVER_JOB_LIMIT = "OverJobLimit"
    NODE_LOST = "NodeLost"
    IN_DOUBT = "InDoubt"
    NODE_EXCLUDED = "NodeExcluded"
    NODE_OFFLINE = "NodeOffline"
    WINDOW_CLOSED = "WindowClosed"
    USER_ACTIVE = "UserActive"
    PREEMPTED = "Preempted"
    REFUSED_BY_FILTER = "RefusedByFilter"
    REFUSED_BY_TEMPLATE = "RefusedByTemplate"
    BELOW_MINIMUM = "BelowMinimum"
    TOO_MANY_EXCLUDED_NODES = "TooManyExcludedNodes"
    ALL_NODES_EXCLUDED = "AllNodesExcluded"
    DEPENDENCY_FAILED = "DependencyFailed"
    DEPENDENCY_OUTPUT_GONE = "DependencyOutputGone"
    TASK_FAILED = "TaskFailed"
    TASK_CANCELED = "TaskCanceled"
    TOO_MANY_FAILURES = "TooManyFailures"

    CANCELED = "Canceled"
    FORCE_CANCELED = "ForceCanceled"
    JOB_FAILED = "JobFailed"
    MANIFEST_REMOVED = "ManifestRemoved"
    REMOVED = "Removed"
    SUPERSEDED = "Superseded"
    NOT_NEEDED = "NotNeeded"


# A sub-task that failed for one of these was not started, and is not to blame.
FAILED_UPSTREAM = frozenset({Reason.DEPENDENCY_FAILED, Reason.DEPENDENCY_OUTPUT_GONE})


class CheckPurpose(StrEnum):
    """Why the files of a job's finished work are checked. The values are stored."""

    FIND_OUTDATED = "FindOutdated"
    RERUN_OUTDATED = "RerunOutdated"  # the same check, after which all that is outdated is queued again
    BEFORE_QUEUED_WORK = "BeforeQueuedWork"  # only of the outputs on which queued sub-tasks depend
    FOR_TEMPORARIES = "ForTemporaries"  # only of the temporary ones among those, as before a retry

    @property
    def is_full(self) -> bool:
        """Whether the check is of all of the job's files, and not just of those that queued work needs."""
        return self in (CheckPurpose.FIND_OUTDATED, CheckPurpose.RERUN_OUTDATED)


class Outdating(StrEnum):
    """Why a finished sub-task is outdated. The codes are public."""

    EDITED = "Edited"
    ROW_CORRECTED = "RowCorrected"
    UPSTREAM_RAN = "UpstreamRan"
    INPUT_CHANGED = "InputChanged"
    OUTPUT_GONE = "OutputGone"
    CHANGED_SINCE_IT_RAN = "ChangedSinceItRan"  # the first release did not store whether the row or upstream


OUTDATING_SENTENCES = {
    Outdating.EDITED: "an edit has changed what it would run",
    Outdating.ROW_CORRECTED: "its row has been corrected",
    Outdating.UPSTREAM_RAN: "something that it depends on ran after it",
    Outdating.INPUT_CHANGED: "one of its inputs has changed",
    Outdating.OUTPUT_GONE: "one of its outputs is gone",
    Outdating.CHANGED_SINCE_IT_RAN: "its row has been corrected, or something that it depends on ran after it",
}


class NodeState(StrEnum):
    ONLINE = "Online"
    DRAINING = "Draining"
    OFFLINE = "Offline"
    UNREACHABLE = "Unreachable"


class NodeReason(StrEnum):
    """Why a node is in its state. A node that is quarantined or in the recovery hold has a `Reason` instead."""

    READY = "Ready"
    RUNNER_AWAY = "RunnerAway"
    DISCONNECTED = "Disconnected"
    LOST = "Lost"
    NOT_JOINED = "NotJoined"
    REFUSED = "Refused"
    PROVISIONING = "Provisioning"
    RETURNING = "Returning"
    REMOVED = "Removed"
    BY_HAND = "ByHand"
    DESIRED_STATE = "DesiredState"
    TEMPLATE_MISSING = "TemplateMissing"
    WINDOW_CLOSING = "WindowClosing"
    WINDOW_CLOSED = "WindowClosed"
    USER_ACTIVE = "UserActive"


# What a sub-task's reason means, where no attempt has a more exact message.
SUBTASK_SENTENCES = {
    Reason.WAITING_FOR_RESOURCES: "waits for its turn",
    Reason.WAITING_FOR_DEPENDENCY: "waits for the tasks it depends on",
    Reason.WAITING_FOR_READERS: "waits to make its temporary outputs again until no running sub-task reads them",
    Reason.RETRY_DELAY: "waits for its retryDelay",
    Reason.WAITING_FOR_RELEASE: "will run when the job leaves its node",
    Reason.NODE_EXCLUDED: "was stopped, because its node was excluded",
    Reason.NODE_OFFLINE: "was stopped, because its node was taken offline",
    Reason.WINDOW_CLOSED: "was stopped, because its node's window closed",
    Reason.USER_ACTIVE: "was stopped, because its node's user came back",
    Reason.PREEMPTED: "was stopped, to make room for another job",
    Reason.BELOW_MINIMUM: "was stopped, because the job fell below its minimum",
    Reason.NODE_LOST: "was lost with its node",
    Reason.IN_DOUBT: "may have run while the database was behind; if it has not, requeue it",
    Reason.NOT_NEEDED: "was stopped, because the job no longer needed it there",
    Reason.STARTING: "is about to start",
    Reason.RUNNING: "is running",
    Reason.SUCCEEDED: "succeeded",
    Reason.FINISHED_BY_REQUEST: "was told to finish",
    Reason.RUN_TIME_EXCEEDED: "ran out of run time",
    Reason.OUT_OF_MEMORY: "went over its memory limit",
    Reason.DEPENDENCY_FAILED: "did not run, because a task it depends on did not succeed",
    Reason.DEPENDENCY_OUTPUT_GONE: "did not run, because an output of a task it depends on is gone",
    Reason.CANCELED: "was canceled",
    Reason.FORCE_CANCELED: "was canceled by force",
    Reason.JOB_FAILED: "was stopped, because another sub-task failed the job",
    Reason.MANIFEST_REMOVED: "was canceled, because the job's manifest was removed",
    Reason.REMOVED: "was canceled, because it was removed from the job",
    Reason.SUPERSEDED: "was stopped, to run again",
}

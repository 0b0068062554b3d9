"""The reasons that events give. They are public, as the `reason` of `get events`."""

from enum import StrEnum

from orchestrator.model.states import NodeState, State


class EventReason(StrEnum):
    # A user's command, named after its class:
    SUBMIT_DRAFT = "SubmitDraft"
    ADD_TASK = "AddTask"
    EDIT_TASK = "EditTask"
    CANCEL = "Cancel"
    FINISH = "Finish"
    REQUEUE = "Requeue"
    RERUN = "Rerun"
    HOLD = "Hold"
    RESUME = "Resume"
    MODIFY = "Modify"

    # Something that the controller did or saw:
    ACTIVATION_DENIED = "ActivationDenied"
    ADOPTED = "Adopted"
    AT_RISK = "AtRisk"
    CLOCK_WENT_BACK = "ClockWentBack"
    DUE = "Due"
    EDIT_REFUSED = "EditRefused"
    FILES_CHECKED = "FilesChecked"
    FILES_NOT_CHECKED = "FilesNotChecked"
    INVALID = "Invalid"
    JOINED = "Joined"
    LATE = "Late"
    LEARNED = "Learned"
    MANIFEST_REMOVED = "ManifestRemoved"
    MOVED = "Moved"
    NODE_CLEARED = "NodeCleared"
    NODE_EXCLUDED = "NodeExcluded"
    NODE_LOST = "NodeLost"
    NODE_RELEASE_FAILED = "NodeReleaseFailed"
    NODE_SUSPECTED = "NodeSuspected"
    NOT_DELIVERED = "NotDelivered"
    NOT_ENFORCED = "NotEnforced"
    OLD_RUNNER = "OldRunner"
    PAUSED = "Paused"
    PREEMPTED = "Preempted"
    PROVISIONING = "Provisioning"
    PROVISIONING_FAILED = "ProvisioningFailed"
    QUARANTINED = "Quarantined"
    READY = "Ready"
    RECOVERED = "Recovered"
    RECOVERY_HOLD = "RecoveryHold"
    REFUSED = "Refused"
    RELEASED = "Released"
    REMOVAL_HELD = "RemovalHeld"
    RESUMED = "Resumed"
    RETRIED = "Retried"
    SET_BY_HAND = "SetByHand"
    SUB_TASK_FAILED = "SubTaskFailed"
    TIME_QUEUED = "TimeQueued"
    TIME_SKIPPED = "TimeSkipped"
    TIMES_MISSED = "TimesMissed"
    TROUBLE = "Trouble"
    UPDATED = "Updated"
    VALID = "Valid"
    WAITING = "Waiting"
    WARNING = "Warning"


# An event that marks a change of state gives the new state as its reason.
AnyEventReason = EventReason | State | NodeState

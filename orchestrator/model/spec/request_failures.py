"""The sentences for sub-tasks that fail for what they ask for, and so have no attempt to carry a message."""

from orchestrator.model.states import Reason

_SENTENCES = {
    Reason.INVALID_REQUEST: "has a request that cannot be worked out: {}",
    Reason.NEVER_FITS: "needs {}, which no node that the job may use can ever give",
    Reason.OVER_JOB_LIMIT: (
        "needs {}, which is more than the job's resources.max or the Cluster's licences and user limits allow"
    ),
}
REQUEST_FAILURES = frozenset(_SENTENCES)


def failure_message(reason: Reason, detail: str) -> str:
    """Returns the message for one of REQUEST_FAILURES. `detail` is the request, or why it could not be worked out."""
    return _SENTENCES[reason].format(detail)

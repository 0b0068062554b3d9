"""What policy has made of a job that was just submitted."""

from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.states import Reason, State

VERDICT_WITHIN = 3.0  # a refusal is worth a short wait, but a slow filter must not hold up whoever submits


def is_with_filter(record: JobRecord) -> bool:
    return record.state is State.SUBMITTED and record.reason is Reason.WAITING_FOR_FILTER

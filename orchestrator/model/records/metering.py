"""Enters jobs and attempts in the ledger that reports read."""

from orchestrator.model.records.jobs import Attempt, JobRecord
from orchestrator.model.records.usage import Ledger, UsageAccount, enter_cores, entry
from orchestrator.model.states import State


def enter_start(ledger: Ledger, job: JobRecord, now: float) -> None:
    usage = entry(ledger, _account_of(job), now)
    wait = max(now - job.submitted_at, 0.0)
    usage.jobs_started += 1
    usage.total_wait += wait
    usage.longest_wait = max(usage.longest_wait, wait)


def enter_end(ledger: Ledger, job: JobRecord, now: float, sign: int = 1) -> None:
    """Counts a job's end. With a `sign` of -1, it takes that back."""
    usage = entry(ledger, _account_of(job), now)
    match job.state:
        case State.FINISHED:
            usage.jobs_finished += sign
        case State.FAILED:
            usage.jobs_failed += sign
        case State.CANCELED:
            usage.jobs_canceled += sign


def enter_attempt(
    ledger: Ledger, job: JobRecord, attempt: Attempt, end: float, outcome: State | None = None, sign: int = 1
) -> None:
    """Counts an attempt's cores and its `outcome`, the sub-task's state afterwards. A `sign` of -1 takes them back."""
    if attempt.is_metered and attempt.started_at is not None:
        start = max(attempt.started_at, attempt.metered_until)
        for _, node, size in attempt.parts:
            enter_cores(ledger, _account_of(job), sign * size.cores, start, end)
            enter_cores(ledger, _account_of_node(node), sign * size.cores, start, end)
    if outcome:
        for account in (_account_of(job), _account_of_node(attempt.node)):
            usage = entry(ledger, account, end)
            match outcome:
                case State.FINISHED:
                    usage.subtasks_finished += sign
                case State.FAILED:
                    usage.subtasks_failed += sign
                case State.CANCELED:
                    usage.subtasks_canceled += sign


def _account_of(job: JobRecord) -> UsageAccount:
    return False, job.source.owner, job.project


def _account_of_node(node: str) -> UsageAccount:
    return True, node, ""

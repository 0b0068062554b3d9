"""Which of a job's sub-tasks have ended, in so little space that a client can ask after every change."""

from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.records.mixes import SubtaskStatus
from orchestrator.model.states import ENDED, State
from orchestrator.store.reader import Reader
from orchestrator.views.answers import Answer
from orchestrator.views.tasks import select_tasks


class EndedSpan(Answer):
    """Neighbours in the list of all of a job's sub-tasks."""

    offset: int
    count: int


class EndedView(Answer):
    """The sub-tasks that have ended. Their offsets stay the same for as long as `revision` and `total` do."""

    items: list[EndedSpan]
    revision: int
    total: int
    job_has_ended: bool


def ended_view(reader: Reader, job: JobRecord) -> EndedView:
    spans: list[EndedSpan] = []
    offset = 0
    for task in select_tasks(reader, job):
        for first, last, status in task.ranges.mapped(_ended_or_not):
            count = last - first + 1
            if status.state in ENDED and spans and spans[-1].offset + spans[-1].count == offset:
                spans[-1].count += count
            elif status.state in ENDED:
                spans.append(EndedSpan(offset, count))
            offset += count
    return EndedView(spans, job.revision, offset, job.state in ENDED)


def _ended_or_not(status: SubtaskStatus) -> SubtaskStatus:
    """Leaves two statuses, so that scattered failures do not cost a step each."""
    return SubtaskStatus(State.FINISHED if status.state in ENDED else State.QUEUED)

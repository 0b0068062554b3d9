"""The notifications that are owed. Each is stored with the event that caused it, and deleted once it is delivered."""

from collections.abc import Iterable

from msgspec import Struct

from orchestrator.model.records.jobs import Counts
from orchestrator.model.spec.notifications import NotifyEvent, NotifyRule
from orchestrator.model.states import Reason, State

FAILURES_NAMED = 20


class FailedItem(Struct, frozen=True):
    """A sub-task that has failed for good."""

    label: str  # such as "align/3"
    item: str | None  # the key of its item, in a sweep over items
    reason: Reason
    task_id: int
    subtask: int
    attempt: int  # the number of its last one, or 0 if it failed for its request before it had any


class JobFacts(Struct, frozen=True):
    """A job as it stood when something happened to it."""

    name: str
    id: int
    owner: str
    state: State
    reason: Reason
    counts: Counts
    scheduled_time: float | None = None
    deadline: float | None = None
    estimated_end: float | None = None
    failures: list[FailedItem] = []  # up to FAILURES_NAMED of those that failed by themselves

    @property
    def first_attempted(self) -> FailedItem | None:
        """The first of the failures that had an attempt, and so may have a log."""
        return next((failure for failure in self.failures if failure.attempt), None)


class Occurrence(Struct, frozen=True):
    """Something that people may want to be told of."""

    id: str  # the same on every channel, and at every try
    event: NotifyEvent
    time: float
    kind: str  # of what it is about, such as Job, Node or File
    name: str
    message: str
    job: JobFacts | None = None


class Notice(Struct, frozen=True):
    """An occurrence that is owed to one channel."""

    occurrence: Occurrence
    channel: str
    to: list[str]
    reached: list[str] = []  # those of `to` who have got it, while the others are tried again

    @property
    def key(self) -> str:
        """What the notice is stored under."""
        return " ".join([self.occurrence.id, self.channel, *self.to])


def notices_for(occurrence: Occurrence, rules: Iterable[NotifyRule]) -> list[Notice]:
    """Returns a notice for each of these rules, but none that would tell the same recipient twice on one channel."""
    told: dict[str, set[str]] = {}
    notices = []
    for rule in rules:
        is_new_channel = rule.channel not in told
        earlier = told.setdefault(rule.channel, set())
        to = [recipient for recipient in dict.fromkeys(rule.to) if recipient not in earlier]
        earlier.update(to)
        if to or is_new_channel:
            notices.append(Notice(occurrence, rule.channel, to))
    return notices

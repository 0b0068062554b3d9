"""Words occurrences for people, as plain text, and for programs, as JSON."""

import re
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from orchestrator.model.records.notices import FAILURES_NAMED, FailedItem, JobFacts, Occurrence
from orchestrator.model.spec.notifications import NotifyEvent
from orchestrator.model.spec.specs import digest
from orchestrator.model.states import Reason
from orchestrator.model.values import local_time, pluralize

TOLD_IN_FULL = 10  # in a combined message. The others get a line each

_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LONGEST_LINE = 300
_LONGEST_SUBJECT = 150
_NAMES_IN_SUMMARY = 3  # for each event
_GOOD_NEWS = (NotifyEvent.STARTED, NotifyEvent.FINISHED, NotifyEvent.RECOVERED)
_HEADLINES = {
    NotifyEvent.STARTED: "has started",
    NotifyEvent.FINISHED: "has finished",
    NotifyEvent.FAILED: "has failed",
    NotifyEvent.CANCELED: "was canceled",
    NotifyEvent.FIRST_FAILURE: "has had its first failure",
    NotifyEvent.RECOVERED: "has recovered",
    NotifyEvent.MISSED: "has missed a scheduled time",
    NotifyEvent.EDIT_REFUSED: "had an edit refused",
    NotifyEvent.AT_RISK: "may miss its deadline",
    NotifyEvent.LATE: "is late",
    NotifyEvent.NODE_LOST: "is lost",
    NotifyEvent.FILE_INVALID: "is invalid",
    NotifyEvent.REMOVAL_HELD: "has lost its manifest",
    NotifyEvent.CONTROLLER_TROUBLE: "is in trouble",
    NotifyEvent.TEST: "works",
}
_PAGES = {
    NotifyEvent.NODE_LOST: "/nodes",
    NotifyEvent.FILE_INVALID: "/folder",
    NotifyEvent.REMOVAL_HELD: "/folder",
}


class Site(NamedTuple):
    """What messages say about the cluster that sends them."""

    name: str
    url: str | None
    timezone: str | None


class FailureLog(NamedTuple):
    """How a job's first failure ended."""

    message: str
    node: str
    stream: str
    lines: list[str]


class Message(NamedTuple):
    id: str
    time: float
    subject: str
    text: str
    json: bytes  # of its first occurrence. The channels that use it never combine


def compose(occurrences: list[Occurrence], logs: dict[str, FailureLog], to: list[str], site: Site) -> Message:
    """Words one message. `logs` holds what is known of first failures, by the ids of the occurrences."""
    first = occurrences[0]
    if len(occurrences) == 1:
        text = _in_full(first, logs.get(first.id), site)
        return Message(first.id, first.time, _subject(site, _headline(first)), text, _as_json(first, text, to, site))
    summary = _summary(occurrences)
    detailed = most_telling(occurrences)
    sections = [
        f"{len(occurrences):,} notices. {summary}",
        *(_in_full(one, logs.get(one.id), site) for one in detailed),
    ]
    told = {occurrence.id for occurrence in detailed}
    if others := [occurrence for occurrence in occurrences if occurrence.id not in told]:
        lines = (_one_line(f"{_headline(one)}: {one.message}") + f" [{one.id}]" for one in others)
        sections.append("\n".join([f"And {len(others):,} more:", *lines]))
    text = "\n\n----\n\n".join(section.rstrip("\n") for section in sections) + "\n"
    message_id = f"msg_{digest([occurrence.id for occurrence in occurrences])}"
    return Message(message_id, occurrences[-1].time, _subject(site, summary), text, b"")


def most_telling(occurrences: list[Occurrence]) -> list[Occurrence]:
    """Returns those that a combined message tells in full, with bad news before good."""
    return _bad_news_first(occurrences)[:TOLD_IN_FULL]


def _bad_news_first(occurrences: list[Occurrence]) -> list[Occurrence]:
    return sorted(occurrences, key=lambda one: one.event in _GOOD_NEWS)


def _summary(occurrences: list[Occurrence]) -> str:
    """Returns a line such as "Failed: a, b, c and 7 more; Finished: d"."""
    by_event: dict[NotifyEvent, list[str]] = {}
    for occurrence in _bad_news_first(occurrences):
        by_event.setdefault(occurrence.event, []).append(occurrence.name)
    parts = []
    for event, names in by_event.items():
        shown = list(dict.fromkeys(names))[:_NAMES_IN_SUMMARY]
        more = len(names) - len(shown)
        parts.append(f"{event}: {', '.join(shown)}" + (f" and {more:,} more" if more else ""))
    return _printable("; ".join(parts))


def _subject(site: Site, summary: str) -> str:
    return _one_line(f"[{site.name}] {summary}")[:_LONGEST_SUBJECT]


def _headline(occurrence: Occurrence) -> str:
    job = occurrence.job
    subject = f"{job.name} (job {job.id})" if job else f"{occurrence.kind} {occurrence.name}"
    return f"{occurrence.event}: {subject} {_HEADLINES[occurrence.event]}"


def _in_full(occurrence: Occurrence, log: FailureLog | None, site: Site) -> str:
    job = occurrence.job
    facts = {"Time": local_time(occurrence.time, site.timezone)} | (_facts_of(job, site) if job else {})
    paragraphs = [
        [_headline(occurrence), _printable(occurrence.message)],
        [f"{label}: {value}" for label, value in facts.items()],
    ]
    if job and job.failures:
        paragraphs.append(_failed_items(job))
        if log and job.first_attempted:
            paragraphs.append(_first_failure(job.first_attempted, log))
    link = _link(occurrence, site)
    look = link or (f"orchestrator describe job {job.id}" if job else "orchestrator status")
    paragraphs.append([f"See: {look}", f"Id: {occurrence.id}"])
    return "\n\n".join("\n".join(map(_printable, lines)) for lines in paragraphs) + "\n"


def _facts_of(job: JobFacts, site: Site) -> dict[str, str]:
    counts = ", ".join(f"{number:,} {state}" for state, number in _counts(job).items() if number)
    times = {"Scheduled for": job.scheduled_time, "Deadline": job.deadline, "Estimated end": job.estimated_end}
    state = job.state.value if job.reason is Reason.RUNNING else f"{job.state} ({job.reason})"
    facts = {"State": state, "Sub-tasks": counts or "none", "Owner": job.owner}
    return facts | {label: local_time(time, site.timezone) for label, time in times.items() if time is not None}


def _counts(job: JobFacts) -> dict[str, int]:
    return {state: getattr(job.counts, state) for state in ("queued", "running", "finished", "failed", "canceled")}


def _failed_items(job: JobFacts) -> list[str]:
    lines = ["Failed:", *(f"  {_one_line(_name_of(failure))}: {failure.reason}" for failure in job.failures)]
    if (more := job.counts.failed - len(job.failures)) > 0:
        why = " as a result" if len(job.failures) < FAILURES_NAMED else ""
        lines.append(f"  and {pluralize(more, 'other')}{why}; see: orchestrator get tasks {job.id}")
    return lines


def _first_failure(failure: FailedItem, log: FailureLog) -> list[str]:
    heading = _one_line(f"{_name_of(failure)} {log.message}, on {log.node}")
    if not log.lines:
        return [heading]
    stream = "standard error" if log.stream == "stderr" else "standard output"
    return [f"{heading}. The end of its {stream}:", *(f"  | {_one_line(line)}" for line in log.lines)]


def _name_of(failure: FailedItem) -> str:
    return failure.label if failure.item is None else f"{failure.label} ({failure.item})"


def _link(occurrence: Occurrence, site: Site) -> str | None:
    page = f"/jobs/{occurrence.job.id}" if occurrence.job else _PAGES.get(occurrence.event, "/")
    return site.url + page if site.url else None


def _as_json(occurrence: Occurrence, text: str, to: list[str], site: Site) -> bytes:
    job = occurrence.job
    data = {
        "id": occurrence.id,
        "event": occurrence.event,
        "time": datetime.fromtimestamp(occurrence.time, UTC).isoformat(timespec="milliseconds"),
        "cluster": site.name,
        "kind": occurrence.kind,
        "name": _printable(occurrence.name),
        "job": _job_data(job) if job else None,
        "url": _link(occurrence, site),
        "to": to,
        "text": text,
    }
    return msgspec.json.encode(data)


def _job_data(job: JobFacts) -> dict[str, object]:
    return {
        "name": job.name,
        "id": job.id,
        "state": job.state,
        "reason": job.reason,
        "counts": _counts(job),
        "owner": job.owner,
        "failures": [{"subtask": one.label, "item": one.item, "reason": one.reason} for one in job.failures],
    }


def _one_line(text: str) -> str:
    return _printable(text[:_LONGEST_LINE])


def _printable(text: str) -> str:
    """Replaces line breaks and control characters, so that users' text cannot pass for a line of the message's own."""
    return _CONTROL.sub(" ", text)

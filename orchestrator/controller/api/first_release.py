"""Spells out stored tasks for a command of the first release, which knows neither mixes nor picks."""

from msgspec.structs import replace

from orchestrator.model.records.jobs import StoredJob, StoredTask
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.picks import Picks
from orchestrator.model.records.sweep_numbers import Segment
from orchestrator.model.records.transfers import Snapshot
from orchestrator.views.runs import Runs


def unpacked_snapshot(snapshot: Snapshot) -> Snapshot:
    return replace(snapshot, jobs=[unpacked_job(job) for job in snapshot.jobs])


def unpacked_job(job: StoredJob) -> StoredJob:
    return replace(job, tasks=[unpacked_task(task) for task in job.tasks])


def unpacked_task(task: StoredTask) -> StoredTask:
    """Returns the same task with plain runs in place of mixes, and plain segments in place of picks."""
    return StoredTask(task.record, _without_picks(task.numbering), list(Runs.stored(task.runs)))


def _without_picks(numbering: Numbering) -> Numbering:
    picks = {place: Picks(packed, numbering.sweeps[place].size) for place, packed in numbering.picks.items()}
    segments = []
    for segment in numbering.segments:
        if segment.sweep not in picks:
            segments.append(segment)
            continue
        number = segment.first
        for low, high in picks[segment.sweep].stretches(segment.position, segment.position + segment.length - 1):
            length = high - low + 1
            segments.append(Segment(number, length, segment.sweep, low))
            number += length
    return Numbering(numbering.sweeps, segments)

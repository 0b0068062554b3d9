"""Spells out stored tasks for a command of the first release, which knows no mixes, picks or frame lists."""

from msgspec.structs import replace

from orchestrator.model.records.jobs import StoredJob, StoredTask
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.picks import Picks
from orchestrator.model.records.sweep_numbers import Segment
from orchestrator.model.records.transfers import Snapshot
from orchestrator.model.spec.sweeps import FrameSweep, RangeSweep, Sweep
from orchestrator.views.status_ranges import StatusRanges


def unpacked_snapshot(snapshot: Snapshot) -> Snapshot:
    return replace(snapshot, jobs=[unpacked_job(job) for job in snapshot.jobs])


def unpacked_job(job: StoredJob) -> StoredJob:
    return replace(job, tasks=[unpacked_task(task) for task in job.tasks])


def unpacked_task(task: StoredTask) -> StoredTask:
    """Returns the same task with plain runs in place of mixes, and plain segments in place of picks."""
    return StoredTask(task.record, _without_picks(task.numbering), list(StatusRanges.stored(task.ranges)))


def _as_ranges(numbering: Numbering) -> Numbering:
    sweeps: list[Sweep] = []
    segments = []
    number = 1
    for indexes in numbering.index_ranges(1, numbering.size):
        segments.append(Segment(number, len(indexes), len(sweeps), 0))
        sweeps.append(RangeSweep(indexes[0], indexes[-1], indexes.step))
        number += len(indexes)
    return Numbering(sweeps, segments)


def _without_picks(numbering: Numbering) -> Numbering:
    if any(isinstance(sweep, FrameSweep) for sweep in numbering.sweeps):
        return _as_ranges(numbering)
    picks = {place: Picks(packed, numbering.sweeps[place].size) for place, packed in numbering.picks.items()}
    segments = []
    for segment in numbering.segments:
        if segment.sweep not in picks:
            segments.append(segment)
            continue
        number = segment.first
        for low, high in picks[segment.sweep].spans(segment.position, segment.position + segment.length - 1):
            length = high - low + 1
            segments.append(Segment(number, length, segment.sweep, low))
            number += length
    return Numbering(numbering.sweeps, segments)

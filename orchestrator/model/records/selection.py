"""Finds the sub-tasks of one task that a target names: by an index, by ranges of indexes, or by an item."""

import re
from collections.abc import Callable
from typing import NamedTuple

from orchestrator.model.errors import NotFound
from orchestrator.model.number_sets import NO, YES, Numbers, as_flags, blank
from orchestrator.model.records.item_keys import numbers_with_field, numbers_with_key
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.overlaps import covered
from orchestrator.model.spec.frame_lists import parse_entries, parse_frames
from orchestrator.model.spec.frame_sets import FrameSet
from orchestrator.model.spec.specs import TaskKind
from orchestrator.model.spec.sweeps import FrameSweep, RangeSweep
from orchestrator.model.targets import Target, as_index

_FIRST_FRAME = re.compile("-?[0-9]{1,15}")


class Searched(NamedTuple):
    """A task whose sub-tasks are searched."""

    name: str
    kind: TaskKind
    numbering: Numbering
    size: int  # the numbering of a node task goes on for ever, so this says how many sub-tasks there are


def named_numbers(task: Searched, target: Target) -> Numbers:
    """Returns the sub-tasks that a target names, even if they have been removed. Any frame of a chunk names it."""
    if not task.size:
        return Numbers()
    if target.item is not None:
        return _with_item(task, target.item)
    if target.indexes is not None:
        return _with_indexes(task, parse_frames(target.indexes))
    return Numbers.between(1, task.size) if target.index is None else _with_index(task, target.index)


def present_numbers(task: Searched, target: Target, job: str, present: Callable[[Numbers], Numbers]) -> Numbers:
    """Returns the named sub-tasks that `present` keeps. Raises NotFound if the target's indexes are not there.

    A range stands for whichever of its indexes the task has, but an index that stands alone must be one of them.
    """
    numbers = present(named_numbers(task, target))
    remedy = f"see: orchestrator get tasks {job}"
    if target.index is not None and not numbers:
        raise NotFound(f"{task.name} has no index {target.index}", remedy)
    if target.indexes is not None:
        is_present = numbers.flags(task.size)
        for entry in parse_entries(target.indexes):
            if len(entry) == 1:
                one = _with_index(task, entry.start)
                if not one or is_present[one.first - 1 : one.first] != YES:
                    raise NotFound(f"{task.name} has no index {entry.start}", remedy)
        if not numbers:
            raise NotFound(f"{task.name} has no index in {target.indexes[:80]}", remedy)
    return numbers


def no_such_item(job: str, target: Target) -> NotFound:
    assert target.item is not None
    place = job if target.task is None else f"{job}/{target.task}"
    remedy = f"see: orchestrator get tasks {place} --columns task,index,item"
    return NotFound(f'{place} has no item "{target.item[:80]}"', remedy)


def _with_index(task: Searched, index: int) -> Numbers:
    number = task.numbering.number_holding(index)
    return Numbers(number, 1) if number and number <= task.size else Numbers()


def _with_indexes(task: Searched, indexes: FrameSet) -> Numbers:
    wanted = FrameSweep(indexes)
    if task.kind is not TaskKind.RANGE:
        return Numbers.flagged(covered(RangeSweep(1, task.size), [wanted]))
    numbering = task.numbering
    numbers = Numbers.flagged(numbering.matching(wanted).numbers())
    if sweep := numbering.chunked_sweep:
        numbers |= Numbers.flagged(numbering.matching(sweep).numbers(_chunks_with(sweep, wanted)))
    return numbers


def _chunks_with(sweep: FrameSweep, wanted: FrameSweep) -> bytearray:
    """Flags the chunks that have any of the wanted frames."""
    frames = covered(FrameSweep(sweep.frames), [wanted])
    chunks = blank(0)
    for starts in sweep.chunk_starts:
        # Each slice holds one frame of every chunk. The last chunk may be short.
        bits = 0
        for offset in range(min(sweep.chunk, starts.stop - starts.start)):
            bits |= int(frames[starts.start + offset : starts.stop : starts.step].ljust(len(starts), NO), 2)
        chunks += as_flags(bits, len(starts))
    return chunks


def _with_item(task: Searched, key: str) -> Numbers:
    numbering = task.numbering
    if task.kind is TaskKind.ITEMS:
        return Numbers.among(numbers_with_key(numbering, key)) or numbers_with_field(numbering, key)
    if task.kind is not TaskKind.RANGE:
        return Numbers()
    # The comparisons are exact, so that the sample 007 of another task is not this one's frame 7.
    index = as_index(key)
    if index is not None and str(index) == key:
        return _with_index(task, index)
    first_frame = _FIRST_FRAME.match(key)
    chunk = _with_index(task, int(first_frame[0])) if first_frame else Numbers()
    return chunk if chunk and numbering.item(chunk.first) == key else Numbers()

"""Keeps the results of the sub-tasks that an edit does not change.

A finished sub-task is up to date while it carries its task's command hash. When an edit changes the hash, those that
would render as they did before are given the new one. The effort is bounded, and what it does not reach is outdated.
"""

from collections.abc import Collection, Hashable
from itertools import islice
from typing import TYPE_CHECKING

from msgspec.structs import replace

from orchestrator.core.state import timetables
from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.number_sets import Numbers, Span
from orchestrator.model.records.jobs import Attempt
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.subtasks import SubtaskStatus
from orchestrator.model.spec.specs import Program, TaskSpec, item_fields_of
from orchestrator.model.spec.task_files import FILE_FIELDS
from orchestrator.model.states import State
from orchestrator.placeholders.program import RUN_FIELDS, Setting

if TYPE_CHECKING:
    from orchestrator.placeholders.comparison import Comparison, Rendering

MOST_RENDERED = 20_000
MOST_LOOKED_AT = 200_000
MOST_CORRECTED_ROWS_RENDERED = 2_000
# Most edits change every sub-task, so a few that all differ speak for a long sweep.
_MOST_JUDGED_IN_FULL = 1_000
_SAMPLES = 100
_MOST_INDEX_RANGES = 10_000


def carry_over(world: World, job: Job, task: Task, spec: TaskSpec) -> None:
    """Gives the new command hash to the finished sub-tasks that the new spec would run as they were run."""
    by_hash = task.subtasks.grouped(task.numbers, _hash_of_result)
    for command_hash, program in task.record.earlier_programs.items():
        if command_hash != spec.command_hash and (finished := by_hash.get(command_hash)):
            comparison = _compare(program, spec.program, setting_of(world, job, task))
            same = _rendering_alike(comparison, task.numbering, finished)
            job.change(task, lambda status: replace(status, command_hash=spec.command_hash), same)


def is_same_for_all(world: World, job: Job, task: Task, old: TaskSpec, new: TaskSpec) -> bool:
    """Says whether an edit leaves every sub-task's command, files and environment as they were."""
    return _compare(old.program, new.program, setting_of(world, job, task), (*RUN_FIELDS, *FILE_FIELDS)).is_same_for_all


def hash_for_result(world: World, job: Job, task: Task, attempt: Attempt) -> str:
    """Returns the command hash under which an attempt's result stands, given the edits made while it ran."""
    spec = task.spec
    program = task.record.earlier_programs.get(attempt.command_hash)
    if spec is None or program is None or attempt.command_hash == spec.command_hash:
        return attempt.command_hash
    comparison = _compare(program, spec.program, setting_of(world, job, task))
    is_same = _rendering_alike(comparison, task.numbering, Numbers(attempt.subtask, 1))
    return spec.command_hash if is_same else attempt.command_hash


def changed_by_correction(
    world: World, job: Job, task: Task, new_spec: TaskSpec, before: Numbering, corrections: dict[str, Numbers]
) -> Numbers:
    """Returns the sub-tasks whose results, or running attempts, would differ now that their rows have been corrected.

    Each is judged by the version of the task that it was given, since an edit may bring that version back.
    """
    specs = filter(None, (task.spec, new_spec))
    programs = task.record.earlier_programs | {spec.command_hash: spec.program for spec in specs}
    by_hash = task.subtasks.grouped(Numbers.union(corrections.values()), _hash_of_result)
    unfinished = by_hash.pop(None, Numbers())
    running = {attempt.command_hash for attempt in task.active_attempts_in(unfinished)}
    for command_hash in running | {(task.spec or new_spec).command_hash}:
        by_hash[command_hash] = by_hash.get(command_hash, Numbers()) | unfinished
    changed = []
    for version, numbers in by_hash.items():
        program = programs.get(version or "")
        fields = item_fields_of(program) if program else frozenset()
        if program is None or not fields:
            changed.append(numbers)
            continue
        read = numbers & Numbers.union(some for field, some in corrections.items() if field in fields)
        if read:
            changed.append(_rendered_otherwise(rendering_of(program, setting_of(world, job, task)), before, task, read))
    return Numbers.union(changed)


def _rendered_otherwise(version: "Rendering", before: Numbering, task: Task, corrected: Numbers) -> Numbers:
    if len(corrected) > MOST_CORRECTED_ROWS_RENDERED or version.mixes_item_with_unknowns:
        return corrected
    changed = []
    for number in corrected.each():
        old = version.texts(number, before.item(number))
        if old is None or old != version.texts(number, task.numbering.item(number)):
            changed.append(number)
    return Numbers.among(changed)


def _hash_of_result(status: SubtaskStatus) -> str | None:
    return status.command_hash if status.state is State.FINISHED else None


def setting_of(world: World, job: Job, task: Task) -> Setting:
    scheduled_time = timetables.text_of(world, job, job.record.scheduled_time)
    return Setting(job.record.name, job.id, job.record.run, task.record.name, "", scheduled_time)


def rendering_of(program: Program, setting: Setting, fields: Collection[str] = RUN_FIELDS) -> "Rendering":
    from orchestrator.placeholders.comparison import Rendering  # it loads Jinja, and only an edit needs it

    return Rendering(program, setting, fields)


def _compare(old: Program, new: Program, setting: Setting, fields: Collection[str] = RUN_FIELDS) -> "Comparison":
    from orchestrator.placeholders.comparison import Comparison

    return Comparison(old, new, setting, fields)


def _rendering_alike(comparison: "Comparison", numbering: Numbering, numbers: Numbers) -> Numbers:
    """Returns those of these sub-tasks that are known to render alike in both versions."""
    if not comparison.is_possible:
        return Numbers()
    if comparison.is_same_for_all:
        return numbers
    if comparison.changes_common_text and len(numbers) > _MOST_JUDGED_IN_FULL:
        samples = [*islice(numbers.each(), _SAMPLES), numbers.last]
        if not any(_renders_alike(comparison, numbering, number) for number in samples):
            return Numbers()
    proven = _proven_alike(comparison, numbering) & numbers
    return proven | _rendered_alike(comparison, numbering, numbers - proven)


def _renders_alike(comparison: "Comparison", numbering: Numbering, number: int) -> bool:
    return comparison.renders_alike(numbering.index(number), numbering.item(number))


def _proven_alike(comparison: "Comparison", numbering: Numbering) -> Numbers:
    """Returns the sub-tasks whose indexes lie in intervals for which the two versions simplify to the same."""
    index_ranges = list(islice(numbering.index_ranges(1, numbering.size), _MOST_INDEX_RANGES))
    lowest = min(indexes.start for indexes in index_ranges)
    highest = max(indexes.stop for indexes in index_ranges) - 1
    intervals = _joined(sorted(comparison.same_intervals(lowest, highest)))
    parts = []
    first_number = 1
    for indexes in index_ranges:
        for low, high in intervals:
            before = len(range(indexes.start, min(low, indexes.stop), indexes.step))
            up_to_high = len(range(indexes.start, min(high + 1, indexes.stop), indexes.step))
            if before < up_to_high:
                parts.append(Numbers.between(first_number + before, first_number + up_to_high - 1))
        first_number += len(indexes)
    return Numbers.union(parts)


def _joined(intervals: list[Span]) -> list[Span]:
    """Joins sorted intervals that touch."""
    joined: list[Span] = []
    for low, high in intervals:
        if joined:
            last_low, last_high = joined[-1]
            if last_high + 1 == low:
                joined[-1] = (last_low, high)
                continue
        joined.append((low, high))
    return joined


def _rendered_alike(comparison: "Comparison", numbering: Numbering, numbers: Numbers) -> Numbers:
    verdicts: dict[Hashable, bool] = {}
    alike = []
    for number in islice(numbers.each(), MOST_LOOKED_AT):
        index = numbering.index(number)
        item = numbering.item(number)
        case = comparison.case_of(index, item)
        if case not in verdicts:
            if len(verdicts) == MOST_RENDERED:
                break
            verdicts[case] = comparison.renders_alike(index, item)
        if verdicts[case]:
            alike.append(number)
    return Numbers.among(alike)

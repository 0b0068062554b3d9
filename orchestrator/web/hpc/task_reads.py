"""The operations that read tasks and sub-tasks.

A list is first made as blocks, each of which is a whole task or some of its sub-tasks. A block is stored as ranges, so
a page costs its own rows and not those of the whole sweep.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from orchestrator.hpcpack import values
from orchestrator.hpcpack.exporting import custom_properties
from orchestrator.hpcpack.properties import TASK_PROPERTIES
from orchestrator.hpcpack.states import TASK_STATES, subtask_state
from orchestrator.hpcpack.task_ids import instance_id, target_of
from orchestrator.model.errors import NotFound
from orchestrator.model.number_sets import Numbers
from orchestrator.model.spec.specs import Document, TaskKind
from orchestrator.model.states import State
from orchestrator.store.job_lists import ListedJob
from orchestrator.store.reader import Reader
from orchestrator.views.tasks import TaskView, select_tasks
from orchestrator.web.hpc import bodies, listing
from orchestrator.web.hpc.bodies import Array
from orchestrator.web.hpc.calls import Call
from orchestrator.web.hpc.job_reads import listed_job, named_values, named_variables
from orchestrator.web.hpc.listing import Paging
from orchestrator.web.hpc.task_rows import (
    Row,
    TaskDescriber,
    has_attempt,
    latest_possible_change,
    outputs,
    subtask_rows,
    whole_row,
)

_USUAL_PROPERTIES = ("TaskId", "Name", "State", "CommandLine", "ExitCode", "ParentJobId", "JobTaskId", "InstanceId")
_FILTERS: Mapping[str, Callable[[str], object]] = {
    "TaskState": listing.states_among(TASK_STATES),
    "TaskStates": listing.states_among(TASK_STATES),
    "TaskIds": listing.each_of(values.read_number),
    "TaskInstanceIds": listing.each_of(values.read_number),
    "ChangeTimeFrom": listing.read_timestamp,
}
# Sorting by these is sorting by TaskId: they are parts of it, or the same for all rows, or only on the nodes.
_IN_ORDER_OF_IDS = (None, "TaskId", "JobTaskId", "ParentJobId", "CreateTime", "SubmitTime", "Output")
_MOST_SORTED = 20_000  # rows, for a property that each sub-task has by itself

_Page = tuple[list[Row], list[dict[str, str]]]


class _Block(NamedTuple):
    task: TaskView
    is_whole: bool  # it is one row, for the task itself

    @property
    def size(self) -> int:
        return 1 if self.is_whole else self.task.counts().total()

    def rows(self, reader: Reader, skipped: int, count: int) -> Iterator[Row]:
        return iter([Row(self.task)]) if self.is_whole else subtask_rows(reader, self.task.after(skipped).first(count))


async def list_tasks(call: Call) -> Array:
    paging = Paging(call)
    names = listing.chosen_properties(call, TASK_PROPERTIES, _USUAL_PROPERTIES)
    wanted = listing.filters(call, _FILTERS)
    is_expanded = call.parameter("expandParametric", values.read_flag) is not False
    sort = listing.sort_property(call, "sortTasksBy", TASK_PROPERTIES)

    def read(reader: Reader) -> _Page:
        job = listed_job(call, reader)
        tasks = sorted(select_tasks(reader, job.record), key=lambda task: task.stored.record.id)
        blocks = _filtered(reader, job, [_block_of(task, is_expanded) for task in tasks], wanted)
        total = sum(block.size for block in blocks)
        describer = TaskDescriber(reader, job)
        found = _from_start_of_page(reader, describer, blocks, sort, paging)
        rows = found[: paging.size]
        last = rows[-1] if len(found) > len(rows) else None
        paging.report(total, last and (last.number or 0, last.task.stored.record.id))
        return rows, listing.bounded_page(describer.properties(row, names) for row in rows)

    return bodies.objects(await _with_outputs(call, await call.read(read), names))


async def get_task(call: Call) -> Array:
    names = listing.chosen_properties(call, TASK_PROPERTIES, TASK_PROPERTIES)

    def read(reader: Reader) -> _Page:
        job = listed_job(call, reader)
        target = target_of(call.job_id, reader.tasks(call.job_id), call.task_id, call.subtask_id)
        (task,) = select_tasks(reader, job.record, target)
        row = next(subtask_rows(reader, task), None) if target.names_subtasks else whole_row(reader, task)
        if row is None:
            raise NotFound(f"an edit has removed sub-task {call.subtask_id} of {task.name}")
        return [row], [TaskDescriber(reader, job).properties(row, names)]

    (found,) = await _with_outputs(call, await call.read(read), names)
    return bodies.properties(found)


async def get_variables(call: Call) -> Array:
    return named_variables(call, (await _declared_task(call)).get("env", {}))


async def get_custom_properties(call: Call) -> Array:
    return bodies.properties(named_values(call, custom_properties(await _declared_task(call))))


async def _declared_task(call: Call) -> Document:
    def read(reader: Reader) -> Document:
        job = call.job(reader)
        name = target_of(job.id, reader.tasks(job.id), call.task_id).task
        tasks: list[Document] = reader.versions(job.id).effective["spec"]["tasks"]
        return next(task for task in tasks if task["name"] == name)

    return await call.read(read)


async def _with_outputs(call: Call, page: _Page, names: Sequence[str]) -> list[dict[str, str]]:
    rows, described = page
    if "Output" not in names:
        return described
    return [one | {"Output": output} for one, output in zip(described, await outputs(call, rows), strict=True)]


def _block_of(task: TaskView, is_expanded: bool) -> _Block:
    """Returns a task's rows. One that has no sub-tasks yet, such as a NodePrep, stands for itself."""
    is_basic = task.stored.record.kind is TaskKind.BASIC
    return _Block(task, is_whole=not is_basic and not (is_expanded and task.counts().total()))


def _filtered(reader: Reader, job: ListedJob, blocks: list[_Block], wanted: dict[str, Any]) -> list[_Block]:
    if "TaskIds" in wanted:
        blocks = [block for block in blocks if block.task.stored.record.id in wanted["TaskIds"]]
    if "TaskInstanceIds" in wanted:
        blocks = [part for block in blocks for part in _with_instances(block, wanted["TaskInstanceIds"])]
    for name in wanted.keys() & {"TaskState", "TaskStates"}:
        blocks = [part for block in blocks for part in _in_states(block, wanted[name])]
    if (since := wanted.get("ChangeTimeFrom")) is not None:
        ended = reader.ended_since(job.record.id, since) if since <= (job.record.last_result_at or since) else {}
        blocks = [part for block in blocks for part in _changed_since(job, block, since, ended)]
    return [block for block in blocks if block.size]


def _with_instances(block: _Block, instances: list[int]) -> list[_Block]:
    task = block.task
    if block.is_whole or not instance_id(task.stored, 1):
        return [block] if 0 in instances else []
    _, highest, _ = task.stored.ranges[-1]
    return [_Block(task.among(Numbers.among([number for number in instances if 1 <= number <= highest])), False)]


def _in_states(block: _Block, states: Sequence[str]) -> list[_Block]:
    task = block.task
    if block.is_whole:
        return [block] if Row(task).state in states else []
    return [_Block(replace(task, ranges=task.ranges.where(lambda one: subtask_state(task.job, one) in states)), False)]


def _changed_since(job: ListedJob, block: _Block, since: float, ended: dict[int, list[int]]) -> list[_Block]:
    """Narrows a block to the rows whose ChangeTime is `since` or later. `ended` has those with a result since then."""
    task = block.task
    if block.is_whole:
        return [block] if latest_possible_change(job, task, None) >= since else []
    started = [number for number, attempt in task.active_attempts.items() if (attempt.started_at or 0) >= since]
    changed = Numbers.among(started + ended.get(task.stored.record.id, []))
    changed &= task.ranges.where(has_attempt).numbers()
    without_attempt = task.ranges.where(lambda status: not has_attempt(status))
    changed |= without_attempt.where(lambda status: latest_possible_change(job, task, status) >= since).numbers()
    return [_Block(task.among(changed), False)]


def _from_start_of_page(
    reader: Reader, describer: TaskDescriber, blocks: list[_Block], sort: str | None, paging: Paging
) -> list[Row]:
    """Returns the rows of a page, and one more if any follows."""
    start = paging.start
    if sort in _IN_ORDER_OF_IDS:
        if paging.after:  # rows may have left the filter meanwhile, so their count cannot say where to go on
            blocks = [part for block in blocks for part in _beyond(block, paging.after, paging.is_descending)]
            start = 0
    elif sort == "State":
        blocks = [part for state in State for block in blocks for part in _in_states(block, [state])]
    elif blocks and sort in describer.settings(blocks[0].task.name):
        blocks = sorted(blocks, key=lambda block: listing.natural_order(describer.settings(block.task.name)[sort]))
    elif sort:
        return _sorted_rows(reader, describer, blocks, sort, paging.is_descending)[start : start + paging.size + 1]
    return _rows_of(reader, blocks, start, paging.size + 1, paging.is_descending)


def _beyond(block: _Block, last: listing.Position, is_descending: bool) -> list[_Block]:
    """Returns the part of a block that comes after the last row that a client has read."""
    task = block.task
    if task.stored.record.id != last.id:
        return [block] if (task.stored.record.id < last.id) == is_descending else []
    if block.is_whole or isinstance(last.key, str):
        return []
    number = int(last.key)
    rest = replace(task, ranges=task.ranges.between(1, number - 1)) if is_descending else task.starting_at(number + 1)
    return [_Block(rest, False)]


def _rows_of(reader: Reader, blocks: list[_Block], skipped: int, count: int, is_descending: bool) -> list[Row]:
    rows: list[Row] = []
    in_order = blocks[::-1] if is_descending else blocks
    for block in in_order:
        size = block.size
        taken = min(size - skipped, count - len(rows))
        if taken > 0 and is_descending:
            rows += reversed(list(block.rows(reader, size - skipped - taken, taken)))
        elif taken > 0:
            rows += block.rows(reader, skipped, taken)
        skipped = max(skipped - size, 0)
    return rows


def _sorted_rows(
    reader: Reader, describer: TaskDescriber, blocks: list[_Block], sort: str, is_descending: bool
) -> list[Row]:
    if (total := sum(block.size for block in blocks)) > _MOST_SORTED:
        raise listing.too_many_to_sort("tasks", sort, _MOST_SORTED, "TaskId, State or Name")

    def key(row: Row) -> tuple[float, str]:
        times = describer.times(row)
        if sort in times:
            return times[sort] or 0, ""
        return listing.natural_order(describer.properties(row, [sort])[sort])

    rows = sorted(_rows_of(reader, blocks, 0, total, False), key=key)
    return rows[::-1] if is_descending else rows

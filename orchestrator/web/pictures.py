"""What a sweep's map and a job's dependency graph show."""

from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.model.states import State
from orchestrator.views.tasks import TELLING_FIRST, TaskView

# A larger graph would keep a browser busy for many seconds.
MOST_BOXES = 500
MOST_LINES = 2000

_FAILED_FIRST = (State.FAILED, *TELLING_FIRST)


class Cell(NamedTuple):
    state: State
    link: str  # what follows the address of the task's page
    title: str


class _Span(NamedTuple):
    """The sub-tasks of one cell, by their numbers."""

    first: int
    last: int
    counts: dict[State, int]


class SweepMap(NamedTuple):
    cells: list[Cell]
    per_cell: int


class Graph(NamedTuple):
    """A job's tasks and their dependencies. It has no boxes if it is too large to draw."""

    boxes: list[dict[str, str]]
    lines: list[dict[str, object]]


def sweep_map(task: TaskView, most_cells: int) -> SweepMap:
    """Divides a sweep into cells. Each takes its most telling state, so one failure in a million still shows."""
    per_cell = max(-(-task.counts().total() // most_cells), 1)
    spans = _spans(task, per_cell)
    if per_cell == 1:
        return SweepMap([_cell_of_one(task, span) for span in spans], per_cell)
    return SweepMap([_cell_of_many(task, span) for span in spans], per_cell)


def _spans(task: TaskView, size: int) -> Iterator[_Span]:
    """Yields a task's sub-tasks in groups of `size`. The last group may be smaller."""
    counts: dict[State, int] = {}
    room = size
    start = 0
    last = 0
    for first, last, status in task.ranges:
        while first <= last:
            if not counts:
                start = first
            taken = min(room, last - first + 1)
            counts[status.state] = counts.get(status.state, 0) + taken
            first += taken
            room -= taken
            if not room:
                yield _Span(start, first - 1, counts)
                counts = {}
                room = size
    if counts:
        yield _Span(start, last, counts)


def _cell_of_one(task: TaskView, span: _Span) -> Cell:
    (state,) = span.counts
    index = task.stored.numbering.index(span.first)
    key = task.key(span.first)
    name = f"{index}" if key is None else f"{index} {key}"
    return Cell(state, f"/{index}", f"{name}: {state}")


def _cell_of_many(task: TaskView, span: _Span) -> Cell:
    state = min(span.counts, key=_FAILED_FIRST.index)
    link = f"?from={span.first}&state=Failed" if state is State.FAILED else f"?from={span.first}"
    index = task.stored.numbering.index
    counts = " ".join([f"{count:,} {name.lower()}" for name, count in span.counts.items()])
    return Cell(state, link, f"{index(span.first)}\N{EN DASH}{index(span.last)}: {counts}")


def dependency_graph(tasks: list[TaskView]) -> Graph | None:
    """Returns a job's tasks and dependencies, for the browser to lay out. Returns None if there are no dependencies."""
    work = [task for task in tasks if task.is_work]
    edges = [
        {"from": parent, "to": task.name, "each": parent in task.follows} for task in work for parent in task.depends_on
    ]
    if not edges:
        return None
    if len(work) > MOST_BOXES or len(edges) > MOST_LINES:
        return Graph([], [])
    return Graph([{"name": task.name, "state": task.state} for task in work], edges)

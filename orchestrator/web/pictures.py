"""What a sweep's map and a job's dependency graph show."""

from collections import Counter
from typing import NamedTuple

from orchestrator.model.states import State
from orchestrator.views.tasks import TELLING_FIRST, TaskView

# A larger graph would keep a browser busy for many seconds.
MOST_BOXES = 500
MOST_LINES = 2000


class Indexes(NamedTuple):
    first: int
    last: int


class Cell(NamedTuple):
    first: int  # the number of its first sub-task
    indexes: Indexes
    state: State
    counts: Counter[State]


class SweepMap(NamedTuple):
    cells: list[Cell]
    per_cell: int


class Graph(NamedTuple):
    """It has no boxes if it is too large to draw."""

    boxes: list[dict[str, str]]
    lines: list[dict[str, object]]


def sweep_map(task: TaskView, most_cells: int) -> SweepMap:
    """Divides a sweep into cells. Each takes its most telling state, so one failure in a million still shows."""
    per_cell = max(-(-task.counts().total() // most_cells), 1)
    spans: list[tuple[int, int]] = []
    counts: list[Counter[State]] = []
    room = 0
    for first, last, status in task.runs:
        while first <= last:
            if not room:
                room = per_cell
                cell_first = first
                spans.append((first, first))
                counts.append(Counter())
            taken = min(room, last - first + 1)
            counts[-1][status.state] += taken
            spans[-1] = (cell_first, first + taken - 1)
            first += taken
            room -= taken
    index = task.stored.numbering.index
    order = (State.FAILED, *TELLING_FIRST)
    cells = [
        Cell(first, Indexes(index(first), index(last)), next(state for state in order if within[state]), within)
        for (first, last), within in zip(spans, counts, strict=True)
    ]
    return SweepMap(cells, per_cell)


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

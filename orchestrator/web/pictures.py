"""The geometry of a sweep's map and of a job's dependency graph."""

import graphlib
from collections import Counter, defaultdict
from typing import NamedTuple

from orchestrator.model.states import State
from orchestrator.views.tasks import TELLING_FIRST, TaskView

BOX_WIDTH = 164
BOX_HEIGHT = 34

_GAP_ACROSS = 44
_GAP_DOWN = 12
_MOST_BOXES = 30
_MOST_LINES = 80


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


class Box(NamedTuple):
    """A task in a dependency graph, with the position of its top left corner."""

    task: TaskView
    x: int
    y: int


class Graph(NamedTuple):
    width: int
    height: int
    boxes: list[Box]
    lines: list[str]  # as SVG paths
    box_width: int = BOX_WIDTH
    box_height: int = BOX_HEIGHT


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
    """Places each task to the right of all that it depends on. Returns None if there is nothing to see, or too much."""
    work = {task.name: task for task in tasks if task.is_work}
    if len(work) > _MOST_BOXES or not 0 < sum(len(task.depends_on) for task in work.values()) <= _MOST_LINES:
        return None
    depth: dict[str, int] = {}
    for name in graphlib.TopologicalSorter({name: task.depends_on for name, task in work.items()}).static_order():
        depth[name] = max((depth[parent] + 1 for parent in work[name].depends_on), default=0)
    columns: defaultdict[int, list[str]] = defaultdict(list)
    for name in work:
        columns[depth[name]].append(name)
    step_x = BOX_WIDTH + _GAP_ACROSS
    step_y = BOX_HEIGHT + _GAP_DOWN
    rows = max(map(len, columns.values()))
    margin = _GAP_DOWN + 6
    boxes = {
        name: Box(work[name], 1 + column * step_x, margin + row * step_y + (rows - len(names)) * step_y // 2)
        for column, names in columns.items()
        for row, name in enumerate(names)
    }
    lines = [_line(boxes[parent], boxes[name]) for name, task in work.items() for parent in task.depends_on]
    return Graph(len(columns) * step_x - _GAP_ACROSS + 2, rows * step_y + margin, list(boxes.values()), lines)


def _line(parent: Box, child: Box) -> str:
    x1 = parent.x + BOX_WIDTH
    y1 = parent.y + BOX_HEIGHT // 2
    x2 = child.x - 2
    y2 = child.y + BOX_HEIGHT // 2
    bend = _GAP_ACROSS // 2
    if x2 - x1 <= _GAP_ACROSS:
        return f"M{x1} {y1}C{x1 + bend} {y1} {x2 - bend} {y2} {x2} {y2}"
    lane = y1 - (BOX_HEIGHT + _GAP_DOWN) // 2  # over the boxes in between
    rise = f"M{x1} {y1}C{x1 + bend} {y1} {x1} {lane} {x1 + 2 * bend} {lane}"
    return f"{rise}H{x2 - 2 * bend}C{x2} {lane} {x2 - bend} {y2} {x2} {y2}"

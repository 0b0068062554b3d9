"""A job's attempts by node over time."""

import heapq
import statistics
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from orchestrator.model.records.jobs import Attempt
from orchestrator.model.states import State
from orchestrator.store.reader import Reader
from orchestrator.views.attempt_batches import attempts_in_batches
from orchestrator.views.tasks import TaskView


class TimedAttempt(NamedTuple):
    task: TaskView
    attempt: Attempt
    start: float
    end: float  # now, if it is still running

    @property
    def duration(self) -> float:
        return self.end - self.start


class NodeTimeline(NamedTuple):
    node: str
    lanes: list[list[TimedAttempt]]  # no two attempts of a lane overlap
    attempts: int
    failed: int
    median: float  # of the durations
    longest: TimedAttempt


class Timeline(NamedTuple):
    start: float
    end: float
    nodes: list[NodeTimeline]


def started_subtasks(tasks: list[TaskView]) -> list[TaskView]:
    return [replace(task, ranges=task.ranges.where(lambda status: status.attempts > 0)) for task in tasks]


def timeline_of(reader: Reader, tasks: list[TaskView], now: float) -> Timeline | None:
    """Lays out every attempt of these sub-tasks. Returns None if they have had none."""
    by_node: defaultdict[str, list[TimedAttempt]] = defaultdict(list)
    for task in tasks:
        for attempt in (one for batch in attempts_in_batches(reader, task) for some in batch for one in some):
            if attempt.started_at is not None:
                timed = TimedAttempt(
                    task, attempt, attempt.started_at, max(attempt.ended_at or now, attempt.started_at)
                )
                for node in dict.fromkeys(part.node for part in attempt.parts):
                    by_node[node].append(timed)
    every = [timed for some in by_node.values() for timed in some]
    if not every:
        return None
    nodes = [_node_timeline(node, by_node[node]) for node in sorted(by_node)]
    return Timeline(min(timed.start for timed in every), max(timed.end for timed in every), nodes)


def _node_timeline(node: str, attempts: list[TimedAttempt]) -> NodeTimeline:
    lanes: list[list[TimedAttempt]] = []
    ends: list[tuple[float, int]] = []  # a heap of when each lane comes free
    for timed in sorted(attempts, key=lambda timed: timed.start):
        if ends and ends[0][0] <= timed.start:
            _, lane = heapq.heappop(ends)
        else:
            lane = len(lanes)
            lanes.append([])
        lanes[lane].append(timed)
        heapq.heappush(ends, (timed.end, lane))
    return NodeTimeline(
        node=node,
        lanes=lanes,
        attempts=len(attempts),
        failed=sum(timed.attempt.state is State.FAILED for timed in attempts),
        median=statistics.median(timed.duration for timed in attempts),
        longest=max(attempts, key=lambda timed: timed.duration),
    )

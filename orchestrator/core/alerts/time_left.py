"""Estimates how long a job needs for the work that it has left, from how long its sub-tasks have taken.

Each task's sub-tasks are laid onto its cores in rounds, after the tasks that it depends on. The job then takes as long
as its longest chain of tasks, or as all of its work spread over its cores, whichever is more.
"""

import math
from graphlib import TopologicalSorter
from statistics import fmean
from typing import NamedTuple

from orchestrator.core.placement.eligibility import candidates
from orchestrator.core.placement.units import cores_per, held_cores
from orchestrator.core.state.job import Job
from orchestrator.core.state.node import Node
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.records.timings import SAMPLE_SIZE, Timing
from orchestrator.model.states import ENDED, State

_EARLIER_RUNS_SEARCHED = 5
_WEIGHT_OF_EARLIER_RUN = 3  # it counts as much as this many sub-tasks of the present one
_MOST_COUNTED_AGE = 4  # times the expected duration, so that a sub-task that hangs does not raise all estimates
_OVERRUN = 0.1  # a sub-task that has outlasted the mean is expected to need this much of its age more


class _TaskEstimate(NamedTuple):
    seconds: float  # once it can start
    one_subtask: float
    core_seconds: float


def time_left(world: World, job: Job) -> float | None:
    """Returns the seconds that a job needs from now on, or None if nothing is known of the work that it has left."""
    unended = [task for task in job.work_tasks.values() if task.subtasks.unended]
    if job.is_open_ended or not unended:
        return None
    _load_timings(world, job, unended)
    means = {task: mean for task in unended if (mean := _mean_duration(world, task)) is not None}
    nodes = candidates(world, job) if means else []
    if not nodes:
        return None
    reachable = _reachable_cores(world, job, nodes)
    present = held_cores(world, job) or reachable
    estimates = {
        task: _estimate(world, task, mean, present if task.active_attempts else reachable, nodes[0])
        for task, mean in means.items()
    }
    have_all_begun = all(task.active_attempts for task in estimates)
    core_seconds = sum(estimate.core_seconds for estimate in estimates.values())
    return max(_longest_chain(job, estimates), core_seconds / (present if have_all_begun else reachable))


def _load_timings(world: World, job: Job, tasks: list[Task]) -> None:
    """Reads from the store, once for each task, how long it has taken in this run and in the last that ran it."""
    unloaded = [task for task in tasks if task.timing is None]
    if not unloaded:
        return
    runs = world.archive.latest_runs(job.record.name, _EARLIER_RUNS_SEARCHED)
    earlier = [run.id for run in runs if run.id < job.id and run.counts.finished]
    for task in unloaded:
        name = task.record.name
        finished = task.subtasks.counts[State.FINISHED]
        sample = world.archive.durations(job.id, name, SAMPLE_SIZE) if finished else {}
        task.timing = Timing.of(sample.values(), finished)
        samples = (world.archive.durations(run_id, name, SAMPLE_SIZE) for run_id in earlier)
        task.earlier_durations = next(filter(None, samples), None)


def _mean_duration(world: World, task: Task) -> float | None:
    """Returns how long each of a task's unended sub-tasks is expected to take.

    With an earlier run, that is what those sub-tasks took then, scaled by how the started ones compare with then.
    Running sub-tasks count too, because the first to finish are the short ones.
    """
    timing = task.timing
    assert timing
    earlier = {number: took for number, took in (task.earlier_durations or {}).items() if number <= task.subtasks.size}
    states = {number: task.subtasks[number].state for number in earlier}
    ahead = [took for number, took in earlier.items() if states[number] not in ENDED]
    behind = [took for number, took in earlier.items() if states[number] is State.FINISHED]
    if not timing.count:
        return fmean(ahead or earlier.values()) if earlier else None
    ages = _ages(world, task)
    if not ahead:
        recent = timing.recent_mean * timing.recent_count
        running = [(age, timing.recent_mean) for age in ages.values()]
        return timing.recent_mean * _slowdown(recent, recent, running)
    then = fmean(behind or ahead)
    if not then:
        return timing.mean
    spent = timing.mean * timing.count + then * _WEIGHT_OF_EARLIER_RUN
    expected = then * (timing.count + _WEIGHT_OF_EARLIER_RUN)
    running = [(age, earlier.get(number, then)) for number, age in ages.items()]
    return fmean(ahead) * _slowdown(spent, expected, running)


def _slowdown(spent: float, expected: float, running: list[tuple[float, float]]) -> float:
    """Returns the time that sub-tasks have taken, divided by the time that they were expected to take.

    `spent` and `expected` are those of the finished ones. `running` has each other one's age and expected duration.
    """
    for age, duration in running:
        spent += min(age, duration * _MOST_COUNTED_AGE)
        expected += min(age, duration)
    return spent / expected if expected else 1.0


def _ages(world: World, task: Task) -> dict[int, float]:
    """Returns how long each running sub-task has been running, by its number."""
    return {
        number: max(world.now.wall - attempt.started_at, 0.0)
        for number, attempt in task.active_attempts.items()
        if attempt.started_at is not None
    }


def _reachable_cores(world: World, job: Job, nodes: list[Node]) -> int:
    """Returns the cores that a running job has or could take now, or all that could ever suit a waiting one."""
    if held := held_cores(world, job):
        cores = held + sum(node.free.cores for node in nodes if node.is_open)
    else:
        cores = sum(node.size.cores for node in nodes)
    placement = job.spec.placement
    most = placement.max * cores_per(placement.unit, nodes[0]) if placement.max else cores
    return max(min(cores, most), 1)


def _estimate(world: World, task: Task, mean: float, cores: int, typical_node: Node) -> _TaskEstimate:
    assert task.spec
    width = _width(task, typical_node)
    ages = _ages(world, task).values()
    running = [max(mean - age, age * _OVERRUN if age > mean else 0.0) for age in ages]
    queued = task.subtasks.unended - len(running)
    slots = max(min(cores // width, task.spec.max_parallel or cores), len(running), 1)
    seconds = max(running, default=0.0)
    if queued > 0:
        free_at = sorted(running + [0.0] * (slots - len(running)))
        seconds = max(seconds, free_at[(queued - 1) % slots] + mean * math.ceil(queued / slots))
    return _TaskEstimate(seconds, mean, (sum(running) + queued * mean) * width)


def _width(task: Task, typical_node: Node) -> int:
    """Returns the cores of one sub-task. Where they differ, it is the mean of those that run or are next in line."""
    assert task.spec
    unit_cores = cores_per(task.spec.needs.unit, typical_node)
    widths = []
    if task.lookahead:
        widths += [candidate.needs.amount * unit_cores for candidate in task.lookahead.candidates]
        widths += [attempt.total_cores for attempt in task.active_attempts.values()]
    return max(round(fmean(widths)) if widths else task.spec.needs.amount * unit_cores, 1)


def _longest_chain(job: Job, estimates: dict[Task, _TaskEstimate]) -> float:
    """Returns when the last task ends, given unlimited cores. A task with no estimate takes no time."""
    ends: dict[str, float] = {}
    parents = {spec.name: sorted(spec.depends_on) for spec in job.spec.tasks if spec.name in job.work_tasks}
    for task in map(job.work_tasks.__getitem__, TopologicalSorter(parents).static_order()):
        assert task.spec
        own = estimates.get(task, _TaskEstimate(0.0, 0.0, 0.0))
        after_parents = (
            ends[parent] + (own.one_subtask if parent in task.spec.follows else own.seconds)
            for parent in task.spec.depends_on
        )
        ends[task.record.name] = max([own.seconds, *after_parents])
    return max(ends.values())

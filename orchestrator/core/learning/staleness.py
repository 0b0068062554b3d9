"""Finds the results that came before something upstream of them ran again.

An ordinary success outdates all that is finished downstream. A learned one must not, since the node that ran the
downstream work afterwards may have reported first. So the attempts' ids are compared, which rise with time.
"""

from collections.abc import Iterator

from orchestrator.core.execution import results
from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.number_sets import Numbers
from orchestrator.model.states import State


def follow(world: World, job: Job, task: Task, renewed: list[tuple[int, int]]) -> None:
    """Outdates what follows from newly learned successes and adopted attempts, given by sub-task and attempt id."""
    if not renewed:
        return
    upstream = list(_upstream_of(world, job, task))
    downstream = list(_downstream_of(world, job, task))
    if upstream or downstream or task.leaders or task.followers:
        _latest_ids(world, job, task).update(renewed)
    newest_upstream = max((max(_latest_ids(world, *one).values(), default=0) for one in upstream), default=0)
    stale = [number for number, attempt_id in renewed if attempt_id < newest_upstream]
    for link in task.leaders:
        ids = _latest_ids(world, job, link.parent)
        for number, attempt_id in renewed:
            if any(ids.get(parent, 0) > attempt_id for parent in link.parent_numbers(number)):
                stale.append(number)
    _outdate(world, job, task, Numbers.among(sorted(set(stale))))

    succeeded = [one for one in renewed if task.subtasks[one[0]].state is State.FINISHED]
    if not succeeded:
        return
    job.status.note_children_told()
    newest = max(attempt_id for _, attempt_id in succeeded)
    for other_job, child in downstream:
        later = [number for number, attempt_id in _latest_ids(world, other_job, child).items() if attempt_id > newest]
        _outdate(world, other_job, child, child.numbers - Numbers.among(sorted(later)))
    for link in task.followers:
        ids = _latest_ids(world, job, link.child)
        earlier = {
            child
            for number, attempt_id in succeeded
            for child in link.pairing.children_of(Numbers(number, 1)).each()
            if ids.get(child, 0) < attempt_id
        }
        _outdate(world, job, link.child, Numbers.among(sorted(earlier)))


def _outdate(world: World, job: Job, task: Task, numbers: Numbers) -> None:
    if numbers:
        results.outdate(world, job, task, numbers)


def _latest_ids(world: World, job: Job, task: Task) -> dict[int, int]:
    key = (job.id, task.record.id)
    if key not in world.learning.latest_ids:
        active = {number: attempt.id for number, attempt in task.active_attempts.items()}
        world.learning.latest_ids[key] = world.archive.latest_successes(*key) | active
    return world.learning.latest_ids[key]


def _upstream_of(world: World, job: Job, task: Task) -> Iterator[tuple[Job, Task]]:
    """Yields the tasks of which any new result outdates all of this one, in its own job and in that job's parents."""
    yield from ((job, parent) for parent in job.work_tasks.values() if task in parent.children)
    if task.spec and task.spec.depends_on:
        return
    for name in job.spec.depends_on:
        is_same_run = name in job.spec.same_run_as
        run = world.run_for(name, job.record.scheduled_time, job.record.run) if is_same_run else None
        record = run if is_same_run else world.newest_record(name)
        if parent := record and world.job_by_id(record.id):
            yield from ((parent, one) for one in parent.work_tasks.values())


def _downstream_of(world: World, job: Job, task: Task) -> Iterator[tuple[Job, Task]]:
    """Yields the tasks that a new result of this one outdates as a whole, in its own job and in that job's children."""
    yield from ((job, child) for child in task.children)
    name = job.record.name
    loaded = (world.jobs[job_id].record.name for job_id in world.job_table.children_of(name) if job_id in world.jobs)
    for child_name in sorted({*world.archive.children(name), *loaded}):
        record = world.newest_record(child_name)
        if child := record and world.job_by_id(record.id):
            yield from ((child, first) for first in results.tasks_outdated_by(child, job.record))

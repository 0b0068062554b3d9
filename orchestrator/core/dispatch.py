"""Fills a job's allocation with sub-tasks."""

from msgspec.structs import replace

from orchestrator.core.job import Job, Stay, Task
from orchestrator.core.world import World
from orchestrator.model import messages
from orchestrator.model.records import Attempt
from orchestrator.model.resources import Resources
from orchestrator.model.states import Reason

# Short sub-tasks are granted ahead, so that no core waits for a round trip and a commit.
AHEAD_SECONDS = 0.06
MAX_AHEAD_PER_SLOT = 128


def pack(job: Job, room: Resources) -> list[tuple[Task, int, Resources]]:
    """The ready sub-tasks that would start in `room`: for each task how many, and the size of each."""
    packed = []
    for needs, tasks in sorted(job.ready.items(), key=lambda entry: next(iter(entry[1].values())).position):
        for task in tasks.values():
            fitting = needs.times_in(room)
            if not fitting:
                break
            if number := min(fitting, task.startable):
                assert task.spec
                size = replace(needs, cores=min(task.spec.max_cores, room.cores // number))
                packed.append((task, number, size))
                room -= size * number
    return packed


def dispatch(world: World, job: Job, stay: Stay) -> None:
    for task, number, size in pack(job, stay.record.size - stay.granted):
        _grant(world, job, stay, task, number, size)
    job.refresh()
    if len(job.ready) == 1:
        task = next(iter(next(iter(job.ready.values())).values()))
        assert task.spec
        _grant(world, job, stay, task, min(_room_ahead(job, stay, task), task.startable), task.spec.needs)
        job.refresh()


def _room_ahead(job: Job, stay: Stay, task: Task) -> int:
    spec = task.spec
    assert spec
    # Each of these promises that something will not start, which a grant already made could break.
    has_limits = spec.max_parallel or spec.fail_job_after or job.spec.fail_on_task_failure or not spec.rerunnable
    if has_limits or task.typical_duration is None or spec.needs != Resources(spec.max_cores):
        return 0
    per_slot = min(int(AHEAD_SECONDS / max(task.typical_duration, 1e-6)), MAX_AHEAD_PER_SLOT)
    slots = spec.needs.times_in(stay.record.size)
    return max(slots * (1 + per_slot) - -(-stay.granted.cores // spec.needs.cores), 0) if per_slot else 0


def _grant(world: World, job: Job, stay: Stay, task: Task, number: int, size: Resources) -> None:
    assert task.spec
    node, task_id = stay.record.node, task.record.id
    if number and stay.defined.get(task_id) != task.record.revision:
        stay.defined[task_id] = task.record.revision
        world.send(node, _definition(world, job, stay, task))
    while number:
        first, last = task.subtasks.next_ready()
        last = min(last, first + number - 1)
        attempt_number = task.subtasks[first].attempts + 1
        job.change(task, lambda mark: replace(mark, reason=Reason.STARTING), (first, last))
        for subtask in range(first, last + 1):
            attempt = Attempt(
                id=world.next_grant_id(),
                job_id=job.id,
                task_id=task_id,
                subtask=subtask,
                number=attempt_number,
                revision=task.record.revision,
                recipe=task.spec.recipe,
                node=node,
                stay_id=stay.record.id,
                size=size,
            )
            world.add_attempt(attempt)
            world.changes.attempts[attempt.id] = attempt
            item = task.numbering.item(subtask)
            index = item if task.numbering.is_range else subtask
            world.send(node, messages.Grant(attempt.id, stay.record.id, task_id, index, item, attempt_number, size))
        number -= last - first + 1


def _definition(world: World, job: Job, stay: Stay, task: Task) -> messages.Define:
    assert task.spec
    return messages.Define(
        stay_id=stay.record.id,
        task_id=task.record.id,
        task=task.record.name,
        job=job.record.name,
        job_id=job.id,
        run=job.spec.run,
        folder=job.record.source.folder,
        program=task.spec.program,
        cluster_env=world.cluster.env,
        grace_period=world.cluster.grace_period,
    )

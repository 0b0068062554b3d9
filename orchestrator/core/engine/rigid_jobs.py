"""Runs the scheduler on jobs that only hold cores, as those of a workload trace do.

Such a job needs no admission, grants or reviews, which would take most of a replay's time. Every decision is still made
by the scheduling pass. `test_replay.py` checks that the whole core starts each job at the same time.
"""

from bisect import bisect_left, insort

from msgspec.structs import replace

from orchestrator.core.execution import node_allocations
from orchestrator.core.scheduler.cycle import schedule
from orchestrator.core.scheduler.queue import update_queue
from orchestrator.core.scheduler.queue_order import update_lane
from orchestrator.core.state.job import Job
from orchestrator.core.state.timers import Now
from orchestrator.core.state.world import CONTROLLER, World
from orchestrator.model.records.jobs import (
    JobRecord,
    ManifestVersions,
    Origin,
    Source,
    StoredJob,
    StoredTask,
    TaskRecord,
)
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.subtasks import SubtaskStatus
from orchestrator.model.spec.policy import Order
from orchestrator.model.spec.specs import JobSpec, job_spec
from orchestrator.model.states import State

_NO_MANIFEST = ManifestVersions({}, "", {})


class RigidJobs:
    """The Cluster must have `grow: false`, so that a job which has started leaves the queue without a grant."""

    def __init__(self, world: World) -> None:
        assert not world.cluster.scheduling.grow
        self._world = world
        self._specs: dict[int, JobSpec] = {}  # by cores
        self._queued_sizes: list[int] = []  # sorted

    def move_to(self, now: Now) -> None:
        self._world = self._world.at(now, CONTROLLER)

    def submit(self, owner: str, project: str, cores: int, run_time: float) -> int:
        """Queues a job, and returns its id."""
        world = self._world
        if cores not in self._specs:
            self._specs[cores] = job_spec({"spec": {"tasks": [{"name": "work", "command": "work", "cores": cores}]}})
        spec = replace(self._specs[cores], run_time=run_time)
        job_id = world.header_state.take_job_id()
        source = Source(Origin.SUBMIT, owner, folder="/")
        record = JobRecord(
            job_id,
            str(job_id),
            source,
            world.now.wall,
            turn=job_id,
            project=project,
            is_admitted=True,
            state=State.QUEUED,
        )
        (task,) = spec.tasks
        stored_task = StoredTask(
            TaskRecord(1, task.name, task.program.kind), Numbering.of(task.sweep), [(1, 1, SubtaskStatus())]
        )
        job = Job(StoredJob(record, _NO_MANIFEST, [stored_task]), world.reviews, world.schedules, spec)
        world.job_table.add(job)
        update_queue(world, job)
        insort(self._queued_sizes, cores)
        return job_id

    def finish(self, job_id: int) -> None:
        """Ends a job that is running, and frees its cores."""
        world = self._world
        job = world.jobs[job_id]
        for allocation in list(job.allocations.values()):
            node_allocations.close(world, allocation)
        world.note_run_time(job)
        job.status.move_to(State.FINISHED, world.now.wall)
        update_lane(world, job)  # the predictions for its owner have changed
        world.job_table.forget_ended([job])

    def start_what_fits(self) -> list[int]:
        """Makes a scheduling pass, and returns the ids of the jobs that it starts."""
        world = self._world
        free_cores = sum(node.free.cores for node in world.nodes.values())
        # A pass keeps nothing for the next one, so one that could start nothing is left out.
        could_start_any = self._queued_sizes and self._queued_sizes[0] <= free_cores
        served = schedule(world).served if could_start_any else []
        for job in served:
            update_queue(world, job)
            del self._queued_sizes[bisect_left(self._queued_sizes, job.spec.tasks[0].needs.amount)]
        if world.cluster.scheduling.order is Order.FAIR_SHARE:
            world.use_table.follow_holdings(world.now)
        # Nothing is saved or sent.
        world.outbox.take()
        world.reviews.take_batch()
        world.reviews.take_unsaved()
        return [job.id for job in served]

"""Works out what the next sub-tasks ask for, in the tasks whose requests are expressions.

A ready sub-task that would fit on the open nodes becomes a candidate in its task's lookahead, and is placed from there.
One that needs a node that is not open is listed as unschedulable, so that those behind it can start.
One whose request is invalid or can never be met fails with no attempt.
"""

from collections import Counter
from functools import cached_property
from operator import attrgetter

from orchestrator.core.execution.results import apply_failure_policy
from orchestrator.core.execution.user_limits import limit_of
from orchestrator.core.placement.eligibility import Option, is_too_old, may_suit_once_joined, options_at_start
from orchestrator.core.placement.packing import most_licensed_units, units_for, units_without_maximum
from orchestrator.core.placement.provisionable import templates_for
from orchestrator.core.placement.start_size import size_with
from orchestrator.core.state import subtask_transitions
from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.errors import UserError
from orchestrator.model.records.jobs import StopRequest
from orchestrator.model.spec.request_failures import failure_message
from orchestrator.model.spec.resources import ResourceRequest
from orchestrator.model.spec.user_limits import NO_LIMIT
from orchestrator.model.states import Reason, State

# The most sub-tasks of one task that a decision skips or fails, so that the controller gets back to its other inputs.
MOST_PASSED_OVER = 1_000

_NODE_FACTS = attrgetter(
    *("key", "is_member", "is_open", "closes_at", "runner_knows_files", "runner_runtimes"),
    *("record.size", "record.sockets", "record.groups", "record.availability"),
)


def fill_lookaheads(world: World, job: Job, passed_over: Counter[Task]) -> None:
    """Refills a job's lookaheads. `passed_over` counts the sub-tasks that this decision has skipped or failed."""
    for task in job.tasks_with_lookahead:
        assert task.lookahead
        task.lookahead.is_behind = False
        if job.waits_for and job.waits_for.reason is Reason.NEVER_FITS and not task.lookahead.is_empty:
            task.lookahead.clear()  # there may now be too few licences for just one of them
            job.note_lookahead_changed(task)
            job.request_review()
    if not job.may_start_work or job.is_paused or world.starts_nothing:
        return
    job.settle()
    room = _Room(world, job)
    for task in job.tasks_with_lookahead:
        if task.subtasks.ready and not task.open_parents:
            _fill(world, job, task, room, passed_over)
            job.note_lookahead_changed(task)


def is_behind(job: Job) -> bool:
    """Says whether the resource requests of a job's next sub-tasks have yet to be worked out from expressions."""
    return any(task.lookahead and task.lookahead.is_behind for task in job.tasks_with_lookahead)


def _fill(world: World, job: Job, task: Task, room: "_Room", passed_over: Counter[Task]) -> None:
    lookahead = task.lookahead
    assert lookahead and task.spec
    if lookahead.judged_for != room.key:
        lookahead.judged_for = room.key
        lookahead.clear()
    # If not even the least request can be met, the fault is not an item's, and the job waits like any other.
    if lookahead.is_full or not room.fits_now(task.spec.needs):
        return
    while not lookahead.is_full and not job.record.stop_request:
        if passed_over[task] >= MOST_PASSED_OVER:
            lookahead.is_behind = True
            return
        if (number := lookahead.take_unseen()) is None:
            return
        try:
            needs = lookahead.render(number)
        except UserError as error:
            _fail(world, job, task, number, Reason.INVALID_REQUEST, error.message)
        else:
            if room.fits_now(needs):
                lookahead.add(number, needs)
                continue
            if reason := room.why_never(needs):
                _fail(world, job, task, number, reason, needs.with_run_time())
            else:
                lookahead.add_unschedulable(number, needs)
        passed_over[task] += 1


def _fail(world: World, job: Job, task: Task, number: int, reason: Reason, detail: str) -> None:
    job.change(task, subtask_transitions.end_waiting(StopRequest(State.FAILED, reason)), (number, number))
    apply_failure_policy(world, job, task, number, failure_message(reason, detail))


class _Room:
    """Judges whether a request would fit within a job's limits, if the nodes were empty."""

    def __init__(self, world: World, job: Job) -> None:
        self._world = world
        self._job = job
        self._fits_now: dict[ResourceRequest, bool] = {}
        self._why_never: dict[ResourceRequest, Reason | None] = {}
        self._licensed_units = most_licensed_units(world, job)
        self._limit = limit_of(world, job.account.owner)

    @cached_property
    def key(self) -> object:
        """The facts on which the answers depend, except for the time. When it changes, sub-tasks are judged again."""
        record = self._job.record
        nodes = [*map(_NODE_FACTS, self._world.nodes.values())]
        templates = [*self._world.provisioning.templates.values()]
        return nodes, templates, self._licensed_units, self._limit, record.trial, [*record.excluded_automatically]

    def fits_now(self, needs: ResourceRequest) -> bool:
        if needs not in self._fits_now:
            self._fits_now[needs] = self._fits(self._options, needs, now=True)
        return self._fits_now[needs]

    def why_never(self, needs: ResourceRequest) -> Reason | None:
        """Returns the reason for which a sub-task must fail, or None if it only has to wait for a node."""
        if needs not in self._why_never:
            self._why_never[needs] = self._judge(needs)
        return self._why_never[needs]

    def _judge(self, needs: ResourceRequest) -> Reason | None:
        if self._fits(self._options_without_exclusions, needs, now=False):
            return None
        if units_without_maximum(self._world, self._job, self._options_without_exclusions, [needs]) is not None:
            return Reason.OVER_JOB_LIMIT
        may_be_provisioned = templates_for(self._world, self._job, [needs])
        return None if may_be_provisioned or self._awaits_a_node else Reason.NEVER_FITS

    def _fits(self, found: list[Option], needs: ResourceRequest, now: bool) -> bool:
        units = units_for(self._world, self._job, found, [needs], now)
        if units is None or units > self._licensed_units:
            return False
        return self._limit == NO_LIMIT or size_with(self._world, self._job, needs, self._limit) is not None

    @cached_property
    def _options(self) -> list[Option]:
        return options_at_start(self._world, self._job)

    @cached_property
    def _options_without_exclusions(self) -> list[Option]:
        return options_at_start(self._world, self._job.without_automatic_exclusions())

    @cached_property
    def _awaits_a_node(self) -> bool:
        """Whether a node may suit the job once it has joined, or once its runner has been upgraded."""
        job = self._job
        return any(may_suit_once_joined(job, node) or is_too_old(job, node) for node in self._world.nodes.values())

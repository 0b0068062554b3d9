"""Takes the pages of a node's work log, and joins each launch with its result."""

from orchestrator.core.execution import node_allocations, results
from orchestrator.core.learning import replay
from orchestrator.core.nodes import recovery
from orchestrator.core.placement.units import footprint
from orchestrator.core.state.learning import LoggedAllocation, LogReader
from orchestrator.core.state.node import Node
from orchestrator.core.state.world import World
from orchestrator.model.faults import Blame
from orchestrator.model.protocol.messages import Concluded, Ended, Ending, Returned, WorkPage
from orchestrator.model.protocol.work_records import Launched, Succeeded
from orchestrator.model.records.learned_attempts import NodeAttempt
from orchestrator.model.records.recovery import NodeAccount
from orchestrator.model.spec.resources import NOTHING
from orchestrator.model.spec.specs import TaskKind
from orchestrator.model.states import Reason


def take_page(world: World, name: str, page: WorkPage) -> None:
    node = world.nodes.get(name)
    reader = world.learning.readers.get(name)
    if node is None or reader is None:
        return
    reader.position = page.excerpt.position
    reader.is_awaiting_page = False
    reader.has_met_damage |= page.excerpt.is_damaged
    found: list[NodeAttempt] = []
    for record in page.excerpt.records:
        if isinstance(record, Launched):
            _note_launch(node, reader, record)
        else:
            found += _take_results(world, node, reader, record)
    if page.excerpt.is_last:
        found += _take_lost(reader, page)
    _apply(world, found)
    if not page.excerpt.is_last:
        recovery.ask_for_work(world, node)
        return
    is_whole = reader.is_same_log and not reader.has_met_damage and page.excerpt.deleted_through < reader.first_id
    if is_whole:
        _withdraw_never_launched(world, node, reader, page)
    _close_ended_allocations(world, node, page)
    _apply(world, _held(node, reader, page))
    recovery.note_account(world, node, NodeAccount.REPORTED if is_whole else NodeAccount.INCOMPLETE)


def _apply(world: World, attempts: list[NodeAttempt]) -> None:
    for attempt in attempts:
        world.learning.add(attempt)
    for name in dict.fromkeys(attempt.launch.task.job for attempt in attempts):
        replay.apply_to(world, name)


def _note_launch(node: Node, reader: LogReader, launch: Launched) -> None:
    for subtask in launch.subtasks:
        if subtask.attempt_id >= reader.first_id:
            reader.launched[subtask.attempt_id] = NodeAttempt(node.name, launch, subtask)
    if launch.allocation_id >= reader.first_id:  # an earlier allocation may have launches that are not read
        last = reader.last_allocations.get(launch.task.first_job_id)
        if last is None or last.first_launch.allocation_id != launch.allocation_id:
            last = reader.last_allocations[launch.task.first_job_id] = LoggedAllocation(launch, set())
        last.tasks.add(launch.task.task)


def _take_results(world: World, node: Node, reader: LogReader, record: Concluded) -> list[NodeAttempt]:
    """Returns the launched attempts that have ended. Any other result applies at once, if the database awaits it."""
    ended = []
    for result in [*map(_in_full, record.succeeded), *record.others]:
        launched = reader.launched.pop(result.id, None)
        known = world.attempts.get(result.id)
        if known and known.node != node.name:
            known = None
        is_work = known is None or world.jobs[known.job_id].tasks[known.task_id].is_work
        if launched and is_work and isinstance(result, Ended):
            ended.append(launched._replace(result=result))
        elif known:
            with Blame("Job", known.job_id):
                if isinstance(result, Ended):
                    results.ended(world, result)
                else:
                    results.returned(world, result)
        elif launched:
            world.learning.drop_attempt(launched)
    return ended


def _in_full(success: Succeeded) -> Ended:
    return Ended(
        success.id,
        Ending.SUCCEEDED,
        success.started_at,
        success.ended_at,
        success.exit_code,
        Reason.SUCCEEDED,
        cpu_time=success.cpu_time,
        peak_memory=success.peak_memory,
    )


def _take_lost(reader: LogReader, page: WorkPage) -> list[NodeAttempt]:
    """Returns the attempts that were launched, have no result, and are no longer held, as after a reboot."""
    lost = []
    for attempt_id in sorted(reader.launched.keys() - set(page.held_ids)):
        attempt = reader.launched.pop(attempt_id)
        at = attempt.launch.at
        result = Ended(attempt_id, Ending.LOST, at, at, None, Reason.NODE_LOST, "was lost: the machine restarted")
        lost.append(attempt._replace(result=result))
    return lost


def _withdraw_never_launched(world: World, node: Node, reader: LogReader, page: WorkPage) -> None:
    """Takes back the grants of work that the database shows on a node, and that its whole log does not have."""
    held = set(page.held_ids)
    for allocation in node.allocations.values():
        job = world.jobs[allocation.record.job_id]
        if job.record.name in world.learning.unapplied:  # its results may be among those
            continue
        for attempt in list(job.active_attempts.values()):
            if attempt.node == node.name and attempt.started_at is None and attempt.id not in held:
                with Blame("Job", job.id):
                    results.returned(world, Returned(attempt.id))


def _close_ended_allocations(world: World, node: Node, page: WorkPage) -> None:
    """Frees what the database shows jobs to hold on a node, where the runner and the job have nothing left."""
    for allocation in list(node.allocations.values()):
        job = world.jobs[allocation.record.job_id]
        owes_release = TaskKind.RELEASE in job.node_tasks and not allocation.record.released
        is_empty = allocation.granted == NOTHING and not allocation.node_task_attempts
        if allocation.record.id not in page.allocations and is_empty and not owes_release:
            with Blame("Job", job.id):
                # It has not been held since the job's last result. Any time across a reboot is refunded already.
                idle = world.now.wall - job.record.last_activity - job.record.run_time_in_doubt
                world.use_table.refund(job, max(idle, 0.0), world.now, footprint(world, allocation))
                node_allocations.close(world, allocation)


def _held(node: Node, reader: LogReader, page: WorkPage) -> list[NodeAttempt]:
    started = {report.id: report for report in page.started}
    return [
        NodeAttempt(node.name, launch, subtask, None, started.get(subtask.attempt_id), size)
        for launch in page.held
        for subtask in launch.subtasks
        if subtask.attempt_id >= reader.first_id and (size := page.allocations.get(launch.allocation_id)) is not None
    ]

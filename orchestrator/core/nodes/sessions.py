"""Takes runners' hellos and reports, and reconciles the state with what a runner holds each time that it connects."""

from orchestrator.core.execution import node_allocations, node_tasks, results
from orchestrator.core.execution.stopping import evict_allocation, send_stop
from orchestrator.core.nodes import inventory, limits, lost_nodes, quarantine, recovery
from orchestrator.core.state.node import Node
from orchestrator.core.state.world import World
from orchestrator.model.disk import DiskRoom
from orchestrator.model.errors import UserError
from orchestrator.model.events import EventReason
from orchestrator.model.faults import Blame, InternalError
from orchestrator.model.protocol import messages
from orchestrator.model.records.jobs import AllocationRecord, Attempt
from orchestrator.model.spec.resources import Hardware
from orchestrator.model.spec.specs import TaskKind
from orchestrator.model.states import Reason, State


def connected(world: World, name: str, hello: messages.Hello) -> None:
    node = world.nodes.get(name)
    if node is None:  # removed while its runner was on the way
        return
    if node.key not in world.quarantines.nodes:
        recovery.check_hello(world, node, hello)
    recovery.start_reading(world, node, hello)
    if not must_wait(world, node):
        _answer(world, node, hello)
        return
    world.node_table.note_disconnected(node)
    world.node_table.deferred[name] = [hello]
    _repeat_stops(world, node, hello)
    recovery.ask_for_work(world, node)


def _answer(world: World, node: Node, hello: messages.Hello) -> None:
    """Reconciles the state with a runner's hello.

    Results come first. Attempts that the runner lacks then count as returned or lost, those that no job wants are
    stopped, and every order that may have been lost with the last connection is sent again.
    """
    name = node.name
    world.node_table.deferred.pop(name, None)
    world.learning.give_up_unadopted(name, world.now.wall)
    world.learning.stop_reading(name)
    node.busy = None
    node.strays = set()
    grace_period = lost_nodes.grace_period(world, node)
    lost_nodes.adopt(world, node, hello)
    for allocation in node.allocations.values():
        allocation.told_to_leave = None
        allocation.down_since = None
    reported(world, name, hello.backlog)
    quarantined = quarantine.reconcile_with(world, node, hello)
    remembers_everything = hello.spool == node.record.spool
    held = set(hello.held)
    for attempt in [a for a in world.attempts.values() if a.node == name and a.id not in held]:
        with Blame("Job", attempt.job_id):
            _conclude_missing(world, attempt, was_never_received=remembers_everything and attempt.id > hello.last_grant)

    world.node_table.note_connected(node, hello)
    _note_runner_revision(world, node, hello)
    # After a recovery, a node that was away may have logs under ids that the database has yet to give out.
    world.header_state.skip_ids_below(job_id=max(hello.logged_jobs, default=0) + 1)
    world.send(name, messages.Acknowledge(hello.backlog.number))
    for told in dict.fromkeys([node, *limits.update_limits(world, beside=node)]):
        inventory.send_settings(world, told)
    releases = {lost.release.id for lost in node.record.lost if lost.release}
    for attempt_id in (attempt_id for attempt_id in hello.held if attempt_id not in releases | quarantined):
        adopted = world.attempts.get(attempt_id)
        if adopted is None or adopted.node != name:
            node.strays.add(attempt_id)
            world.send(name, messages.Stop(attempt_id, grace_period))
        elif adopted.stop_request or adopted.eviction:
            send_stop(world, adopted)
        elif adopted.recalled and adopted.state is State.QUEUED:
            world.send(name, messages.Recall(attempt_id))
    lost_nodes.release_lost_allocations(world, node, hello)
    _repeat_leaves(world, node, hello)
    for allocation_id, allocation in node.allocations.items():
        job = world.jobs[allocation.record.job_id]
        with Blame("Job", job.id):
            if (
                allocation_id not in hello.allocations
                and allocation.record.prepared
                and TaskKind.PREP in job.node_tasks
            ):
                evict_allocation(world, allocation, Reason.NODE_LOST)  # what its NodePrep set up may be gone
            if remembers_everything:
                node_allocations.charge_time_in_doubt(world, job)
            if node_allocations.all_runners_connected(world, job):
                node_allocations.refund_idle_time(world, job)
            node_allocations.announce_allocations(world, job)
    world.request_review_of_all()


def _repeat_leaves(world: World, node: Node, hello: messages.Hello) -> None:
    """Has a runner forget the allocations that handed their cores on, and that were closed without its hearing."""
    known = {*node.allocations, *node.quarantined_allocations, *(lost.allocation.id for lost in node.record.lost)}
    for report in hello.backlog.reports:
        if isinstance(report, messages.Evicted) and report.has_handed_on and report.allocation_id not in known:
            world.send(node.name, messages.Leave(report.allocation_id, world.cluster.grace_period, wants_answer=False))


def _note_runner_revision(world: World, node: Node, hello: messages.Hello) -> None:
    knows_files = hello.revision >= messages.FILES_REVISION
    if (knows_files, hello.container_runtimes) != (node.runner_knows_files, node.runner_runtimes):
        world.placement_cache.forget_node_classes()
        world.placement_cache.forget_fits()
    node.runner_knows_files = knows_files
    node.runner_runtimes = hello.container_runtimes
    warning = ""
    if hello.revision < messages.RUNNER_REVISION:
        has_old_agent = node.record.joined and not node.record.joined.agent_version
        remedy = "upgrade the node and restart it" if has_old_agent else "it is replaced once nothing runs there"
        warning = (
            "its runner is from an earlier release, which ignores maxLogSize, inputs, outputs, wrapper, scratch,"
            " container, fromFile, placeholders in shell and signals in validExitCodes,"
            " and gives no ORCHESTRATOR_ITEM_FILE or ORCHESTRATOR_ITEM_JSON;"
            f" {remedy}"
        )
    if warning and warning != node.runner_warning:
        world.note_about("Node", node.name, EventReason.OLD_RUNNER, warning)
    node.runner_warning = warning


def answer_deferred(world: World) -> None:
    """Answers the runners that were kept waiting for a recovery hold, a quarantine or their own work log."""
    for name in [name for name in world.node_table.deferred if not must_wait(world, world.nodes[name])]:
        with Blame("Node", name):
            hello, *batches = world.node_table.deferred[name]
            assert isinstance(hello, messages.Hello)
            if name in world.learning.readers:  # its log has been read to the end
                _answer(world, world.nodes[name], hello)
            else:
                connected(world, name, hello)
            for batch in batches:
                take_message(world, name, batch)


def take_message(world: World, name: str, message: messages.Hello | messages.Reports) -> None:
    """Applies a runner's message, or keeps it for later if its hello is unanswered or the disk is full."""
    if isinstance(message, messages.Hello):
        world.node_table.unread_reports.pop(name, None)  # the hello repeats all that was not acknowledged
        connected(world, name, message)
    elif name in world.node_table.deferred:
        world.node_table.deferred[name].append(message)
        recovery.ask_for_work(world, world.nodes[name])
    elif world.mode.disk_room is DiskRoom.ONLY_FOR_STOPS:
        world.node_table.unread_reports.setdefault(name, []).append(message)
    else:
        reported(world, name, message)


def read_waiting_reports(world: World) -> None:
    """Applies the reports that there was no room to save."""
    for name in list(world.node_table.unread_reports):
        with Blame("Node", name):
            for message in world.node_table.unread_reports.pop(name):
                take_message(world, name, message)


def must_wait(world: World, node: Node) -> bool:
    """Says whether a node's hello cannot be answered yet."""
    reader = world.learning.readers.get(node.name)
    is_being_read = reader is not None and (reader.is_awaiting_page or reader.position is None)
    return world.header.recovery_hold is not None or node.key in world.quarantines.nodes or is_being_read


def _repeat_stops(world: World, node: Node, hello: messages.Hello) -> None:
    """Sends the pending stops to a runner whose hello must wait, so that a cancel still works."""
    for attempt in filter(None, map(world.attempts.get, hello.held)):
        if attempt.node == node.name and attempt.stop_request:
            send_stop(world, attempt)
    for allocation in node.allocations.values():
        allocation.told_to_leave = None
        world.jobs[allocation.record.job_id].request_review()


def _conclude_missing(world: World, attempt: Attempt, was_never_received: bool) -> None:
    # A NodeRelease is owed until it is known to have started.
    is_release = world.jobs[attempt.job_id].tasks[attempt.task_id].record.kind is TaskKind.RELEASE
    if was_never_received or (is_release and attempt.state is State.QUEUED):
        results.returned(world, messages.Returned(attempt.id))
    else:
        lost_nodes.end_as_lost(world, attempt, "the machine restarted, or its runner's records are gone")


def joined(world: World, name: str, hardware: Hardware) -> str:
    """Accepts a machine that asks to be a node. Returns the node's name as the cluster spells it."""
    inventory.rebuild_inventory(world)
    node = next((node for node in world.nodes.values() if node.key == name.lower()), None)
    if node and node.record.hosted:
        raise UserError(f"{node.name} is a node on the controller's own machine; invite this one under another name")
    if cause := world.quarantines.nodes.get(name.lower()):
        if node and node.record.joined:
            return node.name
        raise InternalError(f"it is quarantined after {cause}; to try again: orchestrator node online {name}")
    node = node or world.add_node(name)
    if node.record.joined != hardware:
        world.node_table.set_hardware(node, hardware)
        world.note_about("Node", node.name, EventReason.JOINED, f"from {hardware.host}, with {hardware.size}")
    node.refusal = ""
    return node.name


def refused(world: World, name: str, why: str) -> None:
    world.note_about("Node", name, EventReason.REFUSED, why)
    for node in world.nodes.values():
        if node.key == name.lower() and not node.connected:
            node.refusal = why
            world.node_table.invalidate_states()


def disconnected(world: World, name: str) -> None:
    if node := world.nodes.get(name):
        world.node_table.note_disconnected(node)
    world.outbox.drop_orders(name)
    world.learning.stop_reading(name)
    world.node_table.deferred.pop(name, None)


def reported(world: World, name: str, batch: messages.Reports) -> None:
    node = world.nodes.get(name)
    if node is None:
        return
    for report in batch.reports:
        if node.strays and isinstance(report, messages.Ended) and report.ending is messages.Ending.SUCCEEDED:
            world.learning.note_late_success(name, report)
        lost_nodes.take_report(world, node, report)
        if world.quarantined and quarantine.take_report(world, node, report):
            continue
        match report:
            case messages.Ended() | messages.Started() | messages.Returned() | messages.Up():
                _apply_if_own(world, node, world.attempts.get(report.id), report)
            case messages.Left() | messages.Evicted():
                allocation = world.allocations.get(report.allocation_id)
                _apply_if_own(world, node, allocation.record if allocation else None, report)
            case messages.Activity() if node.record.availability and node.record.availability.user_activity:
                world.node_table.set_activity(node, report)
            case messages.HealthError():
                _health_error(world, node, report.message)
            case messages.LimitSupportChanged():
                world.node_table.set_limit_support(node, report.support)
                for changed in limits.update_limits(world, beside=node):
                    inventory.send_settings(world, changed)
    world.send(name, messages.Acknowledge(batch.number))


def _apply_if_own(
    world: World, node: Node, subject: Attempt | AllocationRecord | None, report: messages.Report
) -> None:
    """Applies a report only if its subject is on the reporting node.

    After a restore, the same id may have been given to another node.
    """
    if subject and subject.node == node.name:
        with Blame("Job", subject.job_id):
            apply_to_job(world, report)


def apply_to_job(world: World, report: messages.Report) -> None:
    """Applies a report about an attempt or an allocation."""
    match report:
        case messages.Ended():
            results.ended(world, report)
        case messages.Started():
            results.started(world, report)
        case messages.Returned():
            results.returned(world, report)
        case messages.Left():
            node_allocations.left(world, report)
        case messages.Evicted():
            results.evicted(world, report)
        case messages.Up():
            node_tasks.came_up(world, report)


def _health_error(world: World, node: Node, message: str) -> None:
    if message != node.record.health_error:
        world.node_table.set_health_error(node, message)
        world.note_about(
            "Node",
            node.record.name,
            EventReason.PAUSED if message else EventReason.RESUMED,
            message or "starts work again",
        )
        for allocation in node.allocations.values():
            job = world.jobs[allocation.record.job_id]
            node_allocations.refund_idle_time(world, job)
            node_allocations.announce(world, job, allocation)
        world.request_review_of_all()

"""Nodes coming and going, and the meeting at which the controller and a runner square what each remembers."""

from orchestrator.core import allocation, inventory, node_tasks, outcomes
from orchestrator.core.stopping import evict_stay, send_stop
from orchestrator.core.world import Node, World
from orchestrator.model import messages
from orchestrator.model.specs import Family
from orchestrator.model.states import Reason, State


def connected(world: World, name: str, hello: messages.Hello) -> None:
    node = world.nodes.get(name)
    if node is None:  # removed while its runner was on the way
        return
    node.busy = None
    for stay in node.stays.values():
        stay.told_to_leave = stay.down_since = None
    reported(world, name, hello.backlog)
    remembers_everything = hello.spool == node.record.spool
    held = set(hello.held)
    for attempt in [a for a in world.attempts.values() if a.node == name and a.id not in held]:
        # A NodeRelease is owed until it is known to have started.
        is_release = world.jobs[attempt.job_id].tasks[attempt.task_id].record.family is Family.RELEASE
        if (remembers_everything and attempt.id > hello.last_grant) or (is_release and attempt.state is State.QUEUED):
            outcomes.returned(world, messages.Returned(attempt.id))
        else:
            if attempt.state is State.QUEUED:  # granted, but not known to have started: it costs no retry
                attempt.eviction = attempt.eviction or Reason.NODE_LOST
            message = "was lost: the machine restarted, or its runner's records are gone"
            began = attempt.started_at or world.now.wall
            lost = messages.Ended(
                attempt.id, messages.Ending.LOST, began, world.now.wall, None, Reason.NODE_LOST, message
            )
            outcomes.ended(world, lost)

    node.connected, node.record.spool, world.nodes_changed = True, hello.spool, True
    world.save_node(node)
    # Only a database that was lost or restored from a backup can be behind its runner.
    world.header.next_grant_id = max(world.header.next_grant_id, hello.last_grant + 1)
    world.save_header()
    world.send(name, messages.Acknowledge(hello.backlog.number))
    inventory.send_settings(world, node)
    for attempt_id in hello.held:
        adopted = world.attempts.get(attempt_id)
        if adopted is None:
            world.send(name, messages.Stop(attempt_id, 0))
        elif adopted.halt or adopted.eviction:
            send_stop(world, adopted)
        elif adopted.recalled and adopted.state is State.QUEUED:
            world.send(name, messages.Recall(attempt_id))
    for stay_id, stay in node.stays.items():
        job = world.jobs[stay.record.job_id]
        if stay_id not in hello.stays and stay.record.prepared and Family.PREP in job.node_tasks:
            evict_stay(world, stay, Reason.NODE_LOST)  # what its NodePrep set up may be gone
        if allocation.is_heard(world, job):
            allocation.refund_idle_time(world, job)
        allocation.announce_stays(world, job)
    world.touch_all()


def disconnected(world: World, name: str) -> None:
    if node := world.nodes.get(name):
        node.connected, world.nodes_changed = False, True
    world.orders.pop(name, None)


def reported(world: World, name: str, batch: messages.Reports) -> None:
    node = world.nodes.get(name)
    if node is None:
        return
    for report in batch.reports:
        match report:
            case messages.Ended():
                outcomes.ended(world, report)
            case messages.Started():
                outcomes.started(world, report)
            case messages.Returned():
                outcomes.returned(world, report)
            case messages.Left():
                allocation.left(world, report)
            case messages.Evicted():
                outcomes.evicted(world, report)
            case messages.Up():
                node_tasks.came_up(world, report)
            case messages.Activity() if node.record.availability and node.record.availability.user_activity:
                node.busy, node.record.probes, world.nodes_changed = report.busy, report.probes, True
                world.save_node(node)
            case messages.Trouble():
                _trouble(world, node, report.message)
    world.send(name, messages.Acknowledge(batch.number))


def _trouble(world: World, node: Node, message: str) -> None:
    if message != node.record.trouble:
        node.record.trouble, world.nodes_changed = message, True
        world.save_node(node)
        world.note_about("Node", node.record.name, "Paused" if message else "Resumed", message or "starts work again")
        for stay in node.stays.values():
            allocation.refund_idle_time(world, job := world.jobs[stay.record.job_id])
            allocation.announce(world, job, stay)
        world.touch_all()

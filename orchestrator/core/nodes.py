"""Nodes coming and going, and the meeting at which the controller and a runner square what each remembers."""

from orchestrator.core import allocation, outcomes
from orchestrator.core.stopping import recall_grants, send_stop
from orchestrator.core.world import Node, World
from orchestrator.model import messages
from orchestrator.model.records import NodeRecord
from orchestrator.model.resources import Resources
from orchestrator.model.states import Reason, State


def declare_local_node(world: World, name: str, size: Resources) -> str:
    """Returns the name in force: a host that was renamed keeps the old one while a job is still on it."""
    for other in list(world.nodes):
        if any(stay.record.node == other for stay in world.stays.values()):
            name = other
        elif other != name:
            del world.nodes[other]
            world.changes.nodes[other] = None
    node = world.nodes.setdefault(name, Node(NodeRecord(name, size)))
    node.record.size, node.record.trouble = size, ""
    world.changes.nodes[name] = node.record
    for stay in world.stays.values():
        if stay.record.size.at_most(size) != stay.record.size:  # restarted with fewer cores
            _cut_down(world, stay.record.id, size)
    return name


def _cut_down(world: World, stay_id: int, size: Resources) -> None:
    stay = world.stays[stay_id]
    job = world.jobs[stay.record.job_id]
    recall_grants(world, job.live.values())
    allocation.resize(world, job, stay, stay.record.size.at_most(size))


def connected(world: World, name: str, hello: messages.Hello) -> None:
    node = world.nodes[name]
    reported(world, name, hello.backlog)
    remembers_everything = hello.spool == node.record.spool
    held = set(hello.held)
    for attempt in [a for a in world.attempts.values() if a.node == name and a.id not in held]:
        if remembers_everything and attempt.id > hello.last_grant:
            outcomes.returned(world, messages.Returned(attempt.id))
        else:
            message = "was lost: the machine restarted, or its runner's records are gone"
            began = attempt.started_at or world.now.wall
            lost = messages.Ended(
                attempt.id, messages.Ending.LOST, began, world.now.wall, None, Reason.NODE_LOST, message
            )
            outcomes.ended(world, lost)

    node.online, node.record.spool = True, hello.spool
    world.changes.nodes[name] = node.record
    # Only a database that was lost or restored from a backup can be behind its runner.
    world.header.next_grant_id = max(world.header.next_grant_id, hello.last_grant + 1)
    world.save_header()
    world.send(name, messages.Acknowledge(hello.backlog.number))
    for attempt_id in hello.held:
        adopted = world.attempts.get(attempt_id)
        if adopted is None:
            world.send(name, messages.Stop(attempt_id, 0))
        elif adopted.halt:
            send_stop(world, adopted)
        elif adopted.recalled and adopted.state is State.QUEUED:
            world.send(name, messages.Recall(attempt_id))
    for stay in world.stays.values():
        if stay.record.node == name:
            stay.defined.clear()
            allocation.announce(world, world.jobs[stay.record.job_id], stay)
    world.touch_all()


def disconnected(world: World, name: str) -> None:
    world.nodes[name].online = False
    world.orders.pop(name, None)


def reported(world: World, name: str, batch: messages.Reports) -> None:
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
            case messages.Trouble():
                _trouble(world, world.nodes[name], report.message)
    world.send(name, messages.Acknowledge(batch.number))


def _trouble(world: World, node: Node, message: str) -> None:
    if message != node.record.trouble:
        node.record.trouble = message
        world.changes.nodes[node.record.name] = node.record
        world.note_about("Node", node.record.name, "Paused" if message else "Resumed", message or "starts work again")
        world.touch_all()

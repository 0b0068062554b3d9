"""Finds the NodeReleases that both sides have forgotten: the database in a restore, and the runner when it died."""

from orchestrator.core.learning import matching
from orchestrator.core.nodes import sessions
from orchestrator.core.state.learning import LoggedAllocation
from orchestrator.core.state.node import Node
from orchestrator.core.state.world import World
from orchestrator.model.faults import Blame
from orchestrator.model.protocol.messages import Hello
from orchestrator.model.records.jobs import AllocationRecord
from orchestrator.model.records.nodes import LostAllocation
from orchestrator.model.spec.specs import TaskKind


def note_owed_releases(world: World) -> None:
    """Records them as a lost node's, for each node whose log has been read and whose hello is about to be answered.

    That is left so late because a job's manifest may be put back at any time during the hold.
    """
    for name, reader in world.learning.readers.items():
        if name not in world.node_table.deferred or sessions.must_wait(world, world.nodes[name]):
            continue
        node = world.nodes[name]
        hello = world.node_table.deferred[name][0]
        assert isinstance(hello, Hello)
        known = {*hello.allocations, *node.allocations, *(lost.allocation.id for lost in node.record.lost)}
        for logged in reader.last_allocations.values():
            if logged.first_launch.allocation_id not in known:
                _note_if_owed(world, node, logged)


def _note_if_owed(world: World, node: Node, logged: LoggedAllocation) -> None:
    launch = logged.first_launch
    record = matching.find_record(world, launch.task)
    if record is None:
        return
    with Blame("Job", record.id):
        job = world.job_by_id(record.id)
        release = job.node_tasks.get(TaskKind.RELEASE) if job else None
        if release and release.record.name not in logged.tasks:
            allocation = AllocationRecord(launch.allocation_id, record.id, node.name, launch.size)
            world.node_table.add_lost_allocation(node, LostAllocation(allocation, world.now.wall, owes_release=True))

"""The recovery hold: nothing starts while there is evidence that the database has forgotten work that ran.

The evidence is the files around the database, or a runner that knows more than the database does. During the hold no
runner's hello is answered, so each keeps its results and its processes, and putting the right database back loses
nothing. Confirming begins a new epoch of ids, above any that the forgotten history can have used.
"""

from orchestrator.core.execution import node_allocations
from orchestrator.core.state.job import Job, Why
from orchestrator.core.state.node import Node
from orchestrator.core.state.world import World
from orchestrator.model.events import EventReason
from orchestrator.model.protocol.messages import Ended, Hello, Leave, Returned
from orchestrator.model.records.cluster import Evidence, RecoveryHold
from orchestrator.model.states import Reason

_FINDINGS_KEPT = 10
_IDS_PER_SECOND = 1_000_000  # more than any controller grants, so the wall clock gives an id that none has used


def hold(world: World, evidence: Evidence) -> None:
    """Begins the hold, or adds to its reasons."""
    world.header_state.skip_ids_below(evidence.next_job_id, evidence.next_grant_id)
    current = world.header.recovery_hold
    if current is None:
        current = RecoveryHold(world.now.wall, list(evidence.findings))
        world.note_about("Cluster", "state", EventReason.RECOVERY_HOLD, current.message)
        world.node_table.invalidate_states()
        world.request_review_of_all()
    findings = list(dict.fromkeys([*current.findings, *evidence.findings]))
    world.header_state.set_recovery_hold(RecoveryHold(current.since, findings[:_FINDINGS_KEPT]))


def confirm(world: World, user: str) -> str:
    """Ends the hold, and returns what to tell the user."""
    header = world.header
    if header.recovery_hold is None:
        return "there is no recovery hold"
    world.header_state.end_recovery_hold(least_grant_id=int(world.now.wall * _IDS_PER_SECOND))
    for node in world.nodes.values():  # what a node that is away has to tell is covered by this too
        if node.record.grant_ceiling is not None:
            world.node_table.set_grant_ceiling(node, header.epoch)
    world.note_about("Cluster", "state", EventReason.RECOVERED, f"{user} ended the recovery hold")
    world.node_table.invalidate_states()
    start_again(world)
    return "the recovery hold has ended, and work goes on"


def start_again(world: World) -> None:
    """Has every job reviewed after a time in which nothing could start."""
    for job in world.holders.values():
        if node_allocations.all_runners_connected(world, job):
            node_allocations.refund_idle_time(world, job)
            node_allocations.announce_allocations(world, job)
    world.request_review_of_all()


def clear_out_if_stopped(world: World, job: Job) -> None:
    """Ends a stopped job's allocations on unanswered nodes, where it may run attempts that the database never had."""
    stop_request = job.record.stop_request
    if stop_request is None or stop_request.graceful:
        return
    grace_period = 0 if stop_request.force else world.cluster.grace_period
    for name, allocation in job.allocations.items():
        if name in world.node_table.deferred and allocation.told_to_leave != grace_period:
            allocation.told_to_leave = grace_period
            world.outbox.send(name, Leave(allocation.record.id, grace_period, wants_answer=False))


def why_held(world: World) -> Why | None:
    if world.header.recovery_hold is None:
        return None
    return Why(Reason.RECOVERY_HOLD, "waits for an administrator to end the recovery hold; see: orchestrator recover")


def note_grant_ceilings(world: World) -> None:
    """Notes for each node an id above all that it was granted. Other nodes' grants must not raise it meanwhile."""
    if world.header.forgotten_nodes_ceiling is None:
        world.header_state.raise_forgotten_nodes_ceiling()
    for node in world.nodes.values():
        if node.record.grant_ceiling is None:
            world.node_table.set_grant_ceiling(node, world.header.next_grant_id)


def check_hello(world: World, node: Node, hello: Hello) -> None:
    """Begins the hold if the runner knows of work that the database does not."""
    if finding := finding_in(world, node, hello):
        hold(world, Evidence([finding], max(hello.logged_jobs, default=0) + 1, hello.last_grant + 1))


def finding_in(world: World, node: Node, hello: Hello) -> str:
    if hello.last_grant >= (node.record.grant_ceiling or world.header.next_grant_id):
        return f"node {node.name} has been given work that the database does not know"
    if _has_handed_over_results(world, node, hello):
        return f"node {node.name} has handed over results that the database does not have"
    return ""


def _has_handed_over_results(world: World, node: Node, hello: Hello) -> bool:
    """Says whether the runner has given some controller a result that the database lacks.

    A runner forgets an attempt only once a controller has said that its result is on disk.
    """
    if hello.spool != node.record.spool:
        return False
    known = {*hello.held, *(report.id for report in hello.backlog.reports if isinstance(report, Ended | Returned))}
    attempts = [*world.attempts.values(), *(one for job in world.quarantined.values() for one in job.unfinished)]
    return any(
        attempt.node == node.name and world.header.epoch <= attempt.id <= hello.last_grant and attempt.id not in known
        for attempt in attempts
    )

"""The recovery hold: nothing starts while there is evidence that the database has forgotten work that ran.

The evidence is the files around the database, or a runner that knows more than the database does. During the hold no
runner's hello is answered, so each keeps its results and its processes, and putting the right database back loses
nothing. Confirming begins a new epoch of ids, above any that the forgotten history can have used. The package
`learning` meanwhile reads the nodes' work logs, for which this module marks the nodes and asks for the pages.
"""

from msgspec.structs import replace

from orchestrator.core.execution import node_allocations
from orchestrator.core.state import timetables
from orchestrator.core.state.job import Job, Why
from orchestrator.core.state.learning import LogReader
from orchestrator.core.state.node import Node
from orchestrator.core.state.world import World
from orchestrator.model.errors import UserError
from orchestrator.model.events import EventReason
from orchestrator.model.protocol.messages import Ended, Hello, Leave, ReadWork, Returned
from orchestrator.model.records.jobs import Origin
from orchestrator.model.records.recovery import SUPERSEDED_REMEDY, Evidence, NodeAccount, RecoveryHold
from orchestrator.model.states import Reason

_FINDINGS_KEPT = 10
_IDS_PER_SECOND = 1_000_000  # more than any controller grants, so the wall clock gives an id that none has used


def hold(world: World, evidence: Evidence) -> None:
    """Begins the hold, or adds to its reasons."""
    current = world.header.recovery_hold
    is_going_back = current is not None and 0 < current.superseded_by < evidence.restore_epoch
    if current is None or is_going_back:
        # The controller that superseded this one had a node of its own, and may have invited others.
        knows_nodes = _knows_nodes(world) and not is_going_back
        current = RecoveryHold(world.now.wall, list(evidence.findings), knows_nodes, _mark_nodes(world))
        _announce(world, current)
    findings = list(dict.fromkeys([*current.findings, *evidence.findings]))
    if evidence.restore_epoch:
        # The backup may have been made during an earlier hold, and what nodes had told then is out of date.
        names = {name.lower(): name for name in [*evidence.new_nodes, *current.nodes]}.values()
        current = replace(current, since=world.now.wall, nodes=dict.fromkeys(names, NodeAccount.AWAITED))
        world.header_state.note_restored(evidence.restore_epoch)
    world.header_state.set_recovery_hold(replace(current, findings=findings[:_FINDINGS_KEPT]))
    world.header_state.skip_ids_below(evidence.next_job_id, evidence.next_grant_id)


def hold_as_superseded(world: World, epoch: int, node: str) -> None:
    """Begins a hold that cannot be confirmed, because a newer controller may be running the same work."""
    current = world.header.recovery_hold or RecoveryHold(world.now.wall, [], False, _mark_nodes(world))
    if epoch <= current.superseded_by:
        return
    witness = f"node {node} has met" if node else "its Dask scheduler also has"
    finding = f"{witness} a newer controller, which was restored from a backup"
    findings = list(dict.fromkeys([finding, *current.findings]))[:_FINDINGS_KEPT]
    superseded = replace(current, findings=findings, superseded_by=epoch)
    world.header_state.set_recovery_hold(superseded)
    _announce(world, superseded)


def _announce(world: World, begun: RecoveryHold) -> None:
    world.note_about("Cluster", "state", EventReason.RECOVERY_HOLD, begun.message)
    world.node_table.invalidate_states()
    world.request_review_of_all()


def _knows_nodes(world: World) -> bool:
    """Says whether the database can name the nodes that may have worked since. Dask's workers come and go unasked."""
    records = [node.record for node in world.nodes.values()]
    has_workers = world.uses_deployers or any(record.joined and record.joined.is_worker for record in records)
    return not has_workers and any(record.spool for record in records)


def _mark_nodes(world: World) -> dict[str, NodeAccount]:
    """Notes from which attempt on each node may know more than the database. Returns the nodes that are to report."""
    header = world.header
    world.header_state.lower_unlearned_from(header.forgotten_nodes_ceiling or header.next_grant_id)
    unended = [*world.attempts.values(), *(one for job in world.quarantined.values() for one in job.unfinished)]
    first_unended: dict[str, int] = {}
    for attempt in sorted(unended, key=lambda attempt: attempt.id):
        first_unended.setdefault(attempt.node, attempt.id)
    awaited = {}
    for node in world.nodes.values():
        record = node.record
        given_up = [entry.attempt.id for lost in record.lost for entry in lost.attempts]
        bounds = [record.grant_ceiling, record.unlearned_from, first_unended.get(node.name), *given_up]
        world.node_table.set_unlearned_from(node, min(filter(None, bounds), default=header.next_grant_id))
        if record.spool and record.grant_ceiling is not None:  # one that this controller has heard has nothing to add
            awaited[node.name] = NodeAccount.AWAITED
    return awaited


def start_reading(world: World, node: Node, hello: Hello) -> None:
    """Prepares to read a node's work log from the start, if it may have attempts that the database lacks."""
    world.learning.stop_reading(node.name)
    record = node.record
    if record.unlearned_from is None or node.key in world.quarantines.nodes:
        return
    if hello.work_log:
        is_same_log = hello.work_log == record.work_log or not (record.work_log or record.spool)
        world.learning.start_reading(node.name, LogReader(record.unlearned_from, is_same_log))
    elif hello.last_grant >= record.unlearned_from or hello.spool != record.spool:
        note_account(world, node, NodeAccount.INCOMPLETE)
    else:  # a runner of the first release that has been given nothing since
        note_account(world, node, NodeAccount.REPORTED)


def ask_for_work(world: World, node: Node) -> None:
    """Asks for the next page of a node's work log, if that is being read and no page is on its way."""
    reader = world.learning.readers.get(node.name)
    if reader and not reader.is_awaiting_page:
        reader.is_awaiting_page = True
        world.send(node.name, ReadWork(reader.first_id, reader.position))


def expects_work_logs(world: World) -> bool:
    if world.header.recovery_hold is None:
        return False
    local = (node for node in world.nodes.values() if node.record.hosted and not node.record.retiring)
    is_any_starting = any(not node.connected and node.name not in world.node_table.deferred for node in local)
    return is_any_starting or any(reader.is_awaiting_page for reader in world.learning.readers.values())


def note_account(world: World, node: Node, account: NodeAccount) -> None:
    current = world.header.recovery_hold
    if current and current.nodes.get(node.name) is not account:
        # The node may have been awaited under its invitation's name, which can be in another letter case.
        others = {name: told for name, told in current.nodes.items() if name.lower() != node.key}
        world.header_state.set_recovery_hold(replace(current, nodes=others | {node.name: account}))


def confirm(world: World, user: str) -> str:
    """Ends the hold, and returns what to tell the user."""
    header = world.header
    if header.recovery_hold is None:
        return "there is no recovery hold"
    if header.recovery_hold.superseded_by:
        raise UserError(f"this controller is superseded: {header.recovery_hold.findings[0]}", SUPERSEDED_REMEDY)
    has_gaps = header.recovery_hold.has_gaps
    if has_gaps:
        _put_in_doubt(world, header.recovery_hold)
    world.learning.request_summary()
    world.header_state.end_recovery_hold(least_grant_id=int(world.now.wall * _IDS_PER_SECOND))
    for node in world.nodes.values():  # what a node that is away has to tell is covered by this too
        if node.record.grant_ceiling is not None:
            world.node_table.set_grant_ceiling(node, header.epoch)
    world.note_about("Cluster", "state", EventReason.RECOVERED, f"{user} ended the recovery hold")
    world.node_table.invalidate_states()
    start_again(world)
    if has_gaps and any(job.record.tasks_in_doubt for job in world.jobs.values()):
        return "the recovery hold has ended, and work goes on, but what is in doubt and not rerunnable fails"
    return "the recovery hold has ended, and work goes on"


def _put_in_doubt(world: World, ended: RecoveryHold) -> None:
    """Marks the jobs whose work that is not rerunnable may have run on a node that has not reported."""
    world.header_state.set_in_doubt_until(world.now.wall)
    for job in world.jobs.values():
        record = job.record
        is_new = record.source.origin is Origin.SUBMIT and record.submitted_at >= ended.since
        if job.has_work and not (is_new or timetables.awaits_first_time(world, job)):
            job.status.put_in_doubt(job.tasks_that_run_once)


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
    if world.header.recovery_hold.superseded_by:
        return Why(Reason.RECOVERY_HOLD, "this controller is superseded by a newer one, and starts nothing")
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

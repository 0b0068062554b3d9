"""Takes what deployers say of their nodes, learns from the nodes that join, and backs off after a failure."""

from msgspec.structs import replace

from orchestrator.core.nodes import lost_nodes, sessions
from orchestrator.core.placement.provisionable import wall_time_of
from orchestrator.core.state.node import Node
from orchestrator.core.state.world import World
from orchestrator.model.events import EventReason
from orchestrator.model.faults import Blame
from orchestrator.model.protocol.deployers import DeployerReport, Fault, WorkerReport
from orchestrator.model.records.provisioning import Failure
from orchestrator.model.spec.node_specs import NodeTemplateSpec
from orchestrator.model.spec.provisions import Provision, closing_margin
from orchestrator.model.values import format_duration

_FIRST_BACK_OFF = 10.0
_LONGEST_BACK_OFF = 600.0
_MOST_DOUBLINGS = 10


def take_report(world: World, deployer: str, report: DeployerReport) -> None:
    """Applies a deployer's report: what it can do, which of its workers have started, and which have ended."""
    template = _template_with(world, deployer)
    provision = template.provision if template else None
    if provision and report.is_ready:
        known = world.provisioning.known(provision)
        learned = replace(known, wall_time=report.wall_time, releases_together=report.releases_together)
        if learned != known:
            world.provisioning.remember(provision, learned)
            world.node_table.invalidate_inventory()  # other jobs may fit now
    wall_time = wall_time_of(world, template) if template else report.wall_time
    for node in list(world.node_table.provisioned.values()):
        provisioned = node.provisioned
        worker = report.workers.get(node.name)
        if report.has_ended:
            worker = WorkerReport(has_ended=True, fault=report.fault)
        if provisioned.deployer != deployer or provisioned.has_ended or worker is None:
            continue
        with Blame("Node", node.name):
            if worker.has_ended:
                has_closed = provisioned.closes_at is not None and provisioned.closes_at <= world.now.wall
                _end(world, node)
                if provision and worker.fault and not has_closed:
                    note_failure(world, provision, worker.fault)
            elif worker.started_at and wall_time and provisioned.closes_at is None:
                closes_at = worker.started_at + wall_time - closing_margin(wall_time)
                world.node_table.set_provisioned(node, replace(provisioned, closes_at=closes_at))
                world.node_table.invalidate_states()


def note_logs_fetched(world: World, name: str, last_allocation: int) -> None:
    """Records that a node's logs are with the controller, unless it has had another allocation since."""
    node = world.node_table.provisioned.get(name)
    if node and node.provisioned.last_allocation == last_allocation and not node.is_in_use:
        world.node_table.set_provisioned(node, replace(node.provisioned, logged_jobs=[]))


def note_greeted(world: World, node: Node) -> None:
    """Learns from a node's first hello what its template's nodes are like, and that their deployer works."""
    template = _template_with(world, node.provisioned.deployer)
    hardware = node.record.joined
    if template is None or template.provision is None or hardware is None:
        return
    known = world.provisioning.known(template.provision)
    largest = max(hardware, known.hardware or hardware, key=lambda one: (len(one.gpus), one.cores, one.memory))
    learned = replace(known, failure=None, hardware=largest, container_runtimes=node.runner_runtimes)
    if learned != known:
        world.provisioning.remember(template.provision, learned)
        world.node_table.invalidate_inventory()


def note_failure(world: World, provision: Provision, fault: Fault) -> None:
    """Keeps a deployer from being asked for more, for twice as long each time. A burst of failures counts once."""
    known = world.provisioning.known(provision)
    if known.failure and known.failure.retry_at > world.now.wall:
        return
    count = known.failure.count + 1 if known.failure else 1
    pause = min(_FIRST_BACK_OFF * 2 ** min(count - 1, _MOST_DOUBLINGS), _LONGEST_BACK_OFF)
    failure = Failure(fault.summary, world.now.wall + pause, count, fault.detail)
    world.provisioning.remember(provision, replace(known, failure=failure))
    message = f"{fault.summary}; it asks for no node for {format_duration(pause)}"
    world.note_about("NodeTemplate", provision.template, EventReason.PROVISIONING_FAILED, message)


def _template_with(world: World, deployer: str) -> NodeTemplateSpec | None:
    templates = world.provisioning.templates.values()
    return next((one for one in templates if one.provision and one.provision.key == deployer), None)


def _end(world: World, node: Node) -> None:
    """Gives up the work on a node whose machine has gone, without waiting for nodeTimeout."""
    world.node_table.set_provisioned(node, replace(node.provisioned, has_ended=True))
    sessions.disconnected(world, node.name)  # even an idle one, or the next pass could give it work
    if node.is_in_use:
        lost_nodes.lose(world, node, "went away with its deployer's worker")

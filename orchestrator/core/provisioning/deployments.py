"""What the controller is to ask of each deployer, read from the nodes' records."""

from orchestrator.core.state.world import World
from orchestrator.model.protocol.deployers import Deploy, Deployment, LogsToFetch, Want

_IDLE_FOR_WITHOUT_TEMPLATE = 0.0


def deployments(world: World) -> dict[str, Deployment]:
    """Returns the deployers that have nodes, by their keys."""
    provisions = {one.provision.key: one.provision for one in world.provisioning.templates.values() if one.provision}
    found: dict[str, Deployment] = {}
    for node in world.node_table.provisioned.values():
        provisioned = node.provisioned
        if provisioned.has_ended:
            continue
        if provisioned.deployer not in found:
            provision = provisions.get(provisioned.deployer)
            deploy = Deploy(provision.deployer, provision.options) if provision else None
            want = Want([], [], provision.idle_for if provision else _IDLE_FOR_WITHOUT_TEMPLATE)
            found[provisioned.deployer] = Deployment(deploy, want, [])
        deployment = found[provisioned.deployer]
        deployment.want.nodes.append(node.name)
        if node.is_in_use or node.record.lost or provisioned.logged_jobs:
            deployment.want.in_use.append(node.name)
        if provisioned.logged_jobs and node.connected and not (node.is_in_use or node.record.lost or node.strays):
            below = world.header.next_grant_id
            deployment.logs.append(LogsToFetch(node.name, provisioned.logged_jobs, below, provisioned.last_allocation))
    return found

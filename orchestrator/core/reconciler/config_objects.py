"""Puts the manifests that are not jobs in force: the Cluster, templates and nodes."""

from orchestrator.core.execution import node_allocations
from orchestrator.core.state.world import World
from orchestrator.model.events import EventReason
from orchestrator.model.folder import CLUSTER_KEY, Step, object_key
from orchestrator.model.records.cluster import ConfigObject
from orchestrator.model.spec.limits import Enforced
from orchestrator.model.spec.provisions import provision_of
from orchestrator.model.spec.specs import Document
from orchestrator.model.values import pluralize


def declare_setting(world: World, key: str, document: Document | None, folder: str = "") -> Step | None:
    """Puts a Cluster, a node or a template in force or, with no document, takes it out of force."""
    if key == CLUSTER_KEY:
        return _declare_cluster(world, document, folder)
    old = world.config_objects.get(key)
    about = document or (old.document if old else None)
    if about is None or not world.set_config_object(key, ConfigObject(document, folder) if document else None):
        return None
    if world.quarantines.nodes:
        for node in world.nodes.values():
            if key in (object_key("Node", node.name), object_key("NodeTemplate", node.record.template or "")):
                world.release_node(node.name)
    if old and old.document == document:  # only its file has moved
        return None
    kind = about["kind"]
    name = about["metadata"]["name"]
    message = "settings applied" if document else "manifest removed"
    if document and kind == "NodeTemplate":
        message += _about_provisioning(old.document if old else None, document)
    world.note_about(kind, name, EventReason.UPDATED, message)
    return Step("update" if document else "remove", kind, name, message)


def _about_provisioning(old: Document | None, new: Document) -> str:
    """Says what an edit of a node template means for provisioned nodes. It quotes none of the deployer's options."""
    before = provision_of(old) if old else None
    after = provision_of(new)
    said = f"; {after.deployer} keeps {after.min:,} to {pluralize(after.max, 'node')}" if after else ""
    if before and (after is None or after.key != before.key):
        said += "; nodes that were provisioned before are released once their tasks end"
    return said


def _declare_cluster(world: World, document: Document | None, folder: str) -> Step | None:
    header = world.header
    if (document, folder) == (header.cluster, header.cluster_folder):
        return None
    has_only_moved = document == header.cluster
    name = (document or world.header.cluster or {})["metadata"]["name"]
    admins = world.cluster.admin_users, world.cluster.admin_groups
    timezone = world.cluster.timezone
    enforce = world.cluster.enforce
    world.configuration.set_cluster(document, folder)
    world.node_table.invalidate_inventory()
    if admins != (world.cluster.admin_users, world.cluster.admin_groups):
        world.outbox.request_scan()  # other files may count now
    if timezone != world.cluster.timezone:
        for job in filter(None, map(world.job_by_id, list(world.schedules.names))):
            job.request_review()
    for job in world.jobs.values():
        node_allocations.announce_allocations(world, job)
    world.request_review_of_all()
    if has_only_moved:
        return None
    message = "settings applied" if document else "manifest removed: settings are back to their defaults"
    if enforce != world.cluster.enforce:
        held_to = " and ".join(resource for resource in Enforced if resource in world.cluster.enforce)
        message += f"; new attempts are held to their {held_to}" if held_to else "; new attempts have no limits"
    world.note_about("Cluster", name, EventReason.UPDATED, message)
    return Step("update" if document else "remove", "Cluster", name, message)

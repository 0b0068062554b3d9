"""Releases from quarantine whatever a command asks to have tried again."""

from orchestrator.core.admission import permissions
from orchestrator.core.nodes.releasing import release_job
from orchestrator.core.state.world import World
from orchestrator.model.folder import object_key
from orchestrator.model.protocol import commands


def release_for(world: World, command: commands.JobCommand, user: str) -> None:
    """Releases whatever the command asks to have tried again."""
    match command:
        case commands.SetNodeState(state="Online") if world.is_admin(user):
            for name in command.names:
                world.release_node(name)
        case commands.RunJobs():
            for submitted in command.manifests:
                if submitted.document["kind"] == "Job":
                    _release_named(world, submitted.document["metadata"]["name"], user)
        case commands.Cancel() | commands.Submit() | commands.Follow() | commands.SetNodeState() | commands.Recover():
            pass
        case commands.Modify() if not (command.fields or command.tasks):
            pass  # a task may report its progress every second
        case _:
            _release_named(world, command.target.job, user)


def _release_named(world: World, reference: str, user: str) -> None:
    record = world.find_record(reference)
    if record is None or not permissions.may_change(world, record, user):
        return
    if record.id in world.quarantined:
        release_job(world, world.quarantined[record.id])
    declaration = world.folder.declarations.get(object_key("Job", record.name))
    if declaration and world.quarantines.remove_file(declaration.file):
        world.outbox.request_scan()

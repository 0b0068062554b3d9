"""Leaves an event on a job whose edit was refused."""

from orchestrator.core.admission.permissions import may_change
from orchestrator.core.state.world import World
from orchestrator.model.events import EventReason
from orchestrator.model.protocol import commands
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.spec.specs import digest

_LONGEST_MESSAGE = 2000


def note_refused_file(world: World, name: str, file_owner: str, message: str) -> None:
    """Notes that a job's file was not accepted."""
    _note(world, world.newest_record(name), file_owner, message)


def note_refused_command(world: World, command: commands.JobCommand, user: str, message: str) -> None:
    """Notes a command's refusal on each job that it would have edited."""
    if isinstance(command, commands.Modify | commands.AddTask):
        _note(world, world.find_record(command.target.job), user, message)
    if isinstance(command, commands.RunJobs):
        for submitted in command.manifests:
            metadata = submitted.document.get("metadata")  # the document may be invalid
            name = metadata.get("name") if isinstance(metadata, dict) else None
            if submitted.document.get("kind") != "Job" or not isinstance(name, str):
                continue
            record = world.newest_record(name)
            if record and _digest_in_force(world, record) != digest(submitted.document):
                _note(world, record, user, message)


def _digest_in_force(world: World, record: JobRecord) -> str:
    job = world.jobs.get(record.id)
    return job.versions.digest if job else world.archive.digest(record.id)


def _note(world: World, record: JobRecord | None, user: str, message: str) -> None:
    """Leaves the event, unless the user has no say over the job. Otherwise anyone could write in its history."""
    if record and may_change(world, record, user):
        world.note_on_record(record, EventReason.EDIT_REFUSED, message[:_LONGEST_MESSAGE])

"""Idempotency keys: a `Submit` that is sent again, as after a lost reply, makes no more jobs."""

from orchestrator.core.state import submissions
from orchestrator.core.state.world import World
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.commands import Submit
from orchestrator.model.records.submissions import Submission
from orchestrator.model.spec.specs import digest, without_sheets


def earlier_jobs(world: World, command: Submit, user: str) -> list[int]:
    """Returns the jobs that the command's key has already made. Raises UserError if they came from other manifests.

    If policy refused all of them, nothing has run, so the key is free again.
    """
    if command.idempotency_key is None:
        return []
    earlier = submissions.find(world, user, command.idempotency_key)
    if earlier is None:
        return []
    records = (world.find_record(str(job_id)) for job_id in earlier.job_ids)
    if all(record and record.is_refused for record in records):
        return []
    if earlier.digest != _digest_of(command):
        message = f"this submission's key has already made job {earlier.job_ids[0]}, from a different manifest"
        raise UserError(message, "to make another job, use a new key, or open the Submit page afresh")
    return earlier.job_ids


def remember(world: World, command: Submit, user: str, job_ids: list[int]) -> None:
    """Has the command's key saved in the same commit as its jobs."""
    if command.idempotency_key is not None and job_ids:
        submissions.add(world, user, command.idempotency_key, Submission(job_ids, _digest_of(command)))


def _digest_of(command: Submit) -> str:
    """Returns a digest of a command's manifests, without the rows of sheets, which may have been read again since."""
    contents = [[without_sheets(submitted.document), submitted.folder] for submitted in command.manifests]
    return digest({"offers": contents})  # digests are stored, so the key must not change

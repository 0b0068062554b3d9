"""The stored idempotency keys. They are not kept in memory, and each user has their own."""

from orchestrator.core.state.world import World
from orchestrator.model.records.submissions import Submission


def find(world: World, user: str, key: str) -> Submission | None:
    stored_key = _stored_key(user, key)
    return world.outbox.unsaved_submission(stored_key) or world.archive.submission(stored_key)


def add(world: World, user: str, key: str, submission: Submission) -> None:
    world.outbox.save_submission(_stored_key(user, key), submission)


def _stored_key(user: str, key: str) -> str:
    return f"{user}:{key}"  # no account's name has a colon

"""What is stored about a submission with an idempotency key, for as long as any of its jobs is."""

from msgspec import Struct


class Submission(Struct, frozen=True):
    job_ids: list[int]
    digest: str  # of its manifests and their folders

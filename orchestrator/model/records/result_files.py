"""What is stored about the files of a sub-task's result. It is kept when the job's history is purged."""

from typing import NamedTuple

from msgspec import Struct

from orchestrator.model.protocol.fingerprints import Fingerprint


class ResultFiles(Struct, frozen=True, omit_defaults=True, gc=False):
    """Where a result was made, and from what. A sub-task has one, which counts while its attempt is the latest."""

    attempt: int
    node: str = ""  # empty if that is not known
    is_remote: bool = False
    fingerprints: list[Fingerprint] = []
    is_remake: bool = False  # the attempt only put temporary outputs back, so the fingerprints are an earlier one's
    finding: str = ""  # what a check last found to differ, in words. The sub-task's status says whether it still does


class ResultFilesRow(NamedTuple):
    job_id: int
    task_id: int
    subtask: int
    record: ResultFiles

"""Why a finished sub-task is outdated."""

from orchestrator.model.records.subtasks import SubtaskStatus, is_outdated
from orchestrator.model.states import Outdating


def causes_of(status: SubtaskStatus, command_hash: str) -> list[Outdating]:
    """Lists the causes, the sub-task's own first, given its task's present command hash. It is empty if current."""
    if not is_outdated(status, command_hash):
        return []
    causes = [Outdating.EDITED] if status.command_hash != command_hash else []
    if status.files:
        causes.append(status.files)
    if status.stale:
        causes.append(status.stale_for or Outdating.CHANGED_SINCE_IT_RAN)
    return list(dict.fromkeys(causes))

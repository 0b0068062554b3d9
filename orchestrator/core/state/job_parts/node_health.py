"""Changes what a job knows of bad nodes: those that it keeps off, suspects, or has cleared."""

from orchestrator.core.state.job_parts.base import JobPart
from orchestrator.model.records.jobs import FailedSubtask, Trial

_MOST_FAILURES_REMEMBERED = 1000


class NodeHealth(JobPart):
    __slots__ = ()

    def set_requested_exclusions(self, nodes: list[str]) -> None:
        self._record.excluded_by_request = nodes
        self._job.request_review()

    def exclude(self, node: str, why: str) -> None:
        self.set_automatic_exclusions(self._record.excluded_automatically | {node: why})

    def set_automatic_exclusions(self, why_by_node: dict[str, str]) -> None:
        self._record.excluded_automatically = why_by_node
        self._job.request_review()

    def note_success(self, node: str) -> None:
        """Ends any suspicion of this node, and lets the nodes that were cleared be suspected again."""
        record = self._record
        record.cleared_nodes = []
        record.failures_in_a_row.pop(node, None)
        if record.trial and record.trial.node == node:
            record.trial = None
        self._job.request_review()

    def note_failure(self, node: str, failure: FailedSubtask) -> int:
        """Records a failure, and returns how many the node has now had in a row."""
        failures = self._record.failures_in_a_row.setdefault(node, [])
        failures.append(failure)
        del failures[:-_MOST_FAILURES_REMEMBERED]
        self._job.mark_unsaved()
        return len(failures)

    def forget_failures(self) -> None:
        self._record.failures_in_a_row = {}
        self._job.mark_unsaved()

    def begin_trial(self, trial: Trial) -> None:
        self._record.trial = trial
        self._job.request_review()

    def abandon_trial(self) -> None:
        self._record.trial = None
        self._job.request_review()

    def conclude_trial(self, is_to_blame: bool) -> list[FailedSubtask]:
        """Ends the trial with a verdict on its node. Returns the failures that made the node suspect."""
        record = self._record
        assert record.trial
        node = record.trial.node
        record.trial = None
        if not is_to_blame:
            record.cleared_nodes = [*record.cleared_nodes, node]
        self._job.request_review()
        return record.failures_in_a_row.pop(node, [])

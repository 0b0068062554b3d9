"""How many of each licence all jobs hold together, quarantined jobs included."""

from collections import Counter
from collections.abc import Mapping

from orchestrator.core.state.job_parts.base import RecordHolder


class LicenseCounts:
    def __init__(self) -> None:
        self._in_use: Counter[str] = Counter()
        self._has_changed = False
        self.in_use: Mapping[str, int] = self._in_use

    def load(self, job: RecordHolder) -> None:
        """Counts the licences of a job that has come into memory."""
        if job.record.licenses:
            self._in_use.update(job.record.licenses)
            self._has_changed = True

    def unload(self, job: RecordHolder) -> None:
        """Stops counting a job's licences, although its record keeps them."""
        if job.record.licenses:
            self._in_use.subtract(job.record.licenses)
            self._has_changed = True

    def set_held(self, job: RecordHolder, licenses: dict[str, int]) -> None:
        if licenses != job.record.licenses:
            self.unload(job)
            job.record.licenses = licenses
            self.load(job)
            job.mark_unsaved()

    def take_has_changed(self) -> bool:
        """Returns whether any count has changed since the last call."""
        has_changed = self._has_changed
        self._has_changed = False
        return has_changed

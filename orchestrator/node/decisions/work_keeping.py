"""Decides what goes into the node's work log, and answers a recovering controller from it."""

from collections import deque
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from orchestrator.model.protocol.messages import Concluded, Ended, Ending, ReadWork, WorkPage, WorkRecord
from orchestrator.model.protocol.work_records import GrantedSubtask, Launched, Succeeded
from orchestrator.node.decisions.allocations import Held, NodeAllocation
from orchestrator.node.decisions.ports import Ports
from orchestrator.node.ledger import Result

_MOST_REFUSED = 1000  # a node whose disk is full starts nothing, so few ever wait


class WorkKeeper:
    """A launch is written before it happens, and a result before any controller can take it from the ledger."""

    def __init__(self, ports: Ports) -> None:
        self._log = ports.work_log
        self._clock = ports.clock
        self._unwritten: list[Result] = list(ports.ledger.results.values())  # the last runner may not have got to them
        self._refused: deque[WorkRecord] = deque(maxlen=_MOST_REFUSED)  # by the disk, and still to be written

    def note_launch(self, series: list[Held]) -> str:
        """Returns why the series must not start, or an empty string.

        Work that is not rerunnable starts only once its record would survive a power cut.
        """
        record = self._launched(series)
        if record is None:
            return ""
        if not record.task.is_rerunnable:
            return self.write_refused() or self._log.append(record, must_sync=True)
        self._write(record)
        return ""

    def note_result(self, result: Result) -> None:
        self._unwritten.append(result)

    def write_results(self) -> None:
        if not self._unwritten:
            return
        record = Concluded([], [])
        for result in self._unwritten:
            if isinstance(result, Ended) and _is_plain_success(result):
                usage = (result.exit_code, result.cpu_time, result.peak_memory)
                record.succeeded.append(Succeeded(result.id, result.started_at, result.ended_at, *usage))
            else:
                record.others.append(result)
        self._unwritten.clear()
        self._write(record)

    def _write(self, record: WorkRecord) -> None:
        self._refused.append(record)
        self.write_refused()

    def write_refused(self) -> str:
        """Writes in their order the records that the disk has not taken. Returns why it cannot, or an empty string."""
        while self._refused:
            if why := self._log.append(self._refused[0]):
                return why
            self._refused.popleft()
        return ""

    def page(self, order: ReadWork, held: Iterable[Held], allocations: Mapping[int, NodeAllocation]) -> WorkPage:
        """Returns the next part of the log. The last part also says what the runner holds now."""
        self.write_results()
        excerpt = self._log.read(order)
        if not excerpt.is_last:
            return WorkPage(excerpt)
        held = list(held)
        return WorkPage(
            replace(excerpt, records=[*excerpt.records, *self._refused]),
            held=[record for one in held if (record := self._launched([one]))],
            held_ids=[one.grant.id for one in held],
            started=[one.started for one in held if one.started],
            allocations={allocation.id: allocation.size for allocation in allocations.values()},
        )

    def _launched(self, series: list[Held]) -> Launched | None:
        """Returns the record of a series, or None if a controller of the first release defined its task."""
        first = series[0]
        version = first.launcher.definition.version
        if version is None:
            return None
        grants = [held.grant for held in series]
        subtasks = [GrantedSubtask(grant.id, grant.attempt, grant.index, grant.item) for grant in grants]
        return Launched(version, first.allocation.id, first.grant.size, self._clock.time(), subtasks)


def _is_plain_success(result: Ended) -> bool:
    has_more = result.files or result.fingerprints or result.sheets or result.as_rendered
    return result.ending is Ending.SUCCEEDED and not has_more

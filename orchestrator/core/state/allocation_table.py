"""The allocations that jobs hold. Each change is saved, and shows at once in the job and in the node."""

from collections.abc import Mapping

from orchestrator.core.state.accounts import AccountTable
from orchestrator.core.state.allocation import NodeAllocation
from orchestrator.core.state.job import Job
from orchestrator.core.state.node import Node
from orchestrator.core.state.outbox import Outbox
from orchestrator.model.records.jobs import AllocationRecord
from orchestrator.model.spec.resources import NOTHING, Resources


class AllocationTable:
    def __init__(
        self, jobs: Mapping[int, Job], nodes: Mapping[str, Node], accounts: AccountTable, outbox: Outbox
    ) -> None:
        self._accounts = accounts
        self._jobs = jobs
        self._nodes = nodes
        self._outbox = outbox
        self._allocations: dict[int, NodeAllocation] = {}
        self._holders: dict[int, Job] = {}
        self._empty: dict[int, NodeAllocation] = {}
        self.by_id: Mapping[int, NodeAllocation] = self._allocations
        self.holders: Mapping[int, Job] = self._holders  # the jobs that hold something on a node
        self.empty: Mapping[int, NodeAllocation] = self._empty  # the allocations that hold nothing, by id

    def load(self, record: AllocationRecord) -> NodeAllocation:
        """Indexes an allocation that is already stored."""
        allocation = NodeAllocation(record)
        job = self._jobs[record.job_id]
        node = self._nodes[record.node]
        self._allocations[record.id] = allocation
        self._holders[job.id] = job
        job.allocations[node.name] = allocation
        node.allocations[record.id] = allocation
        node.hold(record.size)
        self._index_as_empty(allocation, allocation.is_empty)
        self._accounts.note_allocations_changed(job)
        return allocation

    def add(self, record: AllocationRecord) -> NodeAllocation:
        allocation = self.load(record)
        self._save(allocation)
        return allocation

    def remove(self, allocation: NodeAllocation) -> None:
        record = allocation.record
        job = self._jobs[record.job_id]
        node = self._nodes[record.node]
        del self._allocations[record.id]
        del job.allocations[node.name]
        del node.allocations[record.id]
        node.hold(NOTHING - record.size)
        self._index_as_empty(allocation, False)
        self._accounts.note_allocations_changed(job)
        job.ceiling.pop(node.name, None)
        if not job.allocations:
            del self._holders[job.id]
        self._outbox.delete_allocation(record)
        job.request_review()

    def resize(self, allocation: NodeAllocation, size: Resources) -> None:
        self._nodes[allocation.record.node].hold(size - allocation.record.size)
        allocation.record.size = size
        self._index_as_empty(allocation, allocation.is_empty)
        self._accounts.note_allocations_changed(self._jobs[allocation.record.job_id])
        self._save(allocation)

    def give_up(self, allocation: NodeAllocation) -> None:
        """Begins to leave a node that the scheduler has found the job not to need."""
        allocation.record.leaving = True
        self._save(allocation)

    def evict(self, allocation: NodeAllocation) -> None:
        """Begins to leave a node that the job may still want, and has the job reviewed."""
        if not allocation.record.leaving:
            self.give_up(allocation)
            self._jobs[allocation.record.job_id].request_review()

    def mark_prepared(self, allocation: NodeAllocation) -> None:
        allocation.record.prepared = True
        self._save(allocation)
        self._jobs[allocation.record.job_id].request_review()

    def mark_unprepared(self, allocation: NodeAllocation) -> None:
        """Records that an adopted allocation's NodePrep is still running."""
        allocation.record.prepared = False
        self._save(allocation)

    def mark_released(self, allocation: NodeAllocation) -> None:
        """Records that the allocation's NodeRelease has run, or is to be skipped."""
        allocation.record.released = True
        self._save(allocation)

    def _index_as_empty(self, allocation: NodeAllocation, is_empty: bool) -> None:
        record = allocation.record
        for index in (self._empty, self._jobs[record.job_id].empty_allocations):
            if is_empty:
                index[record.id] = allocation
            else:
                index.pop(record.id, None)

    def _save(self, allocation: NodeAllocation) -> None:
        self._outbox.save_allocation(allocation.record)
        self._jobs[allocation.record.job_id].holding = None

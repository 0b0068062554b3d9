"""Collects what the core has decided since it last handed over: records to save, and orders to send."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.model.protocol.messages import Grant, Order
from orchestrator.model.records import recent_use
from orchestrator.model.records.cluster import ConfigObject, Declaration, Event, FileRecord, Header
from orchestrator.model.records.jobs import AllocationRecord, Attempt, JobRecord, ManifestVersions, QuarantineRecord
from orchestrator.model.records.learned_attempts import KeptResult
from orchestrator.model.records.nodes import NodeRecord
from orchestrator.model.records.notices import Notice
from orchestrator.model.records.result_files import ResultFilesRow
from orchestrator.model.records.revisions import Parts, Revision
from orchestrator.model.records.submissions import Submission
from orchestrator.model.records.transfers import Changes, TaskChange
from orchestrator.model.records.usage import Ledger
from orchestrator.model.spec.fair_share import Account


class Contents(NamedTuple):
    changes: Changes
    orders: dict[str, list[Order]]  # by node
    wants_scan: bool


class Outbox:
    """A record is saved as it stands when the outbox is emptied, so one call covers later changes in the same turn."""

    def __init__(self) -> None:
        self._changes = Changes()
        self._orders: defaultdict[str, list[Order]] = defaultdict(list)
        self._wants_scan = False

    def take(self) -> Contents:
        """Empties the outbox, and returns what it held."""
        contents = Contents(self._changes, dict(self._orders), self._wants_scan)
        self._changes = Changes()
        self._orders.clear()
        self._wants_scan = False
        return contents

    def send(self, node: str, order: Order) -> None:
        self._orders[node].append(order)

    def unsent_grants(self, nodes: set[str]) -> set[int]:
        """Returns the ids of the attempts that have been granted to some nodes since the last commit."""
        return {order.id for node in nodes for order in self._orders.get(node, ()) if isinstance(order, Grant)}

    def drop_orders(self, node: str) -> None:
        self._orders.pop(node, None)

    def request_scan(self) -> None:
        """Asks for the folder to be offered again, because a pass would do something although no file has changed."""
        self._wants_scan = True

    @property
    def usage(self) -> Ledger:
        """The amounts to add to the stored usage. `metering` enters them."""
        return self._changes.usage

    @property
    def events(self) -> Sequence[Event]:
        """The events of this decision so far."""
        return self._changes.events

    def add_event(self, event: Event) -> None:
        self._changes.events.append(event)

    def save_header(self, header: Header) -> None:
        self._changes.header = header

    def save_job(self, record: JobRecord) -> None:
        self._changes.jobs[record.id] = record

    def save_versions(self, job_id: int, versions: ManifestVersions) -> None:
        self._changes.versions[job_id] = versions

    def save_submission(self, key: str, submission: Submission) -> None:
        self._changes.submissions[key] = submission

    def unsaved_submission(self, key: str) -> Submission | None:
        return self._changes.submissions.get(key)

    def save_revision(self, revision: Revision) -> None:
        self._changes.revisions[revision.job_id, revision.number] = revision

    def save_revision_parts(self, revision: Revision, parts: Parts) -> None:
        self._changes.revision_parts[revision.job_id, revision.number] = parts

    def save_tasks(self, changes: list[TaskChange]) -> None:
        self._changes.tasks += changes

    def save_attempt(self, attempt: Attempt) -> None:
        self._changes.attempts[attempt.id] = attempt

    def reopen_attempt(self, attempt: Attempt) -> None:
        """Saves an attempt that was recorded as ended, and turns out not to have."""
        self._changes.attempts[attempt.id] = attempt
        self._changes.reopened.append(attempt)

    def delete_attempt(self, attempt: Attempt) -> None:
        self._changes.attempts[attempt.id] = None

    def save_result_files(self, rows: list[ResultFilesRow]) -> None:
        self._changes.result_files += rows

    def save_allocation(self, record: AllocationRecord) -> None:
        self._changes.allocations[record.id] = record

    def delete_allocation(self, record: AllocationRecord) -> None:
        self._changes.allocations[record.id] = None

    def save_node(self, record: NodeRecord) -> None:
        self._changes.nodes[record.name] = record

    def delete_node(self, record: NodeRecord) -> None:
        self._changes.nodes[record.name] = None

    def save_run_times(self, owner: str, run_times: list[float]) -> None:
        self._changes.run_times[owner] = run_times

    # For each of these, None deletes the record.

    def save_config_object(self, key: str, value: ConfigObject | None) -> None:
        self._changes.config_objects[key] = value

    def save_recent_use(self, account: Account, use: recent_use.RecentUse | None) -> None:
        self._changes.recent_use[recent_use.key_of(account)] = use

    def save_declaration(self, key: str, declaration: Declaration | None) -> None:
        self._changes.declarations[key] = declaration

    def save_file(self, path: str, record: FileRecord | None) -> None:
        self._changes.files[path] = record

    def save_deadline(self, job_id: int, time: float | None) -> None:
        self._changes.deadlines[job_id] = time

    def save_kept_result(self, key: str, result: KeptResult | None) -> None:
        self._changes.kept_results[key] = result

    def save_notice(self, key: str, notice: Notice | None) -> None:
        self._changes.notices[key] = notice

    def save_quarantine(self, job_id: int, record: QuarantineRecord | None) -> None:
        self._changes.quarantines[job_id] = record

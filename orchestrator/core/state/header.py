"""Changes the header, which is the one record about the state as a whole, and has it saved."""

from orchestrator.core.state.outbox import Outbox
from orchestrator.model.records.cluster import Header
from orchestrator.model.records.provisioning import TemplateProvisioning
from orchestrator.model.records.recovery import RecoveryHold
from orchestrator.model.spec.specs import Document


class HeaderState:
    def __init__(self, header: Header, outbox: Outbox) -> None:
        self._header = header
        self._outbox = outbox

    def take_job_id(self) -> int:
        self._header.next_job_id += 1
        self._save()
        return self._header.next_job_id - 1

    def take_turn(self) -> int:
        self._header.next_turn += 1
        self._save()
        return self._header.next_turn - 1

    def take_grant_id(self) -> int:
        self._header.next_grant_id += 1
        self._save()
        return self._header.next_grant_id - 1

    def take_notice_number(self) -> int:
        self._header.next_notice_number += 1
        self._save()
        return self._header.next_notice_number - 1

    def skip_ids_below(self, job_id: int = 0, grant_id: int = 0) -> None:
        """Makes sure that no lower ids than these are given out."""
        self._header.next_job_id = max(self._header.next_job_id, job_id)
        self._header.next_grant_id = max(self._header.next_grant_id, grant_id)
        self._save()

    def raise_forgotten_nodes_ceiling(self) -> None:
        """Records that a node with no record may hold any grant that has been made so far."""
        self._header.forgotten_nodes_ceiling = self._header.next_grant_id
        self._save()

    def set_recovery_hold(self, hold: RecoveryHold) -> None:
        self._header.recovery_hold = hold
        self._save()

    def note_restored(self, epoch: int) -> None:
        self._header.restore_epoch = epoch
        self._save()

    def lower_unlearned_from(self, attempt_id: int) -> None:
        self._header.unlearned_from = min(attempt_id, self._header.unlearned_from or attempt_id)
        self._save()

    def set_runs_in_doubt(self, runs: list[tuple[str, str | None]]) -> None:
        if runs != self._header.runs_in_doubt:
            self._header.runs_in_doubt = runs
            self._save()

    def set_in_doubt_until(self, time: float) -> None:
        self._header.in_doubt_until = time
        self._save()

    def end_recovery_hold(self, least_grant_id: int) -> None:
        """Ends the hold, and begins a new epoch of grant ids."""
        self._header.recovery_hold = None
        self.skip_ids_below(grant_id=least_grant_id)
        self._header.epoch = self._header.next_grant_id
        self.raise_forgotten_nodes_ceiling()

    def set_clock(self, boot: str, offset: float) -> None:
        self._header.boot = boot
        self._header.clock_offset = offset
        self._save()

    def set_cluster(self, document: Document | None, folder: str) -> None:
        self._header.cluster = document
        self._header.cluster_folder = folder
        self._save()

    def set_provisioning(self, template: str, record: TemplateProvisioning) -> None:
        self._header.provisioning[template] = record
        self._save()

    def set_folder(self, folder: str) -> None:
        self._header.folder = folder
        self._save()

    def set_folder_status(self, status: str) -> None:
        self._header.folder_status = status
        self._save()

    def _save(self) -> None:
        self._outbox.save_header(self._header)

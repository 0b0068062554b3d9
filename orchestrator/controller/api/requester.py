"""The user who makes a request, and the rule for whose jobs that user may read and change."""

from dataclasses import dataclass

from orchestrator.model.errors import NotPermitted
from orchestrator.model.records.jobs import JobRecord, not_yours


@dataclass(frozen=True)
class Requester:
    user: str
    is_admin: bool
    acts_for: frozenset[str] = frozenset()  # on a node, the owners of the jobs that run there as this user

    def may_access(self, record: JobRecord) -> bool:
        """Says whether the user owns the job or is an administrator."""
        return self.is_admin or any(map(record.source.belongs_to, (self.user, *self.acts_for)))

    def require_admin(self, remedy: str = "ask one of the Cluster's admins, or root") -> None:
        """Raises NotPermitted unless the user is an administrator."""
        if not self.is_admin:
            raise NotPermitted(f"{self.user} is not an administrator", remedy)

    def require_access(self, record: JobRecord, verb: str) -> None:
        """Raises NotPermitted unless the user owns the job or is an administrator."""
        if not self.may_access(record):
            raise not_yours(record, verb)

"""The Cluster's settings with their defaults, and the checks of a job against them."""

from msgspec import Struct

from orchestrator.model import values
from orchestrator.model.errors import UserError
from orchestrator.model.spec.limits import Enforced
from orchestrator.model.spec.notifications import Notifications, check_rules, notifications_of
from orchestrator.model.spec.policy import Filter, Scheduling, filters_of, scheduling_spec
from orchestrator.model.spec.resources import Machine
from orchestrator.model.spec.specs import Document, TaskKind
from orchestrator.model.spec.systems import System
from orchestrator.model.values import as_list


class BackupSpec(Struct, frozen=True):
    every: float
    keep: int
    to: str  # as it was written
    with_logs: bool
    folder: str  # a relative `to` starts here


class ClusterSpec(Struct, frozen=True):
    timezone: str | None
    env: dict[str, str]
    prune_delay: float
    grace_period: float
    task_retry_count: int
    history_retention: float
    max_log_size: int | None
    enforce: frozenset[Enforced]
    release_timeout: float
    release_limit: float
    max_excluded_nodes: int
    licenses: dict[str, int]
    submission_filters: list[Filter]
    activation_filters: list[Filter]
    default_hold: float
    scheduling: Scheduling
    node_timeout: float
    admin_users: list[str]
    admin_groups: list[str]
    notifications: Notifications
    backup: BackupSpec | None
    hpc_pack_os: System

    def has_admin(self, user: str, machine: Machine) -> bool:
        """Says whether a user is an administrator. Raises GroupsUnknown if that takes groups that the machine lacks."""
        if self.depends_on_groups(user, machine):
            return not machine.groups_of(user).isdisjoint(self.admin_groups)
        return self._names_admin(user, machine)

    def depends_on_groups(self, user: str, machine: Machine) -> bool:
        """Says whether it takes a user's groups to tell if that user is an administrator."""
        return bool(self.admin_groups) and not self._names_admin(user, machine)

    def _names_admin(self, user: str, machine: Machine) -> bool:
        return user in ("root", machine.user, *self.admin_users)

    @property
    def guards_jobs(self) -> bool:
        return bool(self.submission_filters or self.activation_filters or self.admin_users or self.admin_groups)


def cluster_spec(document: Document | None, folder: str = "") -> ClusterSpec:
    spec = (document or {}).get("spec", {})
    return ClusterSpec(
        timezone=spec.get("timezone"),
        env=spec.get("env", {}),
        prune_delay=values.parse_duration(spec.get("pruneDelay", "5s")),
        grace_period=values.parse_duration(spec.get("taskCancelGracePeriod", "15s")),
        task_retry_count=spec.get("taskRetryCount", 3),
        history_retention=values.parse_duration(spec.get("historyRetention", "30d")),
        max_log_size=values.parse_size(spec["maxLogSize"]) if "maxLogSize" in spec else None,
        enforce=frozenset(map(Enforced, spec.get("enforce", ()))),
        release_timeout=values.parse_duration(spec.get("nodeReleaseTaskTimeout", "15s")),
        release_limit=values.parse_duration(spec.get("nodeReleaseTaskLimit", "15m")),
        max_excluded_nodes=spec.get("maxExcludedNodes", 10),
        licenses={name.lower(): number for name, number in spec.get("licenses", {}).items()},
        submission_filters=filters_of(spec.get("submissionFilter"), folder),
        activation_filters=filters_of(spec.get("activationFilter"), folder),
        default_hold=values.parse_duration(spec.get("defaultHoldDuration", "15m")),
        scheduling=scheduling_spec(spec.get("scheduling", {})),
        node_timeout=values.parse_duration(spec.get("nodeTimeout", "30s")),
        admin_users=as_list(spec.get("admins", {}).get("users")),
        admin_groups=as_list(spec.get("admins", {}).get("groups")),
        notifications=notifications_of(document or {}, folder),
        backup=_backup_spec(spec["backup"], folder) if "backup" in spec else None,
        hpc_pack_os=System(spec.get("hpcPackOs", "Linux")),
    )


def _backup_spec(declared: Document, folder: str) -> BackupSpec:
    every = values.parse_duration(declared.get("every", "1d"))
    return BackupSpec(every, declared.get("keep", 7), declared["to"], declared.get("logs", False), folder)


def check_against_cluster(spec: Document, cluster: ClusterSpec) -> None:
    """Raises UserError if the `spec` of a job, or a part of one, asks for what the Cluster does not offer."""
    check_release_limit(spec.get("tasks", []), cluster)
    check_rules(spec, cluster.notifications.channels)


def check_release_limit(tasks: list[Document], cluster: ClusterSpec) -> None:
    for task in tasks:
        if (
            task.get("type") == TaskKind.RELEASE
            and values.parse_duration(task.get("runTime", 0)) > cluster.release_limit
        ):
            limit = values.format_duration(cluster.release_limit)
            message = f"the NodeRelease's runTime of {task['runTime']} is over the limit of {limit}"
            raise UserError(message, "shorten it, or raise the Cluster's nodeReleaseTaskLimit")

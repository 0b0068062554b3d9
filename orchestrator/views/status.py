"""The controller, the folder, the queue and the nodes at a glance."""

from collections import Counter
from pathlib import Path

from orchestrator.model import versions
from orchestrator.model.backups import BackupStatus
from orchestrator.model.protocol.commands import ChannelStatus, ControllerStatus
from orchestrator.model.records.cluster import Header
from orchestrator.model.spec.cluster_settings import cluster_spec
from orchestrator.model.states import ENDED
from orchestrator.store.backup_records import backup_status, read_automatic_backups
from orchestrator.store.reader import Reader
from orchestrator.views.answers import Answer, Json, iso_time
from orchestrator.views.cluster import HeldRemoval, file_views, held_removals
from orchestrator.views.jobs import job_counts
from orchestrator.views.nodes import NodeView, node_views
from orchestrator.views.recovery import HoldView, hold_view


class ControllerView(Answer):
    pid: int
    folder: str | None
    started_at: str
    trouble: str
    address: str | None
    version: str


class ChannelView(Answer):
    """How a channel is doing. The fields after `kind` are for administrators. Only a controller knows of errors."""

    name: str
    kind: str
    waiting: int | None
    failing_since: str | None
    error: str


class BackupView(Answer):
    """The last good backup, and how the automatic ones are doing. `path` and `error` are for administrators."""

    time: str | None
    path: str | None
    every: float | None
    next_time: str | None
    failed_at: str | None
    error: str


class StatusView(Answer):
    controller: ControllerView | None
    dashboard: str | None
    state: str  # the state folder
    folder: str | None
    folder_notice: str
    files: int
    invalid_files: list[str]
    recovery_hold: HoldView | None
    quarantined_jobs: list[str]
    held_removals: list[HeldRemoval]
    jobs: dict[str, int]  # by state
    nodes: list[NodeView]
    channels: list[ChannelView]
    backup: BackupView | None

    def as_data(self) -> Json:
        return super().as_data() | {"nodes": [node.as_data() for node in self.nodes]}


def status_view(reader: Reader, state_dir: Path, controller: ControllerStatus | None) -> StatusView:
    header = reader.header()
    files = file_views(reader)
    return StatusView(
        controller=_controller_view(controller) if controller else None,
        dashboard=controller.dashboard if controller else None,
        state=str(state_dir),
        folder=header.folder,
        folder_notice=header.folder_status,
        files=len(files),
        invalid_files=[file.path for file in files if file.state == "Invalid"],
        recovery_hold=hold_view(header.recovery_hold),
        quarantined_jobs=[job.name for job in reader.quarantined_jobs() if job.state not in ENDED],
        held_removals=held_removals(reader),
        jobs=job_counts(reader),
        nodes=node_views(reader, controller is not None),
        channels=[
            ChannelView(one.name, one.kind, one.waiting, iso_time(one.failing_since), one.error)
            for one in (controller.channels if controller else _stored_channels(reader, header))
        ],
        backup=_backup_view(controller.backup if controller else _stored_backups(state_dir, header)),
    )


def _stored_backups(state_dir: Path, header: Header) -> BackupStatus | None:
    return backup_status(state_dir, cluster_spec(header.cluster).backup, read_automatic_backups(state_dir))


def _backup_view(status: BackupStatus | None) -> BackupView | None:
    if status is None:
        return None
    return BackupView(
        time=iso_time(status.time),
        path=status.path,
        every=status.every,
        next_time=iso_time(status.next_time),
        failed_at=iso_time(status.failed_at),
        error=status.error,
    )


def _stored_channels(reader: Reader, header: Header) -> list[ChannelStatus]:
    """Returns the channels as they stand while no controller runs, with any removed one that is still owed notices."""
    kinds = {name: channel.kind for name, channel in cluster_spec(header.cluster).notifications.channels.items()}
    waiting = Counter(notice.channel for notice in reader.notices())
    return [ChannelStatus(name, kinds.get(name, "removed"), waiting[name]) for name in {**kinds, **waiting}]


def _controller_view(controller: ControllerStatus) -> ControllerView:
    return ControllerView(
        pid=controller.pid,
        folder=controller.folder,
        started_at=iso_time(controller.started_at),
        trouble=controller.health_error,
        address=controller.address,
        version=versions.as_reported(controller.version),
    )

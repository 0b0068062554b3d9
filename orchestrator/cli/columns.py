"""The columns that `get` can show and sort by, for each kind of thing it lists."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from msgspec import UNSET, Struct

from orchestrator.cli.output import print_table, short_time
from orchestrator.model.spec.sweeps import item_text
from orchestrator.model.values import format_duration, format_priority, format_size

if TYPE_CHECKING:
    from orchestrator.views.cluster import EventView, FileView
    from orchestrator.views.invitations import InvitationView
    from orchestrator.views.jobs import JobStatus, JobView
    from orchestrator.views.nodes import NodeView
    from orchestrator.views.outdated import OutdatedGroup
    from orchestrator.views.pools import PoolView
    from orchestrator.views.revisions import RevisionView
    from orchestrator.views.shares import ShareView
    from orchestrator.views.subtasks import AttemptView, SubtaskGroup, SubtaskView
    from orchestrator.views.task_usage import TaskUsage
    from orchestrator.views.templates import TemplateView

Row = TypeVar("Row", contravariant=True)

_OBJECTS_SHOWN = 3


class Column(Struct, Generic[Row], frozen=True):
    value: Callable[[Row], Any]  # what it sorts by
    show: Callable[[Any], Any] = lambda value: value

    def cell(self, item: Row) -> Any:
        value = self.value(item)
        return None if value is None else self.show(value)


class Table(Struct, Generic[Row], frozen=True):
    columns: Mapping[str, Column[Row]]
    default: str
    if_any: tuple[str, ...] = ()  # also shown by default, if some row has a value


def _time(read: Callable[[Row], str | None]) -> Column[Row]:
    """Makes a column of times that sort as instants, since offsets differ across daylight saving."""

    def instant(item: Row) -> datetime | None:
        return datetime.fromisoformat(text) if (text := read(item)) else None

    return Column(instant, lambda time: short_time(time.isoformat()))


def duration_of(work: JobStatus | SubtaskView | AttemptView) -> float | None:
    if not work.started_at:
        return None
    end = datetime.fromisoformat(work.ended_at) if work.ended_at else datetime.now().astimezone()
    return (end - datetime.fromisoformat(work.started_at)).total_seconds()


def _fraction(done: tuple[int, int]) -> str:
    finished, total = done
    return f"{finished}/{total}"


def _yes_or_no(value: bool) -> str:
    return "yes" if value else "no"


def _first_objects(objects: list[str]) -> str:
    text = ",".join(objects[:_OBJECTS_SHOWN])
    return f"{text},..." if len(objects) > _OBJECTS_SHOWN else text


JOBS: Table[JobView] = Table(
    {
        "name": Column(lambda job: job.name),
        "id": Column(lambda job: job.status.id),
        "state": Column(lambda job: job.status.state),
        "reason": Column(lambda job: job.status.reason),
        "message": Column(lambda job: job.status.message),
        "owner": Column(lambda job: job.status.owner),
        "file": Column(lambda job: job.status.file),
        "commit": Column(lambda job: job.status.commit),
        "dirty": Column(lambda job: job.status.dirty, _yes_or_no),
        "revision": Column(lambda job: job.status.revision),
        "progressMessage": Column(lambda job: job.status.progress_message),
        "template": Column(lambda job: job.status.template),
        "project": Column(lambda job: job.status.project),
        "queued": Column(lambda job: job.status.counts.queued),
        "running": Column(lambda job: job.status.counts.running),
        "finished": Column(lambda job: job.status.counts.finished),
        "failed": Column(lambda job: job.status.counts.failed),
        "canceled": Column(lambda job: job.status.counts.canceled),
        "priority": Column(lambda job: job.status.priority, format_priority),
        "progress": Column(lambda job: job.status.progress, lambda percent: f"{percent}%"),
        "done": Column(lambda job: (job.status.counts.finished, job.status.counts.total), _fraction),
        "scheduled": _time(lambda job: job.status.scheduled_time),
        "next": _time(lambda job: job.status.next_time),
        "submitted": _time(lambda job: job.status.submitted_at),
        "started": _time(lambda job: job.status.started_at),
        "ended": _time(lambda job: job.status.ended_at),
        "estimatedEnd": _time(lambda job: job.status.estimated_end),
        "deadline": _time(lambda job: job.status.deadline),
        "duration": Column(lambda job: duration_of(job.status), format_duration),
        "conditions": Column(lambda job: ",".join(condition.type for condition in job.status.conditions)),
        "labels": Column(lambda job: ",".join(f"{key}={value}" for key, value in job.labels.items())),
    },
    "id,name,state,reason,priority,progress,done,failed,duration,conditions",
    ("scheduled", "next", "estimatedEnd", "deadline"),
)
TASK_GROUPS: Table[SubtaskGroup] = Table(
    {
        "task": Column(lambda group: group.task),
        "indexes": Column(lambda group: group.indexes),
        "count": Column(lambda group: group.count),
        "state": Column(lambda group: group.state),
        "reason": Column(lambda group: group.reason),
        "items": Column(lambda group: group.items or None),
    },
    "task,indexes,count,state,reason",
    ("items",),
)
OUTDATED_GROUPS: Table[OutdatedGroup] = Table(
    {
        "task": Column(lambda group: group.task),
        "indexes": Column(lambda group: group.indexes),
        "count": Column(lambda group: group.count),
        "outdated": Column(lambda group: group.reason),
        "why": Column(lambda group: group.message),
    },
    "task,indexes,count,outdated,why",
)
_ATTEMPT_COLUMNS: dict[str, Column[SubtaskView | AttemptView]] = {
    "task": Column(lambda row: row.task),
    "index": Column(lambda row: row.index),
    "state": Column(lambda row: row.state),
    "reason": Column(lambda row: row.reason),
    "message": Column(lambda row: row.message),
    "node": Column(lambda row: row.node),
    "exitCode": Column(lambda row: row.exit_code),
    "started": _time(lambda row: row.started_at),
    "ended": _time(lambda row: row.ended_at),
    "duration": Column(duration_of, format_duration),
    "cpuTime": Column(lambda row: row.cpu_time, format_duration),
    "peakMemory": Column(lambda row: row.peak_memory, format_size),
}
SUBTASKS: Table[SubtaskView] = Table(
    {
        **_ATTEMPT_COLUMNS,
        "attempts": Column(lambda row: row.attempts),
        "key": Column(lambda row: row.key),
        "item": Column(lambda row: None if row.item is None else item_text(row.item)),
        "outdated": Column(lambda row: ",".join(cause.reason for cause in row.outdated)),
        "why": Column(lambda row: "; ".join(cause.message for cause in row.outdated)),
    },
    "task,index,state,reason,node,attempts,exitCode,duration",
    ("key", "outdated", "why"),
)
ATTEMPTS: Table[AttemptView] = Table(
    {**_ATTEMPT_COLUMNS, "attempt": Column(lambda row: row.attempt), "item": Column(lambda row: row.key)},
    "attempt,state,node,started,duration,cpuTime,peakMemory,message",
)
USAGE: Table[TaskUsage] = Table(
    {
        "task": Column(lambda usage: usage.task),
        "measured": Column(lambda usage: usage.measured),
        "cores": Column(lambda usage: usage.cores),
        "usedCores": Column(lambda usage: usage.used_cores, "{:.1f}".format),
        "memory": Column(lambda usage: usage.memory, format_size),
        "peakMemory": Column(lambda usage: usage.peak_memory, format_size),
    },
    "task,measured,cores,usedCores,memory,peakMemory",
)
NODES: Table[NodeView] = Table(
    {
        "name": Column(lambda node: node.name),
        "state": Column(lambda node: node.status.state),
        "reason": Column(lambda node: node.status.reason),
        "message": Column(lambda node: node.status.message),
        "os": Column(lambda node: node.status.os),
        "cores": Column(lambda node: node.status.cores),
        "freeCores": Column(lambda node: node.status.free_cores),
        "gpus": Column(lambda node: node.status.gpus),
        "freeGpus": Column(lambda node: node.status.free_gpus),
        "sockets": Column(lambda node: node.status.sockets),
        "template": Column(lambda node: node.status.template),
        "groups": Column(lambda node: node.status.groups, ",".join),
        "memory": Column(lambda node: node.status.memory, format_size),
        "freeMemory": Column(lambda node: node.status.free_memory, format_size),
        "offlineUntil": _time(lambda node: node.status.offline_until),
        "version": Column(lambda node: node.status.version_text),
        "agentVersion": Column(lambda node: node.status.agent_version),
    },
    "name,state,reason,cores,freeCores,gpus,memory,groups,version,message",
)
POOLS: Table[PoolView] = Table(
    {
        "name": Column(lambda pool: pool.name),
        "weight": Column(lambda pool: pool.weight),
        "guaranteedCores": Column(lambda pool: pool.guaranteed_cores),
        "usedCores": Column(lambda pool: pool.used_cores),
        "borrowedCores": Column(lambda pool: pool.borrowed_cores),
        "runningJobs": Column(lambda pool: pool.running_jobs),
        "queuedJobs": Column(lambda pool: pool.queued_jobs),
        "templates": Column(lambda pool: pool.templates, ",".join),
    },
    "name,weight,guaranteedCores,usedCores,borrowedCores,runningJobs,queuedJobs,templates",
)
SHARES: Table[ShareView] = Table(
    {
        "rank": Column(lambda share: share.rank),
        "project": Column(lambda share: share.project or None),
        "user": Column(lambda share: share.user),
        "projectWeight": Column(lambda share: share.project_weight),
        "weight": Column(lambda share: share.weight),
        "entitlement": Column(lambda share: share.entitlement, "{:.1%}".format),
        "use": Column(lambda share: share.use, "{:.1%}".format),
        "coreHours": Column(lambda share: share.core_hours, "{:,.2f}".format),
        "gpuHours": Column(lambda share: share.gpu_hours, "{:,.2f}".format),
        "cores": Column(lambda share: share.cores),
        "gpus": Column(lambda share: share.gpus),
        "runningJobs": Column(lambda share: share.running_jobs),
        "queuedJobs": Column(lambda share: share.queued_jobs),
        "limits": Column(lambda share: share.limits.text or None),
    },
    "rank,project,user,entitlement,use,coreHours,cores,runningJobs,queuedJobs",
    if_any=("gpuHours", "gpus", "limits"),
)
TEMPLATES: Table[TemplateView] = Table(
    {
        "name": Column(lambda template: template.name),
        "kind": Column(lambda template: template.kind),
        "nodes": Column(lambda template: None if template.status.nodes is UNSET else template.status.nodes, ",".join),
        "jobs": Column(lambda template: None if template.status.jobs is UNSET else template.status.jobs, len),
        "provisioning": Column(lambda template: found.text if (found := template.status.provisioning) else None),
    },
    "kind,name,jobs,nodes",
    if_any=("provisioning",),
)
FILES: Table[FileView] = Table(
    {
        "path": Column(lambda file: file.path),
        "state": Column(lambda file: file.state),
        "objects": Column(lambda file: file.objects, _first_objects),
        "problems": Column(lambda file: len(file.diagnostics)),
    },
    "path,state,objects,problems",
)
EVENTS: Table[EventView] = Table(
    {
        "time": _time(lambda event: event.time),
        "id": Column(lambda event: event.id),
        "kind": Column(lambda event: event.kind),
        "name": Column(lambda event: event.name),
        "jobId": Column(lambda event: event.job_id),
        "reason": Column(lambda event: event.reason),
        "message": Column(lambda event: event.message),
        "cause": Column(lambda event: event.cause),
    },
    "time,kind,name,reason,cause,message",
)
REVISIONS: Table[RevisionView] = Table(
    {
        "revision": Column(lambda revision: revision.revision),
        "time": _time(lambda revision: revision.time),
        "cause": Column(lambda revision: revision.cause),
        "commit": Column(lambda revision: revision.commit),
        "dirty": Column(lambda revision: revision.dirty, _yes_or_no),
        "folder": Column(lambda revision: revision.folder),
    },
    "revision,time,cause,commit,dirty",
)
INVITATIONS: Table[InvitationView] = Table(
    {
        "node": Column(lambda invitation: invitation.node),
        "id": Column(lambda invitation: invitation.id),
        "state": Column(lambda invitation: invitation.state),
        "created": _time(lambda invitation: invitation.created_at),
        "createdBy": Column(lambda invitation: invitation.created_by),
        "addresses": Column(lambda invitation: invitation.addresses, ",".join),
        "firstUsed": _time(lambda invitation: invitation.first_used_at),
        "revoked": _time(lambda invitation: invitation.revoked_at),
        "revokedBy": Column(lambda invitation: invitation.revoked_by),
    },
    "node,id,state,created,firstUsed",
    if_any=("revoked",),
)
BY_KIND: dict[str, Table[Any]] = {
    "jobs": JOBS,
    "nodes": NODES,
    "invitations": INVITATIONS,
    "pools": POOLS,
    "shares": SHARES,
    "templates": TEMPLATES,
    "files": FILES,
    "events": EVENTS,
    "revisions": REVISIONS,
}


def print_rows(table: Table[Row], items: Sequence[Row], names: list[str] | None = None, indent: str = "") -> None:
    if not names:
        in_use = [name for name in table.if_any if any(map(table.columns[name].value, items))]
        names = table.default.split(",") + in_use
    print_table(names, ([table.columns[name].cell(item) for name in names] for item in items), indent)

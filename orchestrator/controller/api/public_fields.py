"""The fields of stored records that any user may see.

Each function copies a record, taking only the fields on its list. All others get their defaults, so a new field is
private until it is listed here.
"""

from collections.abc import Iterable
from typing import TypeVar

from msgspec import Struct

from orchestrator.model.records.cluster import ConfigObject, Declaration, Event, Header
from orchestrator.model.records.jobs import AllocationRecord, JobRecord
from orchestrator.model.records.nodes import NodeRecord
from orchestrator.model.records.provisioning import TemplateProvisioning
from orchestrator.model.spec.notifications import CHANNEL_KINDS
from orchestrator.model.spec.specs import Document

R = TypeVar("R", bound=Struct)

# Everyone sees the queue. Messages are private, because they may quote a command, a filter or a task.
_JOB = (
    *("id", "name", "run", "template", "project", "priority", "turn", "licenses"),
    *("submitted_at", "scheduled_time", "timetable", "started_at", "ended_at", "last_activity"),
    *("state", "reason", "counts", "progress", "has_new_results", "estimated_end", "deadline", "last_result_at"),
    *("has_failed_subtask", "run_time_used", "allocated_since", "run_time_in_doubt"),
    *("excluded_by_request", "failures_in_a_row", "trial", "cleared_nodes"),
    *("is_configuring", "is_admitted", "needs_activating", "manifest_removed", "purged", "is_unreadable"),
)
_SOURCE = ("origin", "owner", "submitter")
_ALLOCATION = ("id", "job_id", "node", "size", "exclusive", "prepared", "leaving", "released")
_NODE = (
    *("name", "size", "sockets", "gpus", "groups", "built_in_groups", "template", "availability", "hosted", "joined"),
    *("state", "reason", "message", "health_error", "probes", "by_hand", "timed_offline", "retiring", "lost_at"),
    *("spool", "grant_ceiling", "limit_support", "enforced", "container_runtimes", "runner_version"),
    *("allowed_owners", "path_map"),
)
_HEADER = (
    *("next_job_id", "next_turn", "next_grant_id", "epoch", "forgotten_nodes_ceiling", "recovery_hold"),
    *("boot", "clock_offset", "cluster_folder", "folder", "folder_status"),
)
_CLUSTER_SPEC = (
    *("timezone", "admins", "licenses", "scheduling", "submissionFilter", "activationFilter", "defaultHoldDuration"),
    *("pruneDelay", "historyRetention", "maxLogSize", "taskCancelGracePeriod", "taskRetryCount"),
    *(
        "nodeTimeout",
        "nodeReleaseTaskTimeout",
        "nodeReleaseTaskLimit",
        "maxExcludedNodes",
        "url",
        "enforce",
        "hpcPackOs",
    ),
)
_DECLARATION = ("kind", "name", "directory_identity", "removal_held", "needs_confirming")
_CONFIG_OBJECT = ("folder",)
_PROVISIONED = ("template", "requested_at", "was_greeted", "closes_at", "idle_since", "is_outdated", "has_ended")
# A deployer's options may hold credentials. Its key is a digest of them, and its own messages may quote them.
_PROVISION = ("deployer", "min", "max", "idleFor", "startTimeout", "wallTime", "size")
_FAILURE = ("summary", "retry_at", "count")
_EVENT = ("time", "kind", "name", "job_id", "reason", "message", "cause")


def public_job(record: JobRecord) -> JobRecord:
    return _copy(
        record,
        _JOB,
        source=_copy(record.source, _SOURCE, folder=""),
        excluded_automatically=dict.fromkeys(record.excluded_automatically, ""),
        is_withheld=True,
    )


def public_allocation(record: AllocationRecord) -> AllocationRecord:
    return _copy(record, _ALLOCATION)


def public_node(record: NodeRecord) -> NodeRecord:
    return _copy(record, _NODE, provisioned=record.provisioned and _copy(record.provisioned, _PROVISIONED))


def public_header(header: Header) -> Header:
    cluster = None if header.cluster is None else _public_cluster(header.cluster)
    provisioning = {
        template: TemplateProvisioning(failure=known.failure and _copy(known.failure, _FAILURE))
        for template, known in header.provisioning.items()
    }
    return _copy(header, _HEADER, cluster=cluster, provisioning=provisioning)


def public_declaration(declaration: Declaration) -> Declaration:
    file_error = "its file, which is not yours, has a fault" if declaration.file_error else ""
    return _copy(declaration, _DECLARATION, file="", file_error=file_error)


def public_config_object(entry: ConfigObject) -> ConfigObject:
    document = entry.document
    if provision := document.get("spec", {}).get("provision"):
        shown = {field: value for field, value in provision.items() if field in _PROVISION}
        document = document | {"spec": document["spec"] | {"provision": shown}}
    return _copy(entry, _CONFIG_OBJECT, document=document)


def public_event(event: Event) -> Event:
    """Copies an event that concerns no job or file. The others are not shown to other users at all."""
    return _copy(event, _EVENT)


def _public_cluster(document: Document) -> Document:
    spec = {field: value for field, value in document.get("spec", {}).items() if field in _CLUSTER_SPEC}
    if channels := document.get("spec", {}).get("channels"):
        spec["channels"] = {name: _kind_alone(channel) for name, channel in channels.items()}
    return {key: value for key, value in document.items() if key in ("apiVersion", "kind", "metadata")} | {"spec": spec}


def _kind_alone(channel: Document) -> Document:
    return {kind: type(channel[kind])() for kind in CHANNEL_KINDS if kind in channel}


def _copy(record: R, fields: Iterable[str], **stand_ins: object) -> R:
    return type(record)(**{field: getattr(record, field) for field in fields}, **stand_ins)

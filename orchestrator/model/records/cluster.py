"""The stored records about the cluster as a whole: its settings, folder, events and counters."""

from typing import Any

from msgspec import Struct, field

from orchestrator.model.diagnostics import Diagnostic
from orchestrator.model.records.provisioning import TemplateProvisioning
from orchestrator.model.records.recovery import RecoveryHold
from orchestrator.model.spec.policy import BUILT_IN_TEMPLATES, JobTemplate, job_template
from orchestrator.model.spec.specs import Document
from orchestrator.model.values import as_list


class FieldChange(Struct, frozen=True):
    """One thing that an edit changed. None stands for a field that is not set."""

    field: str
    old: Any
    new: Any


class Event(Struct, frozen=True, omit_defaults=True):
    time: float
    kind: str
    name: str
    job_id: int | None
    reason: str
    message: str
    cause: str
    changes: list[FieldChange] = []


class Declaration(Struct):
    """The file of the watched folder whose version of an object is in force."""

    kind: str
    name: str
    file: str
    directory_identity: str
    file_error: str = field(name="fault", default="")  # why the file cannot be used as it is now
    removal_held: str = ""  # why the file's absence is not taken as a removal
    needs_confirming: bool = False  # the hold lasts until the file returns or someone confirms
    refused_contents: str = ""  # stands for the contents of the file that last left an event for being refused
    is_kept_in_use: bool = False  # a template whose manifest is gone, and which stays while jobs or nodes use it


class ConfigObject(Struct, frozen=True):
    """A Node, NodeTemplate or JobTemplate in force."""

    document: Document
    folder: str


def templates_among(config_objects: dict[str, ConfigObject]) -> dict[str, JobTemplate]:
    """Returns the job templates among these objects, by name in lower case."""
    declared = (entry for entry in config_objects.values() if entry.document["kind"] == "JobTemplate")
    found = (job_template(entry.document, entry.folder) for entry in declared)
    return BUILT_IN_TEMPLATES | {template.name.lower(): template for template in found}


def groups_among(config_objects: dict[str, ConfigObject]) -> dict[str, str]:
    """Returns the node groups that these Nodes and NodeTemplates name, by name in lower case."""
    documents = (entry.document for entry in config_objects.values() if entry.document["kind"] != "JobTemplate")
    return {group.lower(): group for one in documents for group in as_list(one.get("spec", {}).get("groups"))}


class FileRecord(Struct, frozen=True):
    path: str
    objects: list[str]
    diagnostics: list[Diagnostic]
    owner: str = ""
    is_base: bool = False  # it defines nothing, and a job in another file extends it


class Header(Struct):
    """The one record about the state as a whole."""

    next_job_id: int = 1
    next_turn: int = 1
    next_grant_id: int = 1  # attempts and allocations share it
    next_notice_number: int = 1
    epoch: int = 0  # the first grant id after the last recovery hold
    forgotten_nodes_ceiling: int | None = None  # an id above all that were granted to nodes that have no record
    recovery_hold: RecoveryHold | None = None
    restore_epoch: int = 0  # of the last restore for which a hold has begun
    unlearned_from: int | None = None  # a node with no record may have run attempts from this id on
    runs_in_doubt: list[tuple[str, str | None]] = []  # the name and `run` of lost jobs whose manifests may come back
    in_doubt_until: float | None = None  # a run for a scheduled time up to this may have taken place unrecorded
    boot: str = ""  # monotonic times in other records belong to this boot
    clock_offset: float | None = None  # the wall time at which that boot's monotonic clock read 0
    cluster: Document | None = None
    cluster_folder: str = ""
    folder: str | None = None
    folder_status: str = field(name="folder_notice", default="")
    provisioning: dict[str, TemplateProvisioning] = {}  # by the template's name in lower case

"""What an administrator decides: job templates, filters and the settings of the queue."""

import posixpath
from enum import StrEnum
from typing import Any

from msgspec import Struct

from orchestrator.model.spec.fair_share import FairShare, fair_share
from orchestrator.model.spec.user_limits import UserLimits, user_limits
from orchestrator.model.values import as_list, parse_duration

DEFAULT_TEMPLATE = "default"
DEFAULT_POOL = "default"

_WEIGHT_BASES = {"None": 1, "Medium": 2, "High": 10}


class Order(StrEnum):
    """How the jobs of one priority are ordered."""

    SUBMITTED = "Submitted"
    FAIR_SHARE = "FairShare"
    RESPONSIVE = "Responsive"


class Backfill(StrEnum):
    NONE = "None"
    EASY = "Easy"
    PREDICTIVE = "Predictive"


class PreemptionKind(StrEnum):
    NONE = "None"
    GRACEFUL = "Graceful"
    IMMEDIATE = "Immediate"
    TASK_LEVEL = "TaskLevel"


class Scheduling(Struct, frozen=True):
    is_balanced: bool
    preemption: PreemptionKind
    backfill: Backfill
    predictive_wait_limit: float
    look_ahead: int
    weight_base: int
    grow: bool
    shrink: bool
    pools: dict[str, int]  # names in lower case
    order: Order
    fair_share: FairShare
    responsive_wait_limit: float
    limits: UserLimits | None

    @property
    def takes_cores_back(self) -> bool:
        """Whether a running job can ever be made to give up cores for another."""
        shares_cores = self.is_balanced or self.order is Order.FAIR_SHARE
        return self.preemption is not PreemptionKind.NONE or (shares_cores and self.shrink)


class Filter(Struct, frozen=True):
    command: str  # as written
    folder: str
    timeout: float
    wants_xml: bool = False

    @property
    def program(self) -> str:
        return posixpath.join(self.folder, self.command)


class JobTemplate(Struct, frozen=True):
    name: str
    users: list[str] = []
    groups: list[str] = []
    pool: str = DEFAULT_POOL
    defaults: dict[str, Any] = {}
    constraints: dict[str, dict[str, Any]] = {}
    submission_filters: list[Filter] = []
    activation_filters: list[Filter] = []


# It always exists, and a JobTemplate of the same name takes its place.
BUILT_IN_TEMPLATES = {DEFAULT_TEMPLATE: JobTemplate(DEFAULT_TEMPLATE)}


def scheduling_spec(spec: dict[str, Any]) -> Scheduling:
    return Scheduling(
        is_balanced=spec.get("mode") == "Balanced",
        preemption=PreemptionKind(spec.get("preemption", "Graceful")),
        backfill=Backfill(spec.get("backfill", "Easy")),
        predictive_wait_limit=parse_duration(spec.get("predictiveWaitLimit", "24h")),
        look_ahead=spec.get("backfillLookAhead", 1000),
        weight_base=_WEIGHT_BASES[spec.get("priorityBias", "Medium")],
        grow=spec.get("grow", True),
        shrink=spec.get("shrink", True),
        pools={name.lower(): weight for name, weight in spec.get("pools", {}).items()},
        order=Order(spec.get("order", "Submitted")),
        fair_share=fair_share(spec.get("fairShare", {})),
        responsive_wait_limit=parse_duration(spec.get("responsiveWaitLimit", "48h")),
        limits=user_limits(spec.get("limits", {})),
    )


def filters_of(declared: Any, folder: str) -> list[Filter]:
    return [
        Filter(entry["command"], folder, parse_duration(entry.get("timeout", "15s")), entry.get("format") == "Xml")
        for entry in as_list(declared)
    ]


def job_template(document: dict[str, Any], folder: str) -> JobTemplate:
    spec = document.get("spec", {})
    return JobTemplate(
        name=document["metadata"]["name"],
        users=as_list(spec.get("users")),
        groups=as_list(spec.get("groups")),
        pool=spec.get("pool", DEFAULT_POOL).lower(),
        defaults=spec.get("defaults", {}),
        constraints=spec.get("constraints", {}),
        submission_filters=filters_of(spec.get("submissionFilters"), folder),
        activation_filters=filters_of(spec.get("activationFilters"), folder),
    )


def names_groups(document: dict[str, Any]) -> bool:
    """Says whether a manifest gives a right to one of the operating system's groups."""
    spec = document.get("spec", {})
    if document.get("kind") == "Cluster":
        return bool(spec.get("admins", {}).get("groups"))
    return document.get("kind") == "JobTemplate" and bool(spec.get("groups"))


def owners_named_in(document: dict[str, Any]) -> set[str]:
    """Returns the user as whom a Job is to run, or the one that a JobTemplate gives its jobs, if there is one."""
    spec = document.get("spec", {})
    owners = [spec.get("owner"), spec.get("defaults", {}).get("owner")]
    return {str(owner) for owner in owners if owner}


def template_name(job: dict[str, Any]) -> str:
    return str(job["spec"].get("template", DEFAULT_TEMPLATE))

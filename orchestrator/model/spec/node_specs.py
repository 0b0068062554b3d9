"""Typed specs of nodes and node templates. Names of templates, nodes and groups match in any letter case."""

from fnmatch import fnmatchcase

from msgspec import Struct

from orchestrator.model import values
from orchestrator.model.spec.provisions import Provision, provision_of
from orchestrator.model.spec.specs import Document, lower_names, optional_duration
from orchestrator.model.spec.systems import PathMap
from orchestrator.model.spec.windows import Availability, UserActivity, Window, parse_days, parse_time_of_day
from orchestrator.model.values import as_list

_ALL_DAY = {"days": "Mon-Sun", "from": "00:00", "to": "00:00"}


class NodeSpec(Struct, frozen=True):
    name: str
    template: str | None = None
    groups: list[str] = []
    desired_state: str | None = None
    cores: int | None = None
    sockets: int | None = None
    memory: int | None = None
    gpus: int | None = None
    local: bool = False
    allowed_owners: list[str] | None = None


class NodeTemplateSpec(Struct, frozen=True):
    name: str
    patterns: list[str]
    groups: list[str]
    availability: Availability | None
    provision: Provision | None
    allowed_owners: list[str] | None = None
    path_map: PathMap = {}


def node_spec(document: Document) -> NodeSpec:
    spec = document.get("spec", {})
    return NodeSpec(
        name=document["metadata"]["name"],
        template=spec.get("template"),
        groups=as_list(spec.get("groups")),
        desired_state=spec.get("desiredState"),
        cores=spec.get("cores"),
        sockets=spec.get("sockets"),
        # A stored manifest may be older than the limit.
        memory=min(values.parse_size(spec["memory"]), values.MAX_MEMORY) if "memory" in spec else None,
        gpus=spec.get("gpus"),
        local=spec.get("local", False),
        allowed_owners=_allowed_owners(spec),
    )


def node_template_spec(document: Document, folder: str) -> NodeTemplateSpec:
    spec = document.get("spec", {})
    availability = _availability(spec["availability"], folder) if "availability" in spec else None
    return NodeTemplateSpec(
        name=document["metadata"]["name"],
        patterns=lower_names(spec.get("nodes")),
        groups=as_list(spec.get("groups")),
        availability=availability,
        provision=provision_of(document),
        allowed_owners=_allowed_owners(spec),
        path_map=spec.get("pathMap", {}),
    )


def _allowed_owners(spec: Document) -> list[str] | None:
    return as_list(spec["allowedOwners"]) if "allowedOwners" in spec else None


def template_of(node: NodeSpec, templates: list[NodeTemplateSpec]) -> NodeTemplateSpec | None:
    """Returns the template that the node names or else, of those whose patterns match, the first by name."""
    for template in sorted(templates, key=lambda template: template.name.lower()):
        if node.template is not None:
            if template.name.lower() == node.template.lower():
                return template
        elif any(fnmatchcase(node.name.lower(), pattern) for pattern in template.patterns):
            return template
    return None


def by_hand_refusal(node: str, template: str) -> tuple[str, str]:
    """Returns the message and the remedy for setting the state of a node that has an availability policy."""
    message = f'node {node} follows the availability policy of the template "{template}"'
    return f"{message}, so it cannot go online or offline by hand", "edit that template, or give the node another"


def _availability(declared: Document, folder: str) -> Availability:
    windows = [
        Window(
            days=sorted({day for days in as_list(window["days"]) for day in parse_days(days)}),
            start=parse_time_of_day(window["from"]),
            end=parse_time_of_day(window["to"]),
        )
        for window in (_ALL_DAY | given for given in declared.get("windows", [{}]))
    ]
    activity = declared.get("userActivity")
    return Availability(
        timezone=declared.get("timezone"),
        windows=windows,
        drain=values.parse_duration(declared.get("drain", 0)),
        user_activity=_user_activity(activity, folder) if activity else None,
    )


def _user_activity(declared: Document, folder: str) -> UserActivity:
    return UserActivity(
        input_idle_for=optional_duration(declared.get("inputIdleFor")),
        cpu_below=declared.get("cpuBelow"),
        cpu_idle_for=values.parse_duration(declared.get("cpuIdleFor", "10s")),
        probe=declared.get("probe"),
        folder=folder,
    )

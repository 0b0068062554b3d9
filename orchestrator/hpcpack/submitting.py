"""Turns a job or a task in HPC Pack's terms into the command that makes or changes it.

`hpc job` and the REST API both come through here, so a setting of the Cluster that changes the mapping acts here alone.
"""

from functools import cache, partial

from orchestrator.hpcpack import values
from orchestrator.hpcpack.attributes import UNITS
from orchestrator.hpcpack.elements import Element
from orchestrator.hpcpack.exporting import task_element
from orchestrator.hpcpack.notifying import NOTIFY_ATTRIBUTES, changed_notify
from orchestrator.hpcpack.settings import job_settings, system_of, task_fields, unit_of, without_unset
from orchestrator.hpcpack.stored import Store, parent_to_wait_for
from orchestrator.model.errors import UserError, suggest
from orchestrator.model.protocol import commands
from orchestrator.model.records.cluster import templates_among
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.records.overrides import overlay
from orchestrator.model.spec.cluster_settings import cluster_spec
from orchestrator.model.spec.hpc_names import GIVEN_NAME
from orchestrator.model.spec.policy import DEFAULT_TEMPLATE
from orchestrator.model.spec.specs import Document
from orchestrator.model.spec.systems import System
from orchestrator.model.targets import Target

_ENDS = ("Min", "Max")
_COUNTS = [f"{end}{unit}s" for unit in UNITS for end in _ENDS]
_MERGED_BY_KEY = ("env", "labels")


def new_job(store: Store, job: Element, folder: str, is_draft: bool, parents_from: Element) -> commands.Submit:
    """Returns the command that creates a job. `parents_from` is the element that gave it its ParentJobIds."""
    from orchestrator.hpcpack.importing import job_document  # validation is slow to import

    name_of_parent = partial(parent_to_wait_for, store, parents_from)
    document = job_document(job, name_of_parent, "", is_draft, _email_channel(store), system_of_new_jobs(store))
    if not values.as_name(job.text("Name")):
        del document["metadata"]["name"]
    _require_template(store, document["spec"])
    return commands.Submit([commands.SubmittedManifest(document, folder)], names_may_repeat=True, is_draft=is_draft)


def system_of_new_jobs(store: Store) -> System:
    return cluster_spec(store.header().cluster).hpc_pack_os


def added_task(store: Store, job: JobRecord, task: Element) -> commands.AddTask:
    fields = _name_of(task) | task_fields(task, store.versions(job.id).effective["spec"])
    return commands.AddTask(Target(str(job.id)), fields, _parents_of(task))


def changed_job(store: Store, job: JobRecord, changes: Element) -> commands.Modify:
    """Returns the command that gives a job these attributes, variables and custom properties, and keeps its others."""
    present = cache(partial(_present_spec, store, job))  # a task that only reports its progress need not read it
    if unit_of(changes) or any(f"AutoCalculate{end}" in changes for end in _ENDS):
        _complete_size(changes, present().get("resources", {}))
    system = system_of(present()) if changes.env else System.LINUX  # it matters only to the warnings about variables
    fields = job_settings(changes, partial(parent_to_wait_for, store, changes), system=system)
    name = changes.take("Name", str) or ""
    labels = changes.terms | ({GIVEN_NAME: name} if "Name" in changes else {})
    if job.name in (fields.get("dependsOn") or ()):
        raise UserError(f"job {job.id} cannot be its own parent")
    for field in fields.keys() & {"env", "nodeFilter"}:
        fields[field] = without_unset(present().get(field, {}) | fields[field]) or None
    if any(attribute in changes for attribute in NOTIFY_ATTRIBUTES):
        fields["notify"] = changed_notify(present(), changes, _email_channel(store)) or None
    _require_template(store, fields)
    replaces_excluded = "excludedNodes" in fields
    excluded = fields.pop("excludedNodes", None) or []
    return commands.Modify(
        Target(str(job.id)), fields, add_excluded=excluded, clear_excluded=replaces_excluded, labels=labels
    )


def changed_task(store: Store, job: JobRecord, name: str, task_id: int, changes: Element) -> commands.EditTask:
    """Returns the command that gives a task these attributes, variables and custom properties, and keeps its others.

    Only the fields that the changes reach are replaced, so those that HPC Pack's terms cannot express are kept.
    """
    spec = _present_spec(store, job)
    declared: Document = next(task for task in spec["tasks"] if task["name"] == name)
    before = task_element(declared, task_id, job.id)
    after = _with_changes(before, changes)
    old = task_fields(before, spec)
    new = task_fields(after, spec)
    fields = {field: value for field, value in declared.items() if field not in ("name", "dependsOn")}
    if "Name" in changes:
        fields["labels"] = {key: value for key, value in fields.get("labels", {}).items() if key != GIVEN_NAME}
    for field in old | new:
        if field in _MERGED_BY_KEY:
            fields[field] = fields.get(field, {}) | new.get(field, {})
        elif old.get(field) != new.get(field):
            fields[field] = new.get(field)
    fields = _name_of(after) | {field: value for field, value in fields.items() if value not in (None, {})}
    parents = _parents_of(after)
    after.warn_of_the_rest()
    return commands.EditTask(Target(str(job.id)), fields, parents, task_id, keeps_parents="DependsOn" not in changes)


def _with_changes(task: Element, changes: Element) -> Element:
    """Returns a task with the changes in place of its attributes, and without those that they contradict."""
    unit = task.text("UnitType")
    outdated = ["Name", "DependsOn"]  # the core keeps these itself
    if unit_of(changes) not in (None, unit):
        outdated += ["UnitType", *_COUNTS]
    elif (changes.take(f"Min{unit}s", values.read_number) or 0) > int(task.text(f"Max{unit}s")):
        outdated.append(f"Max{unit}s")
    if "IsParametric" in changes:
        outdated.append("Type")
    merged = Element("Task", env=changes.env, terms=changes.terms, warnings=changes.warnings)
    kept = {name: text for name, text in task.attributes().items() if name not in outdated}
    for name, text in (*kept.items(), *changes.attributes().items()):
        merged.put(name, text)
    return merged


def _complete_size(changes: Element, resources: Document) -> None:
    """Adds the job's present unit and counts to changes that give only a part of its size."""
    unit = resources.get("unit", "Core")
    if unit_of(changes) in (None, unit):
        changes.put("UnitType", unit)
        for end in _ENDS:
            if f"{end}{unit}s" not in changes and isinstance(resources.get(end.lower()), int):
                changes.put(f"{end}{unit}s", str(resources[end.lower()]))


def _name_of(task: Element) -> Document:
    name = task.take("Name", values.as_name)
    return {"name": name} if name else {}


def _parents_of(task: Element) -> list[str]:
    return task.take("DependsOn", values.read_names) or []


def _present_spec(store: Store, job: JobRecord) -> Document:
    versions = store.versions(job.id)
    spec: Document = overlay(versions.declared, versions.overrides)["spec"]
    return spec


def _email_channel(store: Store) -> str | None:
    return cluster_spec(store.header().cluster).notifications.email_channel


def _require_template(store: Store, settings: Document) -> None:
    """Refuses a job whose template does not exist. A manifest may wait for one, but a script would poll for ever."""
    if (name := settings.get("template") or DEFAULT_TEMPLATE).lower() != DEFAULT_TEMPLATE:
        known = templates_among(store.config_objects())
        if name.lower() not in known:
            raise UserError(f'there is no job template "{name}"', suggest(name, [one.name for one in known.values()]))

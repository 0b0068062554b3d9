"""An edit that changes only the types of items, such as `"4"` to `4`.

The first release kept no types, so after an upgrade an untouched file looks like such an edit. It must therefore pass
no filter, start no run and queue nothing again.
"""

from orchestrator.core.admission.effective_spec import Change
from orchestrator.core.admission.submission_filters import Accepted
from orchestrator.core.state.job import Job
from orchestrator.model.spec.item_types import ITEM_TYPES, untyped, untyped_task
from orchestrator.model.spec.specs import Document


def change_of_types(job: Job, document: Document) -> Change | None:
    """Returns the change that gives a job the item types of a manifest, or None if that differs in anything else."""
    versions = job.versions
    if untyped(document) != untyped(versions.declared):
        return None
    declared = {task["name"]: task for task in document["spec"]["tasks"]}
    tasks = [_with_types_of(declared.get(task["name"], task), task) for task in versions.effective["spec"]["tasks"]]
    effective = versions.effective | {"spec": versions.effective["spec"] | {"tasks": tasks}}
    return Change(document, versions.overrides, Accepted(effective, job.record.filter_message))


def _with_types_of(declared: Document, task: Document) -> Document:
    return untyped_task(task) | ({ITEM_TYPES: declared[ITEM_TYPES]} if ITEM_TYPES in declared else {})

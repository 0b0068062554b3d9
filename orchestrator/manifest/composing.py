"""The manifests that the command line and the dashboard write for a user. None of them has been checked yet."""

from orchestrator.model.spec.hpc_names import GIVEN_NAME
from orchestrator.model.spec.specs import API_VERSION, Document


def command_job(name: str, command: str | list[str], task_fields: Document, job_fields: Document) -> Document:
    """Returns a job that has one task. A field whose value is None is left out."""
    task = {"name": "main", "command": command} | _given(task_fields)
    if "sweep" not in task and "{{" in "".join(command):
        task["templating"] = False  # with no index to put in, the braces can only be the command's own
    spec = _given(job_fields) | {"tasks": [task]}
    return {"apiVersion": API_VERSION, "kind": "Job", "metadata": {"name": name}, "spec": spec}


def with_templating(job: Document) -> Document:
    """Returns a `command_job` in whose command {{ }} is expanded, for when it is yet to get a sweep or variables."""
    tasks = [{field: value for field, value in task.items() if field != "templating"} for task in job["spec"]["tasks"]]
    return job | {"spec": job["spec"] | {"tasks": tasks}}


def renamed(document: Document, name: str) -> Document:
    """Returns a job's manifest under another name, without the label that records the name it was first given."""
    labels = {key: value for key, value in document["metadata"].get("labels", {}).items() if key != GIVEN_NAME}
    return document | {"metadata": {"name": name} | ({"labels": labels} if labels else {})}


def _given(fields: Document) -> Document:
    return {field: value for field, value in fields.items() if value is not None}

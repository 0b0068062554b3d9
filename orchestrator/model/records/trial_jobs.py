"""The small job with which `doctor --nodes` tries a node. Nobody is told of it, and it is purged soon after its end.

Such a job is known by its whole manifest, so no other work can pass for one and go unreported.
"""

from orchestrator.model.records.jobs import ManifestVersions
from orchestrator.model.records.revisions import STOP_FIELDS
from orchestrator.model.spec.specs import API_VERSION, Document
from orchestrator.model.values import as_list

NAME_PREFIX = "doctor-trial-"
KEPT_FOR = 5.0  # after its end, so that the command can read the outcome


def trial_job(node: str, mark: str) -> Document:
    """Returns the manifest of a trial on one node. `mark` makes its name unique."""
    metadata = {"name": NAME_PREFIX + mark}
    return {"apiVersion": API_VERSION, "kind": "Job", "metadata": metadata, "spec": _spec([node])}


def is_trial(versions: ManifestVersions) -> bool:
    """Says whether a job is a trial that no command has changed, other than by stopping it."""
    if not versions.declared["metadata"]["name"].startswith(NAME_PREFIX) or set(versions.overrides) - set(STOP_FIELDS):
        return False
    spec: Document = versions.declared["spec"]
    return spec == _spec(as_list(spec.get("requestedNodes")))


def _spec(nodes: list[str]) -> Document:
    tasks = [{"name": "trial", "command": "echo ok"}]
    return {"requestedNodes": nodes, "os": "Any", "priority": "Lowest", "runTime": "1m", "tasks": tasks}

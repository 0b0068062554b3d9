"""Job templates and node templates, each with what uses it."""

from msgspec import UNSET, UnsetType

from orchestrator.model.spec.policy import DEFAULT_TEMPLATE
from orchestrator.model.spec.specs import API_VERSION, Document
from orchestrator.store.reader import Reader
from orchestrator.views.answers import Answer, ManifestAnswer
from orchestrator.views.provisioning import ProvisioningStatus, provisioning_by_template

_BUILT_IN = {"apiVersion": API_VERSION, "kind": "JobTemplate", "metadata": {"name": DEFAULT_TEMPLATE}, "spec": {}}


class TemplateStatus(Answer):
    jobs: list[str] | UnsetType = UNSET  # of a job template: the active jobs that use it
    nodes: list[str] | UnsetType = UNSET  # of a node template
    provisioning: ProvisioningStatus | UnsetType = UNSET  # of a node template that has `provision`


class TemplateView(ManifestAnswer, kw_only=True):
    api_version: str
    kind: str
    metadata: Document
    spec: Document | UnsetType = UNSET
    status: TemplateStatus

    @property
    def name(self) -> str:
        return str(self.metadata["name"])


def template_views(reader: Reader) -> list[TemplateView]:
    documents = [entry.document for entry in reader.config_objects().values() if entry.document["kind"] != "Node"]
    if not any(
        (one["kind"], one["metadata"]["name"].lower()) == ("JobTemplate", DEFAULT_TEMPLATE) for one in documents
    ):
        documents.insert(0, _BUILT_IN)
    nodes = reader.nodes()
    jobs = reader.active_jobs()
    provisioning = provisioning_by_template(reader)
    views = []
    for document in documents:
        name = document["metadata"]["name"]
        if document["kind"] == "JobTemplate":
            status = TemplateStatus(jobs=[job.name for job in jobs if job.template.lower() == name.lower()])
        else:
            status = TemplateStatus(nodes=[node.name for node in nodes if node.template == name])
            status.provisioning = provisioning.get(name, UNSET)
        view = TemplateView(
            api_version=document["apiVersion"],
            kind=document["kind"],
            metadata=document["metadata"],
            spec=document.get("spec", UNSET),
            status=status,
        )
        views.append(view.ordered_like(document))
    return views

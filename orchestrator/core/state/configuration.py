"""The Cluster, the templates and the Node manifests that are in force."""

from collections.abc import Mapping
from copy import copy

from orchestrator.core.state.header import HeaderState
from orchestrator.core.state.outbox import Outbox
from orchestrator.model.folder import CLUSTER_KEY
from orchestrator.model.records.cluster import ConfigObject, groups_among, templates_among
from orchestrator.model.records.transfers import Snapshot
from orchestrator.model.spec.cluster_settings import cluster_spec
from orchestrator.model.spec.node_specs import NodeTemplateSpec, node_template_spec
from orchestrator.model.spec.specs import Document


class Configuration:
    def __init__(self, snapshot: Snapshot, header_state: HeaderState, outbox: Outbox) -> None:
        self._header_state = header_state
        self._outbox = outbox
        self._objects = snapshot.config_objects
        self.objects: Mapping[str, ConfigObject] = self._objects  # by object key
        self.cluster = cluster_spec(snapshot.header.cluster, snapshot.header.cluster_folder)
        self.templates = templates_among(self._objects)  # the job templates, by name in lower case
        self.provisioning_templates = _provisioning_among(self._objects)  # by object key
        self._declared_groups: Mapping[str, str] | None = None

    @property
    def declared_groups(self) -> Mapping[str, str]:
        """The node groups that manifests name, by name in lower case."""
        if self._declared_groups is None:
            self._declared_groups = groups_among(self._objects)
        return self._declared_groups

    def set_cluster(self, document: Document | None, folder: str) -> None:
        self._header_state.set_cluster(document, folder)
        self.cluster = cluster_spec(document, folder)

    def set_object(self, key: str, config_object: ConfigObject | None) -> None:
        """Puts a Node or a template in force or, given None, takes it out."""
        kind = (config_object or self._objects[key]).document["kind"]
        if config_object:
            self._objects[key] = config_object
        else:
            del self._objects[key]
        self._outbox.save_config_object(key, config_object)
        self._declared_groups = None
        if kind == "JobTemplate":
            self.templates = templates_among(self._objects)
        elif kind == "NodeTemplate":
            self.provisioning_templates = _provisioning_among(self._objects)

    def supposing(self, offered: dict[str, ConfigObject]) -> "Configuration":
        """Returns a copy, for reading only, in which a Cluster and templates that are not yet in force apply."""
        supposed = copy(self)
        if cluster := offered.get(CLUSTER_KEY):
            supposed.cluster = cluster_spec(cluster.document, cluster.folder)
        supposed.templates = templates_among(self._objects | offered)
        return supposed


def _provisioning_among(objects: dict[str, ConfigObject]) -> dict[str, NodeTemplateSpec]:
    """Returns the node templates that have a `provision`."""
    found = ((key, entry) for key, entry in objects.items() if "provision" in entry.document.get("spec", {}))
    return {key: node_template_spec(entry.document, entry.folder) for key, entry in found}

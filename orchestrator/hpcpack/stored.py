"""What HPC Pack's terms need to know of the stored state: other jobs, and the Cluster's settings."""

from typing import Protocol

from orchestrator.hpcpack.elements import Element
from orchestrator.hpcpack.exporting import Run
from orchestrator.model.records.cluster import ConfigObject, Header
from orchestrator.model.records.jobs import JobRecord, ManifestVersions
from orchestrator.model.spec.cluster_settings import cluster_spec
from orchestrator.model.spec.hpc_names import given_name
from orchestrator.model.spec.specs import Document
from orchestrator.model.targets import as_job_id


class Store(Protocol):
    """The queries that this package makes. The store's `Reader` answers them."""

    def header(self) -> Header: ...
    def config_objects(self) -> dict[str, ConfigObject]: ...
    def record(self, job_id: int) -> JobRecord | None: ...
    def newest_run(self, name: str) -> JobRecord | None: ...
    def metadata(self, job_id: int) -> Document: ...
    def versions(self, job_id: int) -> ManifestVersions: ...


def run_of(store: Store, job: JobRecord) -> Run:
    def id_of_job(name: str) -> int | None:
        record = store.newest_run(name)
        return record.id if record else None

    cluster = cluster_spec(store.header().cluster)
    email_channel = cluster.notifications.email_channel
    return Run(job.id, job.state.value, job.source.owner, cluster.timezone, id_of_job, email_channel)


def parent_to_wait_for(store: Store, element: Element, parent_id: int) -> str:
    if "Id" in element and not was_exported_here(store, element):
        raise element.error("its ParentJobIds are those of another cluster", "remove them, or remove the job's Id")
    if (parent := store.record(parent_id)) is None:
        raise element.error(f"ParentJobIds: there is no job {parent_id}", "give the id of a job on this cluster")
    return parent.name


def was_exported_here(store: Store, element: Element) -> bool:
    job_id = as_job_id(element.text("Id"))
    return bool(job_id and store.record(job_id) and given_name(store.metadata(job_id)) == element.text("Name"))

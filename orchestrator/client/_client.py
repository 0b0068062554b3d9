"""The client's entry point."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace

from orchestrator.client._api import PAGE_SIZE, Api, Json, as_job_status, as_type, public_errors
from orchestrator.client._job import Job
from orchestrator.client._manifests import manifest_from_file, manifest_from_mapping
from orchestrator.client._types import Event, Node
from orchestrator.transport.base import RESTART_WITHIN, Transport
from orchestrator.transport.changes import Changes
from orchestrator.transport.local import LocalTransport
from orchestrator.transport.places import find_controller, path_on_cluster
from orchestrator.transport.remote import RemoteTransport


class Client:
    """A connection to an `orchestrator serve`. Several threads may share one.

    With no arguments it finds its controller as the command line does. `server`, `token`, `ca` and `state` stand for
    the variables ORCHESTRATOR_SERVER, ORCHESTRATOR_TOKEN, ORCHESTRATOR_CA and ORCHESTRATOR_STATE. A request waits for
    up to `patience` seconds for a controller that is away. Whatever is not carried out raises `OrchestratorError`.
    """

    def __init__(
        self,
        server: str | None = None,
        *,
        token: str | None = None,
        ca: str | os.PathLike[str] | None = None,
        state: str | os.PathLike[str] | None = None,
        patience: float = RESTART_WITHIN,
    ) -> None:
        with public_errors():
            place = find_controller(server, None if state is None else os.fspath(state))
            transport: Transport
            if isinstance(place, Path):
                transport = LocalTransport(place, patience, fails_fast=not os.path.isdir(place))
            else:
                place = place.trusting(os.fspath(ca)) if ca else place
                transport = RemoteTransport(replace(place, token=token) if token else place, patience)
        self._api = Api(transport)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connection. Jobs go on."""
        self._api.transport.close()

    def submit(
        self,
        manifest: Mapping[str, Any] | str | os.PathLike[str],
        *,
        name: str | None = None,
        folder: str | os.PathLike[str] | None = None,
        idempotency_key: str | None = None,
    ) -> Job:
        """Queues one job, given its spec, its whole manifest, or the path of a manifest file.

        `folder` is where it runs. The default is the file's folder, or else the current one. A job that policy
        refuses is returned too, and is Failed. If you have used `idempotency_key` before, that job is returned.
        """
        if isinstance(manifest, Mapping):
            document = manifest_from_mapping(manifest, name)
            usual_folder = "."
        else:
            document = manifest_from_file(os.fspath(manifest), name)
            usual_folder = os.path.dirname(os.path.abspath(manifest))
        with public_errors():
            submitted = {"document": document, "folder": path_on_cluster(os.fspath(folder or usual_folder))}
        key = os.urandom(16).hex() if idempotency_key is None else idempotency_key
        (job_id,) = self._api.send("Submit", offers=[submitted], idempotencyKey=key)["jobIds"]
        return Job(self._api, job_id)

    def job(self, job: int | str) -> Job:
        """Returns the job with this id, or the newest run of this name."""
        return self._as_job(self._api.get("jobs", job))

    def jobs(self, *, state: str | None = None, owner: str | None = None, search: str | None = None) -> Iterator[Job]:
        """Yields the jobs, the oldest first. `state` may list several, as in "Queued,Running"."""
        found = self._api.pages("jobs", key=lambda job: job["status"]["id"], state=state, owner=owner, search=search)
        return map(self._as_job, found)

    def nodes(self) -> list[Node]:
        """Returns the nodes."""
        found = self._api.get("nodes")["items"]
        return [as_type(Node, node["status"] | {"name": node["metadata"]["name"]}) for node in found]

    def events(self, job: int | str | None = None, *, after: int = 0, follow: bool = False) -> Iterator[Event]:
        """Yields the events whose ids are above `after`, of one job or of all. With `follow`, it waits for more."""
        job_ids = [] if job is None else [self.job(job).id]
        path = ("jobs", *job_ids, "events") if job_ids else ("events",)
        changes = Changes(self._api.transport)
        while True:
            page = self._api.get(*path, after=after, limit=PAGE_SIZE)["items"]
            for item in page:
                after = item["id"]
                yield as_type(Event, item)
            if len(page) == PAGE_SIZE:
                continue
            if not follow:
                return
            with public_errors():
                changes.wait(job_ids, only_events=True)

    def _as_job(self, job: Json) -> Job:
        status = as_job_status(job)
        return Job(self._api, status.id, status)

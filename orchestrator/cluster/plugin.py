"""Makes a worker of an existing Dask cluster a node. Controllers of every release ask for it by this name."""

import asyncio
import logging
import re
from pathlib import Path
from typing import Any

from distributed import Security, WorkerPlugin
from msgspec.structs import replace

from orchestrator.cluster.packets import WORK, Endpoint, plugin_name, topic
from orchestrator.cluster.relay import Relay
from orchestrator.cluster.topics import DaskDialer
from orchestrator.host import hardware, users
from orchestrator.model.errors import UserError

# Dask sets these for its own threads, and its settings may hold keys.
_DASKS_OWN = re.compile(r"DASK_.*|(OMP|MKL|OPENBLAS)_NUM_THREADS|PYTHONHASHSEED|MALLOC_TRIM_THRESHOLD_")
_REPORT_INTERVAL = 1.0


def node_name(worker_name: object) -> str:
    """Makes a node's name from a worker's, which is a number, an address, or whatever its deployer chose."""
    name = re.sub(r"[^A-Za-z0-9._-]+", "-", str(worker_name).rpartition("://")[2]).strip("._-")[-128:].lstrip("._-")
    return f"worker-{name}" if name.isdigit() or not name else name


class NodePlugin(WorkerPlugin):  # type: ignore[misc]
    idempotent = True

    def __init__(self, cluster: str) -> None:
        self.cluster = cluster
        self.name = plugin_name(cluster)

    def setup(self, worker: Any) -> None:
        self._task = asyncio.create_task(self._relay(worker))

    async def teardown(self, worker: Any) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])  # the next relay here needs its lock

    def node_name(self, worker: Any) -> str:
        return node_name(worker.name)

    def folder_on(self, worker: Any) -> Path:
        """Returns the node's state folder. It is beside the worker's own folder, which goes when the worker does."""
        return Path(worker.local_directory).parent / f"orchestrator-{self.cluster}-{self.node_name(worker).lower()}"

    async def _relay(self, worker: Any) -> None:
        own = worker.security
        found = await asyncio.to_thread(hardware.of_node, worker.state.nthreads)
        found = replace(found, memory=worker.memory_manager.memory_limit or found.memory, is_worker=True)
        as_client = {"tls_client_cert": own.tls_worker_cert, "tls_client_key": own.tls_worker_key}
        security = (
            Security(own.require_encryption, tls_ca_file=own.tls_ca_file, **as_client) if own.tls_ca_file else own
        )
        environment = {key: value for key, value in users.task_environment().items() if not _DASKS_OWN.fullmatch(key)}
        endpoint = Endpoint(worker.scheduler.address, self.cluster, None)
        relay = Relay(self.node_name(worker), self.folder_on(worker), found, environment)
        reporter = asyncio.create_task(self._report(worker, relay))
        try:
            await relay.run(DaskDialer(endpoint, security))
        except (UserError, OSError) as error:
            logging.getLogger("distributed.worker").error("This worker cannot be an orchestrator node: %s", error)
        finally:
            reporter.cancel()
            worker.log_event(topic(self.cluster, WORK), {"has_runner": False})

    async def _report(self, worker: Any, relay: Relay) -> None:
        """Tells our plugin in the scheduler whether work may be running here, for when no controller can."""
        while True:
            worker.log_event(topic(self.cluster, WORK), {"has_runner": relay.has_runner})
            await asyncio.sleep(_REPORT_INTERVAL)

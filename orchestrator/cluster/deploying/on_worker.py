"""What a deployer's process runs on its workers. These functions travel by name, so the worker needs our package."""

import asyncio
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.cluster.packets import plugin_name
from orchestrator.cluster.plugin import NodePlugin
from orchestrator.host import locks, processes
from orchestrator.model import layout

_RUNNER_EXITS_WITHIN = 3.0
_CHECK_INTERVAL = 0.05


class _NamedNodePlugin(NodePlugin):
    def __init__(self, cluster: str, node: str) -> None:
        super().__init__(cluster)
        self._node = node

    def node_name(self, worker: Any) -> str:
        return self._node

    async def teardown(self, worker: Any) -> None:
        await super().teardown(worker)
        if not worker.lifetime_restart:  # or else the next worker becomes the same node
            await _end_node(self.folder_on(worker), self._node)


def allocation_age() -> float:
    """Returns the seconds since the worker's batch script began. A batch system gives that a session of its own."""
    return processes.session_age()


async def become_node(cluster: str, node: str, dask_worker: Any) -> None:
    await dask_worker.plugin_add(_NamedNodePlugin(cluster, node), name=plugin_name(cluster), catch_errors=False)


def has_runner(cluster: str, node: str, dask_worker: Any) -> bool:
    """Says whether work may be running here. With no controller, a runner stays only while it has some."""
    folder = _NamedNodePlugin(cluster, node).folder_on(dask_worker)
    return locks.lock_holder(_runner_lock(folder, node)) is not None


async def clear_out(cluster: str, node: str, dask_worker: Any) -> None:
    """Ends the node, and deletes its folder, since the machine may go on to serve others."""
    folder = _NamedNodePlugin(cluster, node).folder_on(dask_worker)
    if plugin_name(cluster) in dask_worker.plugins:
        await dask_worker.plugin_remove(plugin_name(cluster))
    await _end_node(folder, node)


async def _end_node(folder: Path, node: str) -> None:
    """Stops what still runs on a node that cannot return, since the controller gives that work to another."""
    lock = _runner_lock(folder, node)
    kill_at = time.monotonic() + _RUNNER_EXITS_WITHIN
    while (runner := locks.lock_holder(lock)) and time.monotonic() < kill_at:
        await asyncio.sleep(_CHECK_INTERVAL)
    with suppress(OSError):
        # A lock's holder is found by the inode alone, which a file on another disk may share.
        if runner and lock.read_text() == str(runner):
            processes.send_signal([runner])  # its slots then stop their tasks
    await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)


def _runner_lock(folder: Path, node: str) -> Path:
    return folder / layout.runner_folder(node) / layout.RUNNER_LOCK

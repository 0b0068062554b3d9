"""Our plugin in someone else's Dask scheduler. It registers the workers' plugin, and removes both when we are done.

This module travels as source, to a Python that may not have our package, so it imports nothing of ours.
"""

import asyncio
import logging
import time
from dataclasses import dataclass
from typing import Any

from distributed import SchedulerPlugin

log = logging.getLogger("distributed.scheduler")

_CHECK_INTERVAL = 0.5
_GRACE = 3.0  # after a controller has gone, each worker has this long to say that it still has a runner


@dataclass
class LifecyclePlugin(SchedulerPlugin):  # type: ignore[misc]
    name: str  # of both plugins; the controller's client has it in its id
    worker_plugin: bytes
    topic_prefix: str
    work_topic: str  # where the controller and the workers say whether they have work
    last_packet: tuple[str, bytes]  # the topic and the packet that end the nodes' sessions

    async def start(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._controllers = {client for client in scheduler.clients if self.name in client}
        self._controller_has_work = True
        self._controller_left_at = time.monotonic()
        self._workers_with_runners: set[str] = set()
        for topic in scheduler.get_events():
            self._forget_events(topic)
        log.addFilter(self._holds_no_packet)
        self._task = asyncio.create_task(self._serve())

    async def close(self) -> None:
        self._task.cancel()

    def add_client(self, scheduler: Any, client: str) -> None:
        if self.name in client:
            self._controllers.add(client)

    def remove_client(self, scheduler: Any, client: str) -> None:
        if self._controllers == {client}:
            self._controller_left_at = time.monotonic()
            scheduler.log_event(*self.last_packet)
        self._controllers.discard(client)

    def remove_worker(self, scheduler: Any, worker: str, **_: Any) -> None:
        self._workers_with_runners.discard(worker)

    def log_event(self, topic: str, msg: Any) -> None:
        self._forget_events(topic)
        if topic != self.work_topic:
            return
        if isinstance(msg, bytes):
            self._controller_has_work = bool(msg)
        elif msg["has_runner"]:
            self._workers_with_runners.add(msg["worker"])
        else:
            self._workers_with_runners.discard(msg["worker"])
        is_busy = self._controller_has_work if self._controllers else self._may_have_work()
        if is_busy:
            self._scheduler.idle_since = None

    def _forget_events(self, topic: str) -> None:
        """Drops our packets from Dask's event log, for which it has no public way. Subscribers have had them."""
        if str(topic).startswith(self.topic_prefix):
            self._scheduler._broker.truncate(topic)  # noqa: SLF001

    def _holds_no_packet(self, record: logging.LogRecord) -> bool:
        """Filters the scheduler's log, which would show the whole of a message whose subscriber has just gone."""
        return not (str(record.msg).startswith("Closed comm") and self.topic_prefix in record.getMessage())

    def _may_have_work(self) -> bool:
        """Says whether work may be running with no controller. A runner then stays only while it has some."""
        return bool(self._workers_with_runners) or time.monotonic() < self._controller_left_at + _GRACE

    async def _serve(self) -> None:
        """Adds and removes the workers' plugin. One task does both, so that a quick restart cannot reorder them."""
        while self._controllers:
            await self._register_worker_plugin()
            while self._controllers or self._may_have_work():
                await asyncio.sleep(_CHECK_INTERVAL)
            await self._tell_workers(self._scheduler.unregister_worker_plugin(None, self.name))
            await asyncio.sleep(_CHECK_INTERVAL)  # their last packets are still on the way
        self._scheduler.remove_plugin(self.name)
        log.removeFilter(self._holds_no_packet)

    async def _register_worker_plugin(self) -> None:
        if self.name in self._scheduler.worker_plugins:
            # An earlier release has left its plugin. The workers keep it, and those that join later get ours.
            self._scheduler.worker_plugins[self.name] = self.worker_plugin
        await self._tell_workers(
            self._scheduler.register_worker_plugin(None, self.worker_plugin, self.name, idempotent=True)
        )

    async def _tell_workers(self, broadcast: Any) -> None:
        try:
            await broadcast
        except Exception as error:  # the other workers have been told
            log.warning("The plugin %s could not reach every worker: %r", self.name, error)

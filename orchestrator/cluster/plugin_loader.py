"""Chooses the plugin for a Dask worker. A plugin that cannot be loaded would keep the worker from starting.

This module travels as source, to a Python that may not have our package, so it must not depend on importing it.
"""

import logging
from typing import Any

from distributed import WorkerPlugin


def plugin_for_worker(cluster: str, notice_topic: str) -> Any:
    try:
        from orchestrator.cluster.plugin import NodePlugin
    except Exception as error:
        return InertPlugin(notice_topic, str(error))
    return NodePlugin(cluster)


class InertPlugin(WorkerPlugin):  # type: ignore[misc]
    """Says why this worker is no node, and leaves it to its other work."""

    def __init__(self, notice_topic: str, why: str) -> None:
        self._notice_topic = notice_topic
        self._why = why

    def setup(self, worker: Any) -> None:
        notice = f"the Dask worker {worker.name} cannot become a node ({self._why}); install orchestrator in its Python"
        logging.getLogger("distributed.worker").warning("%s", notice)
        worker.log_event(self._notice_topic, notice.encode(errors="replace"))

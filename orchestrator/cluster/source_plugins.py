"""Sends our plugins to someone else's Dask cluster, as source that any Python there can run."""

import inspect
import pickle
from typing import Any

from distributed import SchedulerPlugin, WorkerPlugin
from msgspec import msgpack

from orchestrator.cluster import plugin_loader, scheduler_plugin
from orchestrator.cluster.packets import NOTICES, TO_ALL, WORK, ControllerRestarted, plugin_name, topic

# They are read now, since the gateway gives up root before it sends them.
_LOADER_SOURCE = inspect.getsource(plugin_loader)
_SCHEDULER_SOURCE = inspect.getsource(scheduler_plugin)
_RUN_AND_CALL = "exec(source, scope) or scope[function](*arguments)"


class _FromSource:
    """Unpickles as the result of a call into a module's source.

    A pickle by name needs our package at the other end, and one by value needs the same version of Python.
    """

    idempotent = True

    def __init__(self, name: str, source: str, function: str, *arguments: object) -> None:
        self.name = name
        self._variables = {"source": source, "scope": {}, "function": function, "arguments": arguments}

    def __reduce__(self) -> tuple[Any, ...]:
        return eval, (_RUN_AND_CALL, self._variables)


class _ForWorkers(_FromSource, WorkerPlugin):  # type: ignore[misc]
    pass


class _ForScheduler(_FromSource, SchedulerPlugin):  # type: ignore[misc]
    pass


def for_workers(cluster: str) -> Any:
    """Returns a plugin that makes a node of each worker that has our package, and harms no other."""
    return _ForWorkers(plugin_name(cluster), _LOADER_SOURCE, "plugin_for_worker", cluster, topic(cluster, NOTICES))


def for_scheduler(cluster: str, epoch: int = 0) -> Any:
    """Returns a plugin that becomes a `LifecyclePlugin` in the scheduler, and registers the workers' plugin itself."""
    name = plugin_name(cluster)
    last_packet = topic(cluster, TO_ALL), msgpack.encode(ControllerRestarted("", "", epoch=epoch))
    arguments = name, pickle.dumps(for_workers(cluster)), topic(cluster, ""), topic(cluster, WORK), last_packet
    return _ForScheduler(name, _SCHEDULER_SOURCE, "LifecyclePlugin", *arguments)

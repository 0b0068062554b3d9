"""Makes a deployer from its name and options, with TLS on, dashboards off, and no workers yet."""

import inspect
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

import dask
from distributed import LocalCluster, Security, SpecCluster, SSHCluster
from distributed.utils import import_term

from orchestrator.cluster.deploying.faults import DeployerFailed, failing_as
from orchestrator.cluster.deploying.fleets import CountedFleet, Fleet, SpecFleet
from orchestrator.cluster.deploying.timeouts import in_time
from orchestrator.model.protocol.deployers import Deploy
from orchestrator.model.spec.provisions import wall_time_in

Options = dict[str, Any]

_PRIVATE_PORT = "127.0.0.1:0"  # Dask opens an HTTP port even with no dashboard
_NO_DASHBOARD = {"dashboard": False, "dashboard_address": _PRIVATE_PORT}
_ENCRYPTED = ("tls://", "wss://", "gateway://")
_JOB_FILES = ".cache/orchestrator/deployers"  # in the home folder, which a batch system's machines usually share
_CONFIGURABLE = ("interface", "scheduler_options", "worker_extra_args", "shared_temp_directory", "log_directory")
_NO_TLS = "give Dask's own configuration certificates and require-encryption, or set security: false in options"


async def start_fleet(deploy: Deploy) -> Fleet:
    """Starts a deployer and its scheduler. Raises DeployerFailed."""
    with failing_as(f"the deployer {deploy.deployer} cannot be imported in the controller's Python"):
        deployer = import_term(deploy.deployer)
    with failing_as("the deployer could not be started"):
        options = _with_defaults(deployer, deploy.options)
        cluster = deployer(**options, asynchronous=True)
        fleet = SpecFleet(cluster) if isinstance(cluster, SpecCluster) else CountedFleet(cluster)
        try:
            await cluster
        except BaseException:  # it may have started a machine for its scheduler
            with suppress(Exception):
                await in_time(fleet.close())
            raise
    if deploy.options.get("security") is not False and not cluster.scheduler_address.startswith(_ENCRYPTED):
        await fleet.close()
        raise DeployerFailed("the deployer's scheduler does not use TLS", _NO_TLS)
    if _is_jobqueue(deployer):
        fleet.wall_time = _configured_wall_time(cluster, deploy)
    return fleet


def _with_defaults(deployer: Any, given: Options) -> Options:
    options = {name: value for name, value in given.items() if name != "security"}
    takes_security = _is_a(deployer, SpecCluster) or "security" in inspect.signature(deployer).parameters
    wanted = given.get("security", True)
    if isinstance(wanted, dict):
        options["security"] = Security(**{"require_encryption": True} | wanted)
    elif wanted is False:
        # The clouds' deployers default to True, and the others do not accept False.
        if takes_security and not (_is_jobqueue(deployer) or _is_a(deployer, LocalCluster)):
            options["security"] = False
    elif takes_security:
        options["security"] = Security.temporary()
    elif not Security().require_encryption:
        raise DeployerFailed("this deployer cannot be given certificates", _NO_TLS)
    if _is_a(deployer, LocalCluster):
        scheduler = _NO_DASHBOARD | options.get("scheduler_kwargs", {})
        return options | {"n_workers": 0, "scheduler_kwargs": scheduler}
    if _is_jobqueue(deployer):
        return _for_jobqueue(_configured(deployer, options) | options)
    if deployer is SSHCluster:
        return _for_ssh(options, uses_tls=wanted is not False)
    return options


def _configured(deployer: Any, options: Options) -> Options:
    """Returns those of dask-jobqueue's settings in Dask's own configuration that our defaults must not replace."""
    section = options.get("config_name") or deployer.job_cls.config_name
    found = {name: dask.config.get(f"jobqueue.{section}.{name}", None) for name in _CONFIGURABLE}
    return {name: value for name, value in found.items() if value}


def _for_jobqueue(options: Options) -> Options:
    scheduler = _NO_DASHBOARD | options.get("scheduler_options", {})
    if not ("interface" in options or scheduler.keys() & {"host", "interface"}):
        scheduler["host"] = socket.gethostname()  # or Dask would listen on every interface
    defaults: Options = {"processes": 1}
    if places := [name for name in ("shared_temp_directory", "log_directory") if name not in options]:
        (folder := Path.home() / _JOB_FILES).mkdir(mode=0o700, parents=True, exist_ok=True)
        defaults |= dict.fromkeys(places, str(folder))
    arguments = list(options.get("worker_extra_args", []))
    if "worker_command" not in options:
        arguments = ["--no-dashboard", "--dashboard-address", _PRIVATE_PORT, *arguments]
    return defaults | options | {"scheduler_options": scheduler, "worker_extra_args": arguments}


def _for_ssh(options: Options, uses_tls: bool) -> Options:
    shared = _NO_DASHBOARD | ({"protocol": "tls"} if uses_tls else {})
    return options | {name: shared | options.get(name, {}) for name in ("scheduler_options", "worker_options")}


def _configured_wall_time(cluster: Any, deploy: Deploy) -> float | None:
    """Returns the wall time that dask-jobqueue asks for. If no option gives it, Dask's configuration does."""
    section = cluster.new_spec["options"]["config_name"]
    text = deploy.options.get("walltime") or dask.config.get(f"jobqueue.{section}.walltime", None)
    return wall_time_in(text, deploy.deployer)


def _is_a(deployer: Any, base: Any) -> bool:
    return inspect.isclass(deployer) and issubclass(deployer, base)


def _is_jobqueue(deployer: Any) -> bool:
    """Says whether a deployer is one of dask-jobqueue's, which need not be installed."""
    return any(base.__name__ == "JobQueueCluster" for base in getattr(deployer, "__mro__", ()))

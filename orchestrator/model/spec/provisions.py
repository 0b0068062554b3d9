"""A NodeTemplate's `provision`, and what its deployer's options say about the nodes that it would start."""

import re
from typing import Any

from msgspec import Struct

from orchestrator.model import values
from orchestrator.model.spec.specs import Document, digest, optional_duration

_SHORT_NAMES = {
    **{name: f"distributed.{name}" for name in ("LocalCluster", "SSHCluster")},
    **{
        f"{system}Cluster": f"dask_jobqueue.{system}Cluster"
        for system in ("HTCondor", "LSF", "Moab", "OAR", "PBS", "SGE", "SLURM")
    },
}
_DASK_SIZE = re.compile(r"([0-9]+(?:\.[0-9]*)?) *(?:([kmgtp])(i?))?b?", re.IGNORECASE)
_WALL_TIME = re.compile(r"(?:([0-9]{1,4})-)?([0-9]{1,7}(?::[0-9]{1,2}){0,2})")
_HOUR = 3600
_MINUTE = 60
_LONGEST_MARGIN = 300.0


class Provision(Struct, frozen=True):
    template: str
    deployer: str  # the full name of a class or function
    options: dict[str, Any]
    min: int
    max: int
    idle_for: float
    start_timeout: float
    wall_time: float | None
    cores: int | None  # of one node. None stands for what is not known until one has joined
    memory: int | None
    gpus: int
    key: str  # names the deployer's process, and changes with whatever would make its nodes differ


def provision_of(document: Document) -> Provision | None:
    declared = document.get("spec", {}).get("provision")
    if declared is None:
        return None
    template = document["metadata"]["name"]
    deployer = _full_name(declared["deployer"])
    options = declared.get("options", {})
    size = declared.get("size", {})
    stated_wall_time = optional_duration(declared.get("wallTime"))
    return Provision(
        template=template,
        deployer=deployer,
        options=options,
        min=declared.get("min", 0),
        max=declared["max"],
        idle_for=values.parse_duration(declared.get("idleFor", "5m")),
        start_timeout=values.parse_duration(declared.get("startTimeout", "1h")),
        wall_time=stated_wall_time or wall_time_in(options.get("walltime"), deployer),
        cores=size.get("cores") or _cores_in(options),
        memory=values.parse_memory(size["memory"]) if "memory" in size else _memory_in(options),
        gpus=size.get("gpus", 0),
        key=f"{template.lower()}-{digest([deployer, options, size, stated_wall_time])}",
    )


def _full_name(name: str) -> str:
    """Adds the module to the name of one of Dask's or dask-jobqueue's deployers, and leaves any other name alone."""
    return next((full for short, full in _SHORT_NAMES.items() if short.lower() == name.lower()), name)


def short_deployer_names() -> list[str]:
    return list(_SHORT_NAMES)


def wall_time_in(value: object, deployer: str) -> float | None:
    """Returns the seconds in dask-jobqueue's `walltime`, as the deployer's batch system reads it, or None."""
    match = _WALL_TIME.fullmatch(str(value).strip())
    if match is None:
        return None
    numbers = [int(number) for number in match[2].split(":")]
    if match[1] or len(numbers) == 3 or "OAR" in deployer:
        units = [_HOUR, _MINUTE, 1]
    elif "LSF" in deployer:
        units = [_HOUR, _MINUTE][-len(numbers) :]
    elif "SLURM" in deployer:
        units = [_MINUTE, 1]
    else:
        units = [_MINUTE, 1][-len(numbers) :]
    seconds = sum(number * unit for number, unit in zip(numbers, units, strict=False))
    return int(match[1] or 0) * 24 * _HOUR + seconds or None  # to Slurm, zero is no limit


def closing_margin(wall_time: float) -> float:
    """Returns how long before the end of its wall time a node closes, to stop its tasks and hand over their logs."""
    return min(wall_time / 10, _LONGEST_MARGIN)


def _worker_options(options: dict[str, Any]) -> dict[str, Any]:
    nested = options.get("worker_options")
    return options | nested if isinstance(nested, dict) else options


def _cores_in(options: dict[str, Any]) -> int | None:
    stated = map(_worker_options(options).get, ("cores", "threads_per_worker", "nthreads"))
    return next((number for number in stated if type(number) is int and number > 0), None)


def _memory_in(options: dict[str, Any]) -> int | None:
    """Returns a worker's memory in bytes. To Dask, GB is 10^9 bytes, and a number up to 1 is a share of the machine."""
    for value in map(_worker_options(options).get, ("memory", "memory_limit")):
        if match := _DASK_SIZE.fullmatch(str(value).strip()):
            power = "kmgtp".index(match[2].lower()) + 1 if match[2] else 0
            size = min(float(match[1]) * (1024 if match[3] else 1000) ** power, values.MAX_MEMORY)
            return int(size) if size > 1 else None
    return None

"""Requests that contradict each other. Validation looks for them, and so does admission, once defaults are in."""

from typing import NamedTuple

from orchestrator.model.spec.request_expressions import without_request_expressions
from orchestrator.model.spec.resources import Unit
from orchestrator.model.spec.specs import Document
from orchestrator.model.values import as_list

AMOUNTS = {"nodes": Unit.NODE, "sockets": Unit.SOCKET, "cores": Unit.CORE}


class Conflict(NamedTuple):
    path: tuple[str, ...]  # of the field to blame
    message: str
    remedy: str


def least_of(amount: int | Document) -> int:
    return int(amount.get("min", 1)) if isinstance(amount, dict) else amount


def job_conflict(job: Document) -> Conflict | None:
    resources = job.get("resources", {})
    least = resources.get("min")
    most = resources.get("max")
    if isinstance(least, int) and isinstance(most, int) and least > most:
        message = f"resources.min is more than resources.max ({least} > {most})"
        return Conflict(("resources", "min"), message, "change either")
    if job.get("singleNode") and resources.get("unit") == Unit.NODE and isinstance(least, int) and least > 1:
        return Conflict(("singleNode",), f"a job on a single node cannot hold {least} nodes", "remove singleNode")
    return None


def task_conflict(task: Document, job: Document, subject: str = "the task") -> Conflict | None:
    """Returns why a task cannot fit in its job on any nodes, if so. A node or a socket counts as one core."""
    task = without_request_expressions(task)
    field = next((field for field in AMOUNTS if field in task), "cores")
    resources = job.get("resources", {})
    unit = Unit(resources.get("unit", "Core"))
    most = resources.get("max")
    amount = least_of(task.get(field, 1))
    required = len(as_list(task.get("requiredNodes")))
    nodes = max(required, amount if field == "nodes" else 1)
    width = {
        Unit.CORE: max(amount, nodes),
        Unit.SOCKET: max(amount if field == "sockets" else 1, nodes),
        Unit.NODE: nodes,
        Unit.GPU: task.get("gpus", 0) * nodes,
    }[unit]
    place = ("gpus",) if unit is Unit.GPU else (field if field in task else "requiredNodes",)
    if isinstance(most, int) and width > most:
        message = f"{subject} needs {unit.counted(width)}, but resources.max is {most}"
        return Conflict(place, message, "raise resources.max, or ask for less")
    if job.get("singleNode") and nodes > 1:
        return Conflict(place, f"{subject} needs {nodes} nodes, but the job has singleNode", "remove singleNode")
    return None

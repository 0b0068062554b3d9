"""A task's `cores`, `gpus`, `memory` and `runTime`, where they are written as expressions."""

from typing import Any

from msgspec import Struct

REQUEST_FIELDS = ("cores", "gpus", "memory", "runTime")


class RequestExpressions(Struct, frozen=True):
    """The parts of a task's request that are worked out for each attempt."""

    texts: dict[str, str]  # by the names in REQUEST_FIELDS
    vars: dict[str, Any]  # only those that they read


def is_expression(value: object) -> bool:
    return isinstance(value, str) and "{{" in value


def request_texts(task: dict[str, Any]) -> dict[str, str]:
    """Returns those of a task's request fields that are expressions."""
    return {field: task[field] for field in REQUEST_FIELDS if field in task and is_expression(task[field])}


def without_request_expressions(task: dict[str, Any]) -> dict[str, Any]:
    """Returns a task without its request expressions, so that it asks for the least that any sub-task could."""
    texts = request_texts(task)
    return {field: value for field, value in task.items() if field not in texts} if texts else task

"""What sub-tasks ask for, in the tasks whose requests are expressions. It is rendered when it is read."""

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from orchestrator.model.errors import UserError
from orchestrator.model.spec.request_expressions import request_texts
from orchestrator.model.spec.request_failures import failure_message
from orchestrator.model.spec.resources import ResourceRequest, Unit
from orchestrator.model.spec.specs import Document, TaskSpec, sheet_of, task_spec
from orchestrator.model.spec.sweeps import Item
from orchestrator.model.states import Reason
from orchestrator.model.values import format_duration, format_size, pluralize
from orchestrator.views.answers import Answer

if TYPE_CHECKING:
    from orchestrator.placeholders.requests import CompiledRequest


class RequestView(Answer):
    """What one attempt asks for."""

    cores: int | None  # the fewest; None in a task that asks for sockets or nodes
    gpus: int
    memory: int
    run_time: float | None

    def __str__(self) -> str:
        parts = [
            self.cores and pluralize(self.cores, "core"),
            self.gpus and pluralize(self.gpus, "GPU"),
            self.memory and f"{format_size(self.memory)} of memory",
            self.run_time is not None and f"a runTime of {format_duration(self.run_time)}",
        ]
        return ", ".join(part for part in parts if part)


def request_view(request: ResourceRequest) -> RequestView:
    cores = request.amount if request.unit is Unit.CORE else None
    return RequestView(cores, request.gpus, request.memory, request.run_time)


class TaskRequests:
    """Renders the requests of one version of a task. It compiles nothing until it is asked."""

    def __init__(self, declared: Document, job: Document) -> None:
        self._declared = declared
        self._job = job

    def of_attempt(self, index: int, item: Item, attempt: int) -> RequestView | None:
        """Returns None if the task has only plain values, or if the request cannot be worked out."""
        if request_texts(self._declared):
            with suppress(UserError):
                return request_view(self._compiled.render(index, item, attempt))
        return None

    def failure(self, reason: Reason, index: int, item: Item, attempt: int) -> str:
        """Says why a sub-task failed for one of REQUEST_FAILURES."""
        if request_texts(self._declared):
            try:
                request = self._compiled.render(index, item, attempt)
            except UserError as error:
                return failure_message(Reason.INVALID_REQUEST, error.message)
            if reason is not Reason.INVALID_REQUEST:
                return failure_message(reason, request.with_run_time())
        return "failed for what it asked for, which has since been edited"

    @cached_property
    def _compiled(self) -> "CompiledRequest":
        from orchestrator.placeholders.requests import CompiledRequest  # it loads Jinja, which is slow

        return CompiledRequest(spec_without_rows(self._declared, self._job))


def spec_without_rows(declared: Document, job: Document) -> TaskSpec:
    """Returns a task's spec with no items from its sheet, whose rows may not have been read."""
    return task_spec(declared | {"sweep": {"values": []}} if sheet_of(declared) else declared, job)

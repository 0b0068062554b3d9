"""Renders request expressions for a sample of items. It is an error if all fail, and a warning if some do."""

from collections.abc import Iterator

from msgspec.structs import replace

from orchestrator.manifest.task_site import TaskSite
from orchestrator.model.errors import UserError
from orchestrator.model.spec.request_conflicts import task_conflict
from orchestrator.model.spec.request_expressions import RequestExpressions
from orchestrator.model.spec.specs import NODE_TASKS, TaskKind, TaskSpec
from orchestrator.model.spec.sweeps import FrameSweep, Item, ListedSweep, item_text
from orchestrator.placeholders.requests import CompiledRequest

_MOST_ROWS_TRIED = 2_000
_MOST_INDEXES_TRIED = 100  # of a range or a matrix


def check_request_expressions(site: TaskSite, task: TaskSpec) -> None:
    assert task.request_expressions
    for field, text in task.request_expressions.texts.items():
        if task.program.kind in NODE_TASKS:
            message = f"the {field} of a {task.program.kind} task cannot be an expression"
            site.error((field,), "not-allowed", message, "write a plain value")
            continue
        # With every variable in sight, a misspelt one gets the right suggestion.
        alone = replace(task, request_expressions=RequestExpressions({field: text}, site.job.get("vars", {})))
        try:
            compiled = CompiledRequest(alone)
        except UserError as error:
            site.error((field,), "placeholder", error.message, error.remedy)
        else:
            _try_items(site, task, field, compiled)


def _try_items(site: TaskSite, task: TaskSpec, field: str, compiled: CompiledRequest) -> None:
    samples = list(_samples(task, varies=bool(compiled.names & {"item", "index", "chunk"})))
    faults = [(item, fault) for index, item in samples if (fault := _fault_of(site, field, compiled, index, item))]
    if not faults:
        return
    item, fault = faults[0]
    if len(faults) == len(samples):
        site.error((field,), "invalid-request", fault.message, fault.remedy)
    else:
        others = f" and at least {len(faults) - 1:,} more" if len(faults) > 1 else ""
        message = f"the item {item_text(item)[:100]}{others} will fail: {fault.message}"
        site.warning((field,), "invalid-request", message, "correct it, or the expression; the other items can run")


def _fault_of(site: TaskSite, field: str, compiled: CompiledRequest, index: int, item: Item) -> UserError | None:
    try:
        request = compiled.render(index, item, attempt=1)
    except UserError as error:
        return error
    amounts = {"cores": request.amount, "gpus": request.gpus}
    if field not in amounts or task_conflict(site.declared, site.job):  # the latter has been reported
        return None
    conflict = task_conflict(site.declared | {field: amounts[field]}, site.job, "the sub-task")
    return UserError(conflict.message, conflict.remedy) if conflict else None


def _samples(task: TaskSpec, varies: bool) -> Iterator[tuple[int, Item]]:
    """Yields the index and item of the first few sub-tasks and of the last. There are none in a sheet yet to come."""
    sweep = task.sweep
    if not varies:
        yield 1, ""
        return
    most = _MOST_ROWS_TRIED if isinstance(sweep, ListedSweep) else _MOST_INDEXES_TRIED
    for position in dict.fromkeys([*range(min(sweep.size, most)), sweep.size - 1] if sweep.size else []):
        item = sweep.item_at(position)
        index = item if task.program.kind is TaskKind.RANGE else position + 1
        yield index, (sweep.given_item(position) if isinstance(sweep, FrameSweep) else item)

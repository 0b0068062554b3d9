"""Has the controller start and stop filter programs."""

from orchestrator.core.questions import Screening
from orchestrator.core.world import World
from orchestrator.model.filter_calls import FilterCall
from orchestrator.model.policy import Filter
from orchestrator.model.records import JobRecord
from orchestrator.model.specs import Document
from orchestrator.model.values import parse_priority


def call_filter(
    world: World,
    caller: Screening | int,
    program: Filter,
    document: Document,
    record: JobRecord,
    arguments: list[str] | None = None,
) -> int:
    """`caller` gets the answer: a screening, or the id of a job that is to be activated."""
    priority = parse_priority(document["spec"].get("priority", "Normal"))
    status = {"id": record.id, "owner": record.source.owner, "state": record.state.value, "priority": priority}
    world.calls_made += 1
    world.callers[world.calls_made] = caller
    world.new_calls[world.calls_made] = FilterCall(world.calls_made, program, document, status, arguments)
    return world.calls_made


def cancel_call(world: World, call: int | None) -> None:
    if call is not None and world.callers.pop(call, None) is not None and world.new_calls.pop(call, None) is None:
        world.canceled_calls.append(call)

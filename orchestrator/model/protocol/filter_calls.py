"""What the core asks of a filter program, and what comes of it."""

from msgspec import Struct

from orchestrator.model.spec.policy import Filter
from orchestrator.model.spec.specs import Document

REWROTE = 1  # a submission filter's exit code


class FilterCall(Struct, frozen=True):
    id: int
    filter: Filter
    job: Document
    status: Document  # beside the manifest in the filter's file
    arguments: list[str] | None = None  # those after the file; None for a submission filter


class FilterResult(Struct, frozen=True):
    id: int
    exit_code: int | None
    output: str = ""
    fault: str = ""  # why it gave no answer, as in "timed out after 15s"
    rewritten: Document | None = None


def describe_answer(kind: str, program: Filter, result: FilterResult, meaning: str) -> str:
    """Returns a sentence about the filter's answer, which ends in whatever it printed."""
    what = result.fault or (meaning if result.output else f"{meaning} (exit code {result.exit_code})")
    return f"the {kind} filter {program.command} {what}" + (f": {result.output}" if result.output else "")

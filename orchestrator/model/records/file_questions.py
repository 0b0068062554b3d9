"""What the core asks about a job's files, and what it is told. The core reads no file, so the controller finds out.

Sub-tasks are named together with the number of their latest attempt. An answer is dropped for any that has had another.
"""

from typing import NamedTuple

from msgspec import Struct, field

from orchestrator.model.number_sets import Numbers
from orchestrator.model.protocol.messages import Define
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.result_files import ResultFilesRow
from orchestrator.model.records.task_lists import ListsOfTask
from orchestrator.model.states import CheckPurpose, Outdating


class NodeRef(NamedTuple):
    """The node on which files are to be checked. All local nodes see the same files."""

    name: str
    is_remote: bool


class TaskQuestion(Struct, frozen=True):
    definition: Define
    numbering: Numbering
    lists: ListsOfTask
    results: dict[int, Numbers]  # by attempt
    others: dict[int, Numbers]  # those with no result now, of which only their temporary outputs matter
    awaiting_inputs: Numbers  # results that are outdated already, and whose inputs other sub-tasks have yet to make


class FilesQuestion(Struct, frozen=True, eq=False):
    job_id: int
    tasks: list[TaskQuestion]  # each after those that it depends on
    remote_nodes: frozenset[str]
    fallback_node: NodeRef | None  # where to look for work whose node is not known, or has left the cluster for good
    purpose: CheckPurpose


class Verdict(NamedTuple):
    attempt: int
    outdating: Outdating | None
    lacks_temporary: bool
    skips_inputs: bool = False  # some differ but were not judged, since they are temporary or have yet to be made


class TaskFindings(Struct):
    question: TaskQuestion
    verdicts: dict[Verdict, Numbers]  # a sub-task that could not be checked has none
    rows: list[ResultFilesRow]  # the records that have changed


class Findings(Struct):
    question: FilesQuestion
    tasks: list[TaskFindings] = field(default_factory=list)
    unchecked: int = 0
    problems: list[str] = field(default_factory=list)  # why, in a sentence for each cause
    without_fingerprints: int = 0
    example: str = ""  # one sub-task whose files differ, and how

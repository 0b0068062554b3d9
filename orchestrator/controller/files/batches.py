"""Cuts a question about a task's files into orders for the nodes on which its results were made."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.model.number_sets import Numbers
from orchestrator.model.protocol.file_checks import Subject
from orchestrator.model.protocol.messages import CheckFiles
from orchestrator.model.records.file_questions import FilesQuestion, NodeRef, TaskQuestion
from orchestrator.model.records.result_files import ResultFiles
from orchestrator.store.reader import Reader

_WIDTH = 500  # a runner renders one order's paths without a break, so an order must be small
_WIDTH_WITH_LISTS = 20  # each of these sub-tasks may have a long list of inputs


class Batch(NamedTuple):
    """Neighbouring sub-tasks of one task that have had the same number of attempts."""

    task: TaskQuestion
    attempt: int
    numbers: Numbers
    are_results: bool


class NodeBatch(NamedTuple):
    """The part of a batch that one node is asked about."""

    node: NodeRef | None  # None if there is no node to ask
    order: CheckFiles
    records: dict[int, ResultFiles]


def batches_of(task: TaskQuestion) -> Iterator[Batch]:
    width = _WIDTH_WITH_LISTS if task.definition.program.lists else _WIDTH
    for are_results, groups in ((True, task.results), (False, task.others)):
        for attempt, numbers in groups.items():
            cut = numbers.cutter()
            for first in range(numbers.first, numbers.last + 1, width):
                if bits := cut(first, first + width - 1):
                    yield Batch(task, attempt, Numbers(first, bits), are_results)


def split_by_node(question: FilesQuestion, batch: Batch, reader: Reader) -> list[NodeBatch]:
    by_origin: defaultdict[NodeRef, dict[int, ResultFiles]] = defaultdict(dict)
    for number, record in _records_of(question, batch, reader).items():
        by_origin[NodeRef(record.node, record.is_remote)][number] = record
    parts = []
    for origin, records in by_origin.items():
        is_known = origin.name in question.remote_nodes if origin.is_remote else bool(origin.name)
        node = origin if is_known else question.fallback_node
        subjects = [_subject(batch, number, record) for number, record in records.items()]
        ran_on = origin.name or (node.name if node else "")
        parts.append(NodeBatch(node, CheckFiles(0, batch.task.definition, ran_on, subjects), records))
    return parts


def _subject(batch: Batch, number: int, record: ResultFiles) -> Subject:
    task = batch.task
    is_remade = record.is_remake or not batch.are_results
    index = task.numbering.index(number)
    item = task.numbering.item(number)
    return Subject(
        number, index, item, record.attempt, record.fingerprints, task.lists.of_followed_parents(number), is_remade
    )


def _records_of(question: FilesQuestion, batch: Batch, reader: Reader) -> dict[int, ResultFiles]:
    """Returns each sub-task's record. One that has none gets a record with no fingerprints, and its node if known."""
    span = (question.job_id, batch.task.definition.task_id, batch.numbers.first, batch.numbers.last)
    stored = {number: one for number, one in reader.result_files(*span).items() if one.attempt == batch.attempt}
    numbers = list(batch.numbers.each())
    if not all(number in stored for number in numbers):
        for attempt in list(reader.ended_attempts(*span)):
            if attempt.number == batch.attempt:
                stored.setdefault(attempt.subtask, ResultFiles(batch.attempt, attempt.node, attempt.is_remote))
    return {number: stored.get(number) or ResultFiles(batch.attempt) for number in numbers}

"""Sums up the nodes' answers to one question as they come. It keeps ranges, and not each sub-task's answer."""

from collections import Counter, defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from orchestrator.controller.files.batches import Batch, NodeBatch
from orchestrator.controller.files.gone_temporaries import GoneTemporaries
from orchestrator.model.number_sets import Numbers
from orchestrator.model.protocol.file_checks import CheckResult, Difference
from orchestrator.model.protocol.fingerprints import entry_key
from orchestrator.model.records.file_questions import FilesQuestion, Findings, TaskFindings, TaskQuestion, Verdict
from orchestrator.model.records.item_keys import with_item
from orchestrator.model.records.result_files import ResultFiles, ResultFilesRow
from orchestrator.model.spec.specs import TaskKind
from orchestrator.model.states import Outdating
from orchestrator.model.values import pluralize

_MOST_ROWS = 100_000  # saved in one commit. Beyond them a stamp is renewed, and a file is named, by a later check
_MOST_PROBLEMS = 10
_OTHER_CAUSES = "there are other causes"


class _Suspect(NamedTuple):
    """A sub-task with an input that differs, which a temporary output may yet explain."""

    batch: Batch
    record: ResultFiles
    result: CheckResult


class Tally:
    def __init__(self, question: FilesQuestion) -> None:
        self._findings = Findings(question)
        # These three go by task.
        self._verdicts: defaultdict[int, defaultdict[Verdict, list[Numbers]]] = defaultdict(lambda: defaultdict(list))
        self._rows: defaultdict[int, list[ResultFilesRow]] = defaultdict(list)
        self._examples: dict[int, tuple[int, str]] = {}  # the first sub-task that differs, and how
        self._rows_left = _MOST_ROWS
        self._problems: Counter[tuple[str, str]] = Counter()  # by task and cause
        self._gone = GoneTemporaries()
        self._unseen_makers: set[int] = set()  # tasks with temporary outputs that could not all be looked for
        self._has_temporaries = any(task.definition.program.has_temporaries for task in question.tasks)
        self._suspects: list[_Suspect] = []
        self._is_second_pass = False

    def add(self, batch: Batch, part: NodeBatch, results: list[CheckResult]) -> None:
        """Records what a node found in the files of one batch of sub-tasks.

        The batches of upstream tasks with temporary outputs must be added first, so that a deleted temporary output
        does not count as a changed input.
        """
        for result in results:
            for path in (*(temporary.full_path for temporary in result.temporaries), *result.remade):
                self._gone.add(path)
        unchanged = dict(part.records)
        by_verdict: defaultdict[Verdict, list[int]] = defaultdict(list)
        for result in results:
            record = unchanged.pop(result.number)
            if result.unchecked:
                self.add_unchecked(batch, 1, f"on node {part.node and part.node.name}, {result.unchecked}")
            elif not self._is_judged(batch):
                continue
            elif self._has_temporaries and self._changed_inputs(batch, result):
                self._suspects.append(_Suspect(batch, record, result))
            else:
                by_verdict[self._judge(batch, record, result)].append(result.number)
        if not self._is_judged(batch):
            return
        by_verdict[Verdict(batch.attempt, None, False)] += unchanged
        for verdict, numbers in by_verdict.items():
            if numbers:
                self._verdicts[batch.task.definition.task_id][verdict].append(Numbers.among(numbers))
        if declared := set(map(entry_key, batch.task.definition.program.inputs)):
            known = ({one.entry for one in record.fingerprints} for record in part.records.values())
            self._findings.without_fingerprints += sum(not declared <= entries for entries in known)

    def add_unchecked(self, batch: Batch, number: int, why: str) -> None:
        definition = batch.task.definition
        if definition.program.has_temporaries:
            self._unseen_makers.add(definition.task_id)
        if self._is_judged(batch):
            self._count_unchecked(batch, number, why)

    def start_second_pass(self) -> bool:
        """Has further answers count only for their temporary outputs. Returns whether any such are needed."""
        self._is_second_pass = True
        return bool(self._suspects)

    def findings(self) -> Findings:
        self._judge_suspects()
        findings = self._findings
        for task in findings.question.tasks:
            task_id = task.definition.task_id
            verdicts = {verdict: Numbers.union(parts) for verdict, parts in self._verdicts[task_id].items()}
            findings.tasks.append(TaskFindings(task, verdicts, self._rows[task_id]))
            if task_id in self._examples and not findings.example:
                number, finding = self._examples[task_id]
                findings.example = f"{_label(task, number)}: {finding}"
        for (name, why), number in self._problems.items():
            subject = pluralize(number, "sub-task") + (f" of {name}" if name else "")
            findings.problems.append(f"{subject} could not be checked: {why}")
        return findings

    def _is_judged(self, batch: Batch) -> bool:
        return batch.are_results and not self._is_second_pass

    def _changed_inputs(self, batch: Batch, result: CheckResult) -> list[Difference]:
        if result.inputs and result.number in batch.task.awaiting_inputs:
            return []
        return [one for one in result.inputs if not self._gone.touches(one.full_path)]

    def _count_unchecked(self, batch: Batch, number: int, why: str) -> None:
        self._findings.unchecked += number
        key = (batch.task.definition.task, why)
        has_room = key in self._problems or len(self._problems) < _MOST_PROBLEMS
        self._problems[key if has_room else ("", _OTHER_CAUSES)] += number

    def _judge_suspects(self) -> None:
        judged: defaultdict[tuple[int, Verdict], list[int]] = defaultdict(list)
        for batch, record, result in self._suspects:
            task_id = batch.task.definition.task_id
            if not result.outputs and self._unseen_makers - {task_id} and self._changed_inputs(batch, result):
                self._count_unchecked(batch, 1, "an input differs, but may be a temporary output that was not checked")
                if result.temporaries and not self._findings.question.purpose.is_full:
                    # They must be made again all the same. In doubt, what comes of that is a new result.
                    judged[task_id, Verdict(batch.attempt, Outdating.INPUT_CHANGED, True)].append(result.number)
            else:
                judged[task_id, self._judge(batch, record, result)].append(result.number)
        for (task_id, verdict), numbers in judged.items():
            self._verdicts[task_id][verdict].append(Numbers.among(numbers))

    def _judge(self, batch: Batch, record: ResultFiles, result: CheckResult) -> Verdict:
        changed = self._changed_inputs(batch, result)
        differences = result.outputs + changed
        renewed = replace(record, fingerprints=result.fingerprints or record.fingerprints)
        outdating = None
        if differences:
            outdating = Outdating.OUTPUT_GONE if result.outputs else Outdating.INPUT_CHANGED
            others = f", and {pluralize(len(differences) - 1, 'other path')} too" if differences[1:] else ""
            renewed = replace(renewed, finding=differences[0].phrase + others)
            example = (result.number, renewed.finding)
            task_id = batch.task.definition.task_id
            self._examples[task_id] = min(self._examples.get(task_id, example), example)
        if renewed != record and self._rows_left:
            self._rows_left -= 1
            definition = batch.task.definition
            row = ResultFilesRow(definition.job_id, definition.task_id, result.number, renewed)
            self._rows[definition.task_id].append(row)
        return Verdict(batch.attempt, outdating, bool(result.temporaries), len(changed) < len(result.inputs))


def _label(task: TaskQuestion, number: int) -> str:
    name = task.definition.task
    label = name if task.definition.program.kind is TaskKind.BASIC else f"{name}/{task.numbering.index(number)}"
    return with_item(label, task.numbering, number)

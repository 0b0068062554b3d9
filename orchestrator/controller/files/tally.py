"""Sums up the nodes' answers to one question as they come, in a size that hardly grows with the sub-tasks."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from orchestrator.controller.files.batches import Batch, Errand
from orchestrator.controller.files.gone_temporaries import GoneTemporaries
from orchestrator.model.number_sets import Numbers
from orchestrator.model.protocol.file_checks import Difference, Sighting
from orchestrator.model.protocol.fingerprints import entry_key
from orchestrator.model.records.file_questions import FilesQuestion, Findings, TaskFindings, TaskQuestion, Verdict
from orchestrator.model.records.result_files import ResultFiles, ResultFilesRow
from orchestrator.model.spec.specs import TaskKind
from orchestrator.model.states import Outdating
from orchestrator.model.values import pluralize

_MOST_ROWS = 100_000  # saved in one commit. Beyond them a stamp is renewed, and a file is named, by a later check
_MOST_PROBLEMS = 10
_OTHER_CAUSES = "there are other causes"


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

    def add(self, batch: Batch, errand: Errand, sightings: list[Sighting]) -> None:
        """Records what a node found in the files of one batch of sub-tasks.

        The batches of upstream tasks with temporary outputs must be added first, so that a deleted temporary output
        does not count as a changed input.
        """
        plain = dict(errand.records)
        by_verdict: defaultdict[Verdict, list[int]] = defaultdict(list)
        for sighting in sightings:
            record = plain.pop(sighting.number)
            changed = [one for one in sighting.inputs if not self._gone.touches(one.place)]
            if sighting.unchecked:
                self.add_unchecked(batch, 1, f"on node {errand.place and errand.place.node}, {sighting.unchecked}")
            elif changed and not sighting.outputs and self._unseen_makers - {batch.task.definition.task_id}:
                self.add_unchecked(batch, 1, "an input differs, but may be a temporary output that was not checked")
            elif batch.are_results:
                by_verdict[self._judge(batch, record, sighting, changed)].append(sighting.number)
            for temporary in sighting.temporaries:
                self._gone.add(temporary.place)
        if not batch.are_results:
            return
        by_verdict[Verdict(batch.attempt, None, False)] += plain
        for verdict, numbers in by_verdict.items():
            if numbers:
                self._verdicts[batch.task.definition.task_id][verdict].append(Numbers.among(numbers))
        if declared := set(map(entry_key, batch.task.definition.program.inputs)):
            known = ({one.entry for one in record.fingerprints} for record in errand.records.values())
            self._findings.without_fingerprints += sum(not declared <= entries for entries in known)

    def add_unchecked(self, batch: Batch, number: int, why: str) -> None:
        definition = batch.task.definition
        if definition.program.has_temporaries:
            self._unseen_makers.add(definition.task_id)
        if batch.are_results:
            self._findings.unchecked += number
            key = (definition.task, why)
            has_room = key in self._problems or len(self._problems) < _MOST_PROBLEMS
            self._problems[key if has_room else ("", _OTHER_CAUSES)] += number

    def findings(self) -> Findings:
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

    def _judge(self, batch: Batch, record: ResultFiles, sighting: Sighting, changed: list[Difference]) -> Verdict:
        differences = sighting.outputs + changed
        renewed = replace(record, fingerprints=sighting.fingerprints or record.fingerprints)
        outdating = None
        if differences:
            outdating = Outdating.OUTPUT_GONE if sighting.outputs else Outdating.INPUT_CHANGED
            others = f", and {pluralize(len(differences) - 1, 'other path')} too" if differences[1:] else ""
            renewed = replace(renewed, finding=differences[0].phrase + others)
            example = (sighting.number, renewed.finding)
            task_id = batch.task.definition.task_id
            self._examples[task_id] = min(self._examples.get(task_id, example), example)
        if renewed != record and self._rows_left:
            self._rows_left -= 1
            definition = batch.task.definition
            row = ResultFilesRow(definition.job_id, definition.task_id, sighting.number, renewed)
            self._rows[definition.task_id].append(row)
        return Verdict(batch.attempt, outdating, bool(sighting.temporaries))


def _label(task: TaskQuestion, number: int) -> str:
    name = task.definition.task
    return name if task.definition.program.kind is TaskKind.BASIC else f"{name}/{task.numbering.index(number)}"

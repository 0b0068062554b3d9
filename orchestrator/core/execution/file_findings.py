"""What the answer to a question about files does to a job: work becomes outdated, or current again."""

from functools import partial

from msgspec.structs import replace

from orchestrator.core.execution import due_checks, temporaries
from orchestrator.core.execution.file_questions import has_result, needed_results
from orchestrator.core.state.item_dependencies import direct_dependents
from orchestrator.core.state.job import Job
from orchestrator.core.state.subtask_transitions import fail_for_gone_output
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.events import EventReason
from orchestrator.model.number_sets import Numbers
from orchestrator.model.protocol.commands import FilesReport
from orchestrator.model.records.file_questions import Findings, TaskFindings, Verdict
from orchestrator.model.records.subtasks import SubtaskStatus
from orchestrator.model.states import CheckPurpose, Outdating
from orchestrator.model.values import pluralize


def take(world: World, findings: Findings) -> FilesReport:
    """Applies what was found, as far as it is still about the work that the job has."""
    question = findings.question
    was_awaited = world.pending_checks.close(question)
    report = FilesReport(
        unchecked=findings.unchecked, problems=findings.problems, without_fingerprints=findings.without_fingerprints
    )
    job = world.job_by_id(question.job_id)
    if job is None:
        return report
    job.request_review()
    if findings.problems:
        world.note(job, EventReason.FILES_NOT_CHECKED, "; ".join(findings.problems))
    standing = still_standing(world, job, findings)
    for task, found in standing.items():
        world.pending_checks.renew_records(task, found.rows)
    if question.purpose.is_full:
        _take_full_check(world, job, standing, findings.example, report)
        verdicts = [verdict for found in standing.values() for verdict in found.verdicts]
        lacks_output = any(verdict.outdating is Outdating.OUTPUT_GONE for verdict in verdicts)
        lacks_temporary = was_awaited and any(verdict.lacks_temporary for verdict in verdicts)
        if job.counts.queued and (lacks_output or lacks_temporary):
            job.file_checks.request(CheckPurpose.BEFORE_QUEUED_WORK)
    else:
        _make_temporaries_again(world, job, standing)
        if question.purpose is CheckPurpose.BEFORE_QUEUED_WORK:
            _keep_from_running_without_outputs(world, job, standing)
        if len(standing) < len(findings.tasks):
            job.file_checks.request(question.purpose)
    if was_awaited:
        due_checks.conclude(world, job, question.purpose)
    return report


def _take_full_check(
    world: World, job: Job, standing: dict[Task, TaskFindings], example: str, report: FilesReport
) -> None:
    for task, found in standing.items():
        _apply(job, task, found, report)
    report.outdated = job.counts.outdated
    report.summary = _summary(report, example)
    if report.newly_outdated or report.current_again:
        world.note(job, EventReason.FILES_CHECKED, report.summary)


def _make_temporaries_again(world: World, job: Job, standing: dict[Task, TaskFindings]) -> None:
    if remade := sum(map(len, temporaries.make_again(job, standing).values())):
        message = f"{pluralize(remade, 'sub-task')} queued again, to make temporary outputs that are needed"
        world.note(job, EventReason.RERUN, message)


def _keep_from_running_without_outputs(world: World, job: Job, standing: dict[Task, TaskFindings]) -> None:
    """Outdates the sub-tasks that lack an output on which queued work depends.

    `onChange: Rerun` then queues them. Without that setting finished work may not run again, so the queued work fails.
    """
    for task, needed in needed_results(job).items():
        gone = _mark_gone_outputs(job, task, standing[task], needed) if task in standing else Numbers()
        if not gone:
            continue
        message = f"queued work depends on outputs that are gone, of {pluralize(len(gone), 'sub-task')}"
        world.note(job, EventReason.FILES_CHECKED, f"{message} ({task.label_and_key(gone.first)} is the first)")
        if not job.spec.rerun_on_change:
            for dependent, numbers in direct_dependents(task, gone).items():
                job.change(dependent, fail_for_gone_output, numbers)


def _mark_gone_outputs(job: Job, task: Task, found: TaskFindings, needed: Numbers) -> Numbers:
    """Records which of these sub-tasks lack an output, and returns them. A changed input is left to a full check."""
    gone = Numbers()
    for verdict, numbers in found.verdicts.items():
        judged = task.subtasks.where(numbers & needed, partial(_is_judged_by, verdict))
        if verdict.outdating is Outdating.OUTPUT_GONE:
            gone |= judged
        else:
            judged = task.subtasks.where(judged, _lacks_output)
        if judged:
            job.change(task, partial(replace, files=verdict.outdating), judged)
    return gone


def _lacks_output(status: SubtaskStatus) -> bool:
    return status.files is Outdating.OUTPUT_GONE


def still_standing(world: World, job: Job, findings: Findings) -> dict[Task, TaskFindings]:
    """Returns the findings about the tasks that have not been edited since the question was asked."""
    if world.newest_record(job.record.name) is not job.record:
        return {}
    standing = {}
    for found in findings.tasks:
        asked = found.question.definition
        task = job.tasks[asked.task_id]
        is_same_task = task.spec is not None and task.spec.program == asked.program
        if is_same_task and asked.folder == job.record.source.folder and task.numbering == found.question.numbering:
            standing[task] = found
    return standing


def _apply(job: Job, task: Task, found: TaskFindings, report: FilesReport) -> None:
    for verdict, numbers in found.verdicts.items():
        judged = task.subtasks.where(numbers, partial(_is_judged_by, verdict))
        report.checked += len(judged)
        if verdict.skips_inputs and not verdict.outdating:  # an earlier finding may be about those very inputs
            judged = task.subtasks.where(judged, lambda status: status.files is not Outdating.INPUT_CHANGED)
        marked_before = len(task.subtasks.where(judged, lambda status: status.files is not None))
        if verdict.outdating:
            report.differing += len(judged)
            report.newly_outdated += len(judged) - marked_before
        else:
            report.current_again += marked_before
        if judged and (verdict.outdating or marked_before):
            job.change(task, partial(replace, files=verdict.outdating), judged)


def _is_judged_by(verdict: Verdict, status: SubtaskStatus) -> bool:
    return has_result(status) and status.attempts == verdict.attempt


def _summary(report: FilesReport, example: str) -> str:
    phrases = [f"checked the files of {pluralize(report.checked, 'sub-task')}"]
    if report.differing:
        phrases.append(f"{report.differing:,} outdated ({example})")
    if report.current_again:
        phrases.append(f"the files of {report.current_again:,} are as they were again")
    return "; ".join(phrases)

"""What the answer to a question about files does to a job: work becomes outdated, or current again."""

from functools import partial

from msgspec.structs import replace

from orchestrator.core.execution import temporaries
from orchestrator.core.execution.file_questions import has_result
from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.events import EventReason
from orchestrator.model.protocol.commands import FilesReport
from orchestrator.model.records.file_questions import Findings, TaskFindings, Verdict
from orchestrator.model.records.subtasks import SubtaskStatus
from orchestrator.model.values import pluralize


def take(world: World, findings: Findings) -> FilesReport:
    """Applies what was found, as far as it is still about the work that the job has."""
    world.file_looks.close(findings.question)
    report = FilesReport(
        unchecked=findings.unchecked, problems=findings.problems, without_fingerprints=findings.without_fingerprints
    )
    job = world.job_by_id(findings.question.job_id)
    if job is None:
        return report
    job.request_review()
    if findings.problems:
        world.note(job, EventReason.FILES_NOT_CHECKED, "; ".join(findings.problems))
    standing = still_standing(world, job, findings)
    if findings.question.is_for_temporaries:
        job.has_new_work |= len(standing) < len(findings.tasks)  # it must ask again
        if remade := sum(map(len, temporaries.make_again(job, standing).values())):
            message = f"{pluralize(remade, 'sub-task')} queued again, to make temporary outputs that are needed"
            world.note(job, EventReason.RERUN, message)
        return report
    for task, found in standing.items():
        world.file_looks.renew_records(task, found.rows)
        _apply(job, task, found, report)
    report.outdated = job.counts.outdated
    report.summary = _summary(report, findings.example)
    if report.newly_outdated or report.current_again:
        world.note(job, EventReason.FILES_CHECKED, report.summary)
    return report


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

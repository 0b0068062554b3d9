"""Starts the checks of files that are due for a job, and ends the job's wait for them.

Outputs may be deleted at any time, and nobody tells the core. So `run` has all of a job's files checked. And whenever
work is queued, by whatever route, the outputs on which it depends are checked. The job starts nothing meanwhile.
"""

from orchestrator.core.execution import file_questions, requeueing
from orchestrator.core.state.job import Job
from orchestrator.core.state.world import World
from orchestrator.model.records.file_questions import FilesQuestion
from orchestrator.model.states import CheckPurpose


def start_full_checks(world: World, job: Job) -> None:
    for purpose in (CheckPurpose.FIND_OUTDATED, CheckPurpose.RERUN_OUTDATED):
        if _must_ask(world, job, purpose):
            _ask(world, job, purpose, file_questions.about_job(world, job, purpose))


def start_check_before_queued_work(world: World, job: Job) -> None:
    """Asks about the outputs that queued work needs, once nothing else keeps that work from starting."""
    if not job.may_start_work or job.record.awaits_full_check:
        return
    if _must_ask(world, job, CheckPurpose.BEFORE_QUEUED_WORK):
        _ask(world, job, CheckPurpose.BEFORE_QUEUED_WORK, file_questions.about_needed_outputs(world, job))
        _ask(world, job, CheckPurpose.FOR_TEMPORARIES, None)  # that question covers this one
    elif _must_ask(world, job, CheckPurpose.FOR_TEMPORARIES):
        _ask(world, job, CheckPurpose.FOR_TEMPORARIES, file_questions.about_needed_temporaries(world, job))


def conclude(world: World, job: Job, purpose: CheckPurpose) -> None:
    """Records that a check is done, unless it has been requested again since its question was asked."""
    if purpose in job.file_checks.unasked or purpose in world.pending_checks.purposes_of(job.id):
        return
    job.file_checks.note_done(purpose)
    if purpose.is_full:
        world.tell_dependents(job)
    is_wanted = not job.record.stop_request and world.newest_record(job.record.name) is job.record
    if purpose is CheckPurpose.RERUN_OUTDATED and is_wanted and job.counts.outdated:
        requeueing.rerun_all_outdated(world, job, "for `run --outdated`")


def _must_ask(world: World, job: Job, purpose: CheckPurpose) -> bool:
    if purpose not in job.record.checks_due:
        return False
    return purpose in job.file_checks.unasked or purpose not in world.pending_checks.purposes_of(job.id)


def _ask(world: World, job: Job, purpose: CheckPurpose, question: FilesQuestion | None) -> None:
    job.file_checks.note_asked(purpose)
    if question:
        world.pending_checks.ask(question)
    else:
        conclude(world, job, purpose)

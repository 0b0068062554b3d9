"""`rerun --dry-run`: carries a rerun out on a core that is then thrown away, and lists what that has queued."""

from functools import partial

from orchestrator.core.commands import job_commands, selecting, submit
from orchestrator.core.execution import file_findings, requeueing, temporaries
from orchestrator.core.state import item_dependencies, subtask_transitions
from orchestrator.core.state.item_dependencies import Selection
from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.number_sets import Numbers
from orchestrator.model.protocol.commands import TEMPORARY_NEEDED, Reply, Rerun, WouldRun
from orchestrator.model.records.file_questions import Findings, TaskFindings
from orchestrator.model.records.index_text import indexes_text
from orchestrator.model.records.outdating import causes_of
from orchestrator.model.records.subtasks import SubtaskStatus
from orchestrator.model.spec.specs import TaskKind
from orchestrator.model.states import Reason
from orchestrator.model.values import pluralize

_MOST_RANGES = 1000


def preview(world: World, command: Rerun, user: str, findings: Findings | None) -> Reply:
    """Says what a rerun would queue. `findings` are those of a look at all of the job's files."""
    if findings and command.outdated:
        file_findings.take(world, findings)
    job = world.find_job(command.target.job)
    before = _to_run(job)
    outdated = {task: _by_cause(task) for task in job.work_tasks.values()} if command.outdated else {}
    (job_id,) = job_commands.execute(world, command, user, "preview").job_ids
    is_new_run = job_id != job.id
    reviewed = world.jobs[job_id]
    _rerun_on_change(world, reviewed)
    chosen = _to_run(reviewed)
    _remake_temporaries(reviewed, file_findings.still_standing(world, job, findings) if findings else {})
    named = {} if is_new_run or command.outdated else selecting.select(reviewed, command.target)
    groups = []
    for task, numbers in _to_run(reviewed).items():
        is_named = is_new_run or task in named
        reasons = {TEMPORARY_NEEDED: numbers - chosen[task], **outdated.get(task, {})}
        reasons["Requested" if is_named else "Downstream"] = numbers
        groups += _grouped_by_reason(task, numbers - before.get(task, Numbers()), reasons)
    total = pluralize(sum(group.count for group in groups), "sub-task")
    message = f"{job.record.name}: {total} would run" + (", under a new id" if is_new_run else "")
    if remade := sum(group.count for group in groups if group.reason == TEMPORARY_NEEDED):
        message += f" ({remade:,} only to make temporary outputs that are needed)"
    if waiting := sum(map(len, before.values())):
        message += "" if is_new_run else f", besides {waiting:,} already queued"
    return Reply([job.id], [message], would_run=groups)


def move(world: World, name: str, folder: str) -> bool:
    """Moves a job as `run` would if it were given the job's manifest in this folder. Returns whether it has moved."""
    return submit.move_if_ended(world, world.find_job(name), folder)


def consequences(world: World, findings: Findings) -> list[str]:
    """Says what would run once a check's findings have been recorded, beyond the work that is queued already."""
    job = world.job_by_id(findings.question.job_id)
    if job is None:
        return []
    phrases = []
    if queued := _rerun_on_change(world, job):
        phrases.append(f"{pluralize(queued, 'sub-task')} would run again, as onChange is Rerun")
    if remade := _remake_temporaries(job, file_findings.still_standing(world, job, findings)):
        phrases.append(f"{pluralize(remade, 'sub-task')} would run again, to make temporary outputs that are needed")
    return phrases


def _rerun_on_change(world: World, job: Job) -> int:
    """Queues what the job's next review would under `onChange: Rerun`, and returns how many sub-tasks that is."""
    if not job.spec.rerun_on_change:
        return 0
    return requeueing.rerun_outdated(world, job, item_dependencies.all_of(job.work_tasks.values()))


def _remake_temporaries(job: Job, findings: dict[Task, TaskFindings]) -> int:
    """Queues the makers of the gone temporary outputs that queued work needs, and returns how many there are."""
    remade = 0
    while again := temporaries.make_again(job, findings):
        remade += sum(map(len, again.values()))
    return remade


def _to_run(job: Job) -> Selection:
    """Returns the sub-tasks that are queued, or are being stopped in order to start again."""
    job.settle()
    found = {}
    for task in job.work_tasks.values():
        attempts = task.active_attempts.values()
        stopping = [
            one.subtask for one in attempts if one.stop_request and one.stop_request.reason is Reason.SUPERSEDED
        ]
        found[task] = task.subtasks.where(task.numbers, subtask_transitions.is_waiting) | Numbers.among(stopping)
    return found


def _by_cause(task: Task) -> dict[str, Numbers]:
    assert task.spec
    groups = task.subtasks.grouped(task.numbers, partial(_first_cause, task.spec.command_hash))
    return {cause: numbers for cause, numbers in groups.items() if cause}


def _first_cause(command_hash: str, status: SubtaskStatus) -> str:
    return next((cause.value for cause in causes_of(status, command_hash)), "")


def _grouped_by_reason(task: Task, queued: Numbers, reasons: dict[str, Numbers]) -> list[WouldRun]:
    """Sorts sub-tasks by the first of the reasons that applies to each."""
    groups = []
    for reason, numbers in reasons.items():
        if some := queued & numbers:
            queued -= some
            indexes = "" if task.record.kind is TaskKind.BASIC else indexes_text(task.numbering, some, _MOST_RANGES)
            groups.append(WouldRun(task.record.name, indexes, len(some), reason))
    return groups

"""The verbs of `task`, and `job listtasks`. Tasks and sub-tasks go by their numbers, from 1."""

import re
from contextlib import suppress

from orchestrator.cli.hpc.calls import Call, Verb, clock_time, print_facts
from orchestrator.cli.log_source import log_source
from orchestrator.hpcpack.arguments import Misuse
from orchestrator.hpcpack.exporting import task_element
from orchestrator.hpcpack.states import subtask_state, task_state
from orchestrator.hpcpack.task_ids import OUTPUT_KEPT, instance_id, target_of, task_id_text
from orchestrator.model.errors import UserError
from orchestrator.model.protocol import commands
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.spec.hpc_names import given_task_name
from orchestrator.model.spec.specs import Document
from orchestrator.model.states import State
from orchestrator.model.targets import Target
from orchestrator.views.attempt_batches import attempts_of
from orchestrator.views.logs import Log
from orchestrator.views.tasks import TELLING_FIRST, TaskView, select_tasks

CANCEL_FLAGS = ("force", "message")


def cancellation(call: Call, target: Target) -> commands.Cancel:
    if call.is_on("force") and call.is_on("graceful"):
        raise Misuse("/force and /graceful cannot go together", "choose one")
    message = call.arguments.value("message") or ""
    if call.is_on("force"):
        return commands.Cancel(target, "force", message)
    return commands.Cancel(target, "graceful" if call.is_on("graceful") else "plain", message)


def list_tasks(call: Call) -> None:
    with call.reader.read_transaction():
        job = call.job()
        declared = _declared(call, job)
        blocks = [_facts(call, task, declared[task.name]) for task in select_tasks(call.reader, job)]
    print_facts(*blocks)


def _locate(call: Call) -> tuple[JobRecord, Target]:
    match = re.fullmatch(r"(!!|[0-9]{1,18})\.([0-9]{1,18})(?:\.([0-9]{1,18}))?", call.arguments.words[0].strip())
    if not match:
        raise Misuse(f'"{call.arguments.words[0]}" is not a task', "write JOB.TASK or JOB.TASK.SUB, such as 12.1")
    job = call.job(match[1])
    return job, target_of(job.id, call.reader.tasks(job.id), int(match[2]), int(match[3]) if match[3] else None)


def _declared(call: Call, job: JobRecord) -> dict[str, Document]:
    return {task["name"]: task for task in call.reader.versions(job.id).effective["spec"]["tasks"]}


def _facts(call: Call, task: TaskView, declared: Document, with_output: bool = False) -> dict[str, object]:
    job = task.job
    counts = task.counts()
    number = task.stored.record.id
    given = task_element(declared, number, job.id).attributes()
    facts: dict[str, object] = {
        "Task Id": task_id_text(job.id, number),
        "State": task_state(job, task.stored.record.kind, (status for status, _ in task.ranges.tally())),
        "Task Name": given_task_name(declared),
        "Command Line": given["CommandLine"],
        "Task Type": given["Type"],
    }
    if counts.total() != 1:
        return facts | {f"Sub-tasks {state.lower()}": counts[state] for state in TELLING_FIRST}
    subtask, _, status = task.ranges[0]
    last = next((attempts[-1] for _, attempts in attempts_of(call.reader, task, subtask, subtask)), None)
    facts |= {
        "Task Id": task_id_text(job.id, number, instance_id(task.stored, subtask if with_output else None)),
        "State": subtask_state(job, status),
        "Allocated Nodes": last and ",".join(part.node for part in last.parts),
        "Exit Code": last and last.exit_code,
        "Error Message": last.message if last and task.state in (State.FAILED, State.CANCELED) else "",
        "Start Time": last and clock_time(last.started_at),
        "End Time": last and clock_time(last.ended_at),
    }
    if with_output:
        facts["Output"] = ""
        with suppress(UserError):  # its node may be away
            if last:
                log = Log(log_source(call.state_dir, job), last, "stdout")
                text = b"".join(log.read_from(max(log.size() - OUTPUT_KEPT, 0)))
                facts["Output"] = text.decode(errors="replace").strip()
    return facts


def _view(call: Call) -> None:
    with call.reader.read_transaction():
        job, target = _locate(call)
        (task,) = select_tasks(call.reader, job, target)
        declared = _declared(call, job)[task.name]
        facts = _facts(call, task, declared, with_output=True)
    details = task_element(declared, task.stored.record.id, job.id).attributes() if call.is_on("detailed") else {}
    print_facts(facts | details)


def _cancel(call: Call) -> None:
    _, target = _locate(call)
    call.send(cancellation(call, target))


def _finish(call: Call) -> None:
    _, target = _locate(call)
    call.send(commands.Finish(target))


def _requeue(call: Call) -> None:
    _, target = _locate(call)
    call.send(commands.Requeue(target))


VERBS = {
    "view": Verb(_view, "JOB.TASK[.SUB]", ["detailed"]),
    "cancel": Verb(_cancel, "JOB.TASK[.SUB]", CANCEL_FLAGS),
    "finish": Verb(_finish, "JOB.TASK[.SUB]"),
    "requeue": Verb(_requeue, "JOB.TASK[.SUB]"),
}

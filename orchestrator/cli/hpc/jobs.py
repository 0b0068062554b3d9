"""The verbs of `job`."""

from orchestrator.cli.hpc import building, job_facts
from orchestrator.cli.hpc.calls import Call, Verb
from orchestrator.cli.hpc.tasks import CANCEL_FLAGS, cancellation, list_tasks
from orchestrator.hpcpack.flags import JOB_FLAGS, TASK_FLAGS
from orchestrator.model.protocol import commands
from orchestrator.model.targets import Target


def _target(call: Call) -> Target:
    return Target(str(call.job().id))


def _cancel(call: Call) -> None:
    call.send(cancellation(call, _target(call)))


def _finish(call: Call) -> None:
    call.send(commands.Finish(_target(call)))


def _requeue(call: Call) -> None:
    reply = call.send(commands.Requeue(_target(call)))
    if reply.is_submission:
        building.await_verdict(call, reply.job_ids[0])


VERBS = {
    "new": Verb(building.new, "", (*JOB_FLAGS, "jobfile")),
    "add": Verb(building.add, "ID COMMAND", TASK_FLAGS),
    "submit": Verb(building.submit, "[COMMAND]", (*JOB_FLAGS, *TASK_FLAGS, "id", "jobfile")),
    "modify": Verb(building.modify, "ID", JOB_FLAGS),
    "cancel": Verb(_cancel, "ID", (*CANCEL_FLAGS, "graceful")),
    "finish": Verb(_finish, "ID"),
    "requeue": Verb(_requeue, "ID"),
    "clone": Verb(building.clone, "ID"),
    "view": Verb(job_facts.view, "ID", ["detailed"]),
    "list": Verb(job_facts.list_jobs, "", ["all", "state", "format"]),
    "listtasks": Verb(list_tasks, "ID"),
}

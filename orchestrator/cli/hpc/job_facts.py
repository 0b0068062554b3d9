"""`job view` and `job list`."""

from orchestrator.cli.hpc.calls import Call, clock_time, print_facts, print_list
from orchestrator.hpcpack import values
from orchestrator.hpcpack.exporting import job_element
from orchestrator.hpcpack.stored import run_of
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.spec.constraints import BUILT_IN
from orchestrator.model.spec.hpc_names import given_name
from orchestrator.model.states import ENDED, WAITING, State
from orchestrator.model.values import format_priority
from orchestrator.views.jobs import full_message, job_status


def view(call: Call) -> None:
    is_detailed = call.is_on("detailed")
    with call.reader.read_transaction():
        job = call.job()
        facts = _facts(call, job)
        status = job_status(call.reader, job)
        facts["Allocated Nodes"] = ",".join(allocation.node for allocation in status.allocation)
        if is_detailed:
            facts["ExcludedNodes"] = ",".join(status.excluded_nodes)
        if is_detailed and not job.is_withheld:
            document = call.reader.versions(job.id).effective
            document = document | {"spec": BUILT_IN | document["spec"]}
            element = job_element(document, run_of(call.reader, job), with_tasks=False)
            facts |= {key: value for key, value in element.attributes().items() if key not in facts}
    print_facts(facts)


def list_jobs(call: Call) -> None:
    is_all = call.is_on("all")
    owner = call.arguments.value("user")
    named = values.read_list(",".join(call.arguments.values("state")))
    states = {call.read("state", values.one_of(*State, "All"), word) for word in named}
    if "All" in states or not states:
        states = {state.value for state in State if states or is_all or state not in ENDED}
    user = values.read_user(owner or "").name or ("*" if is_all else call.user)
    with call.reader.read_transaction():
        jobs = (job for job in call.reader.jobs() if job.state in states)
        blocks = [_facts(call, job) for job in jobs if user == "*" or job.source.belongs_to(user)]
    print_list(call, ["Id", "Owner", "Name", "State", "Priority"], blocks)


def _facts(call: Call, job: JobRecord) -> dict[str, object]:
    counts = job.counts
    is_waiting = job.state in WAITING
    return {
        "Id": job.id,
        "State": job.state.value,
        "Name": given_name(call.reader.metadata(job.id)),
        "Project Name": job.project,
        "Owner": job.source.owner,
        "Template": job.template,
        "Priority": format_priority(job.priority),
        "Submit Time": "" if job.is_configuring else clock_time(job.submitted_at),
        "Start Time": clock_time(job.started_at),
        "End Time": clock_time(job.ended_at),
        "Progress": job.percent_done,
        "Progress Message": job.progress_message,
        "Pending Reason": full_message(job) if is_waiting else "",
        "Error Message": full_message(job) if job.state in (State.FAILED, State.CANCELED) else "",
        "Task Count": counts.total,
        # In lower case, since scripts search the whole text for a state.
        "Tasks queued": counts.queued,
        "Tasks running": counts.running,
        "Tasks finished": counts.finished,
        "Tasks failed": counts.failed,
        "Tasks canceled": counts.canceled,
    }

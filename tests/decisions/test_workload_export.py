"""The history as a trace in the Standard Workload Format."""

from orchestrator.controller.api.reads import UsersReader
from orchestrator.model.protocol.messages import Ending
from orchestrator.simulation.trace import TraceJob, read_trace
from orchestrator.views import workload
from tests.support.manifests import job, node, task


def exported(rig, reader=None):
    return list(workload.trace_lines(workload.jobs_that_ran(reader or rig.store), cluster_cores=8))


def run_for(rig, seconds, *labels, ending=Ending.SUCCEEDED):
    rig.task_duration = seconds
    rig.advance(seconds)
    for label in labels:
        rig.end(label, ending)


def test_each_job_that_ran_is_one_line_that_simulate_reads_back(make_rig, monkeypatch):
    monkeypatch.setattr(workload, "_JOBS_AT_ONCE", 2)
    rig = make_rig()
    rig.put(node("a", cores=4), node("b", cores=4))
    rig.submit(job("wide", task(cores=6, spread=True), runTime="1h", project='R&D "x"\nnext'), "ada")
    rig.advance(10)
    rig.submit(job("sweep", task(sweep="1-4", cores=2), resources={"min": 8}), "bob")
    rig.submit(job("never", desiredState="Held"))
    rig.do("Cancel", "never")
    rig.advance(90)
    run_for(rig, 100, "wide/t")
    run_for(rig, 50, *rig.running)
    rig.submit(job("fails"), "ada")
    run_for(rig, 7, "fails/t", ending=Ending.FAILED)
    rig.submit(job("unended"))
    lines = exported(rig)
    assert lines == exported(rig, UsersReader("cy", rig.store))
    rows = [line.split() for line in lines if not line.startswith(";")]
    assert [(row[0], row[2], row[10]) for row in rows] == [("1", "100", "1"), ("2", "190", "1"), ("3", "0", "0")]
    trace = read_trace("history.swf", "\n".join(lines).splitlines())
    assert trace.jobs == [
        TraceJob(0, 6, 3600, 100, "1", "1"),
        TraceJob(10, 8, 50, 50, "2", "2"),
        TraceJob(250, 1, 7, 7, "1", "2"),
    ]
    assert (trace.cores, trace.without_run_time, trace.user_names) == (8, 2, {"1": "ada", "2": "bob"})


def test_the_time_between_a_failure_and_its_requeue_does_not_count(rig):
    rig.submit(job("j", runTime="1m"))
    run_for(rig, 50, "j/t", ending=Ending.FAILED)
    rig.advance(9000)
    rig.do("Requeue", "j")
    run_for(rig, 40, "j/t")
    (one,) = read_trace("t", exported(rig)).jobs
    assert (one.duration, one.run_time) == (90, 90)

"""As a guest on someone else's Dask cluster, we harm nobody and leave nothing behind."""

import os

import pytest

from tests.support.manifests import job, task
from tests.support.network import DaskCluster, at_startup, watch_for_late_imports
from tests.support.releases import unpack_first_release
from tests.support.workspace import PATIENCE, until, wait_for_file

pytestmark = pytest.mark.slow

WITHOUT_US = "import sys; sys.modules['orchestrator'] = None"
WORKER = ("--nthreads", "1", "--no-nanny")
SECRET = "s3cr3t"
# As when a packet comes for a subscriber that has just gone.
SEND_TO_A_CLOSED_STREAM = """[
    scheduler.client_comms.update(gone=(stream := __import__("distributed").batched.BatchedSend("1ms"))),
    setattr(stream, "comm", type("Closed", (), {"closed": lambda self: True})()),
    scheduler.subscribe_topic(topic := [*scheduler.worker_plugins][-1].replace("-", "/") + "/test", "gone"),
    scheduler.log_event(topic, b"packet"),
    scheduler.client_comms.pop("gone"),
] and None"""
ONCE = task(command=f"echo $ORCHESTRATOR_NODE >> started; echo $WORD; {wait_for_file('go')}", rerunnable=False)


def ask_scheduler(client, expression):
    return client.run_on_scheduler(lambda dask_scheduler: eval(expression, {"scheduler": dask_scheduler}))


def our_plugins(client):
    names = [*ask_scheduler(client, "[*scheduler.plugins, *scheduler.worker_plugins]")]
    names += [name for some in client.run(lambda dask_worker: [*dask_worker.plugins]).values() for name in some]
    return [name for name in names if name.startswith("orchestrator")]


def test_a_cluster_that_runs_our_task_stays_open_and_keeps_no_packets_and_a_restart_adopts_the_task(workspace):
    """The scheduler and one worker lack our package."""
    without_us = at_startup(workspace, "bare", WITHOUT_US)
    dask = DaskCluster(workspace, **without_us)
    dask.worker("ours", *WORKER)
    workspace.put(job("j", ONCE | {"env": {"WORD": SECRET}}))
    dask.serve()
    until(lambda: workspace.lines("started"), "the task")
    dask.worker("bare", *WORKER, **without_us)
    until(lambda: "the Dask worker bare cannot become a node" in workspace.log, "the notice")
    with dask.client() as client:
        assert client.submit(abs, -1, workers=["bare"]).result(PATIENCE) == 1
        until(lambda: workspace.cli("logs", "j").stdout == f"{SECRET}\n", "the log")
        assert [topic for topic in client.get_events() if topic.startswith("orchestrator/")] == []

        ask_scheduler(client, SEND_TO_A_CLOSED_STREAM)

        def is_kept_from_idling():
            """Dask notes when idleness began, and closes if that is long ago."""
            first = until(lambda: ask_scheduler(client, "scheduler.check_idle()"), "the scheduler to find no task")
            return until(lambda: ask_scheduler(client, "scheduler.idle_since") != first, "a sign of our work")

        assert is_kept_from_idling() and is_kept_from_idling()
        workspace.kill()
        for _ in range(6):  # beyond the time that is allowed for the workers to report
            assert is_kept_from_idling()
        dask.serve()
        until(lambda: workspace.node_reasons() == {"ours": "Ready"} and workspace.cli("logs", "j", status=None).stdout)
        (workspace.jobs / "go").touch()
        workspace.reaches("Finished")
        assert (workspace.lines("started"), len(our_plugins(client))) == (["ours"], 4)

        workspace.kill()
        until(lambda: not our_plugins(client), "our plugins to go")
        assert [topic for topic in client.get_events() if topic.startswith("orchestrator/")] == []
    assert ("Traceback" in dask.log, "'topic': 'orchestrator/" in dask.log) == (False, False)


def test_a_scheduler_that_takes_no_plugins_still_gives_us_its_workers(workspace):
    dask = DaskCluster(workspace, DASK_DISTRIBUTED__SCHEDULER__BLOCKED_HANDLERS="['register_scheduler_plugin']")
    dask.worker("ours", *WORKER)
    late_imports = watch_for_late_imports(workspace)
    dask.serve()
    until(lambda: workspace.node_reasons() == {"ours": "Ready"}, "the node")
    assert "does not take our plugin" in workspace.log
    dask.scheduler.kill()
    until(lambda: "the connection to the Dask scheduler was lost" in workspace.log, "the gateway to notice")
    assert late_imports() == []


def test_a_worker_of_the_first_release_is_a_node_and_an_idle_cluster_may_close(workspace):
    first_release = unpack_first_release(workspace.path / "release")
    dask = DaskCluster(workspace)
    dask.worker("old", *WORKER, **first_release)
    workspace.put(job("j", ONCE))
    dask.serve()
    until(lambda: workspace.lines("started"), "the task")
    with dask.client() as client:
        (path,) = client.run(lambda: __import__("orchestrator").__file__).values()
        assert path.startswith(first_release["PYTHONPATH"] + os.sep)
        workspace.stop()
        until(lambda: not our_plugins(client), "our plugins to go")
    (workspace.jobs / "go").touch()
    dask.serve()
    workspace.reaches("Finished")
    assert workspace.lines("started") == ["old"]
    with dask.client() as client:
        # It is set only now, since a short one could pass while everything starts.
        ask_scheduler(client, "setattr(scheduler, 'idle_timeout', 2)")
    until(lambda: "Scheduler closing after being idle" in dask.log, "the cluster to close")

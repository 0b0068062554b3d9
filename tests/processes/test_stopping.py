"""Stopping a whole process tree."""

import pytest

from tests.support.manifests import cluster, job, task
from tests.support.workspace import is_alive, until

# Five processes that ignore SIGTERM and write their pids, each out of reach in another way.
ESCAPERS = """
stubborn='trap "" TERM; echo $$ >> pids; exec sleep 1000'
sh -c "$stubborn" &
timeout 1000 sh -c "$stubborn" &
setsid sh -c "$stubborn" &
( (sh -c "$stubborn" &) & )
(env -i setsid sh -c "$stubborn" &)
until [ -e pids ] && [ $(wc -l < pids) -ge 5 ]; do sleep 0.02; done
"""


@pytest.mark.parametrize(
    ("command", "grace", "state"),
    [(["cancel"], "300ms", "Canceled"), (["cancel", "--force"], "1h", "Canceled"), (["finish"], "300ms", "Finished")],
)
def test_stopping_leaves_nothing_alive(workspace, command, grace, state):
    workspace.put(job("j", task("t", ESCAPERS + "trap '' TERM; sleep 1000")), cluster(taskCancelGracePeriod=grace))
    workspace.serve()
    pids = workspace.pids("pids", 5)
    workspace.cli(*command, "j")
    workspace.reaches(state)
    assert not any(map(is_alive, pids))


def test_leftovers_are_stopped_before_the_core_goes_to_the_next_task(workspace):
    check = "for pid in $(cat pids); do if kill -0 $pid; then exit 1; fi; done"
    document = job("j", task("leaves", ESCAPERS), task("next", check))
    workspace.run(document, cluster(taskCancelGracePeriod="300ms"), cores=1)
    assert (len(workspace.lines("pids")), workspace.status()["counts"]["finished"]) == (5, 2)


def test_every_process_gets_the_stop_signal_and_the_exit_code_then_means_nothing(workspace):
    listener = "trap 'echo heard >> heard; exit 0' USR1; echo $$ >> pids; while :; do sleep 0.02 || :; done"
    command = f'setsid bash -c "$0" & bash -c "$0" & {listener}'
    workspace.put(job("j", task("t", ["bash", "-c", command, listener], stopSignal="usr1")))
    workspace.put(cluster(taskCancelGracePeriod="1h"))
    workspace.serve()
    workspace.pids("pids", 3)
    workspace.cli("cancel", "j/t")
    until(lambda: workspace.status()["endedAt"])
    (item,) = workspace.subtasks()
    assert (workspace.lines("heard"), item["state"], item["exitCode"]) == (["heard"] * 3, "Canceled", 0)


def test_a_task_that_signals_its_own_group_hurts_nobody_else(workspace):
    workspace.run(job("j", task("rude", "kill -KILL 0"), task("next")), status=1, cores=1)
    assert [item["reason"] for item in workspace.subtasks()] == ["Signal", "Succeeded"]

"""`inputs` and `outputs` around real commands."""

import fcntl
import os
import signal
from contextlib import contextmanager

from tests.support.manifests import job, task
from tests.support.workspace import until, wait_for_file


@contextmanager
def hanging(path):
    """Makes every other process that opens the file wait, as a file server that has gone would."""
    path.write_text("x")
    with open(path, "r+") as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield


def outcomes(workspace):
    return {one["task"]: (one["reason"], one["message"]) for one in workspace.subtasks() if one["state"] == "Failed"}


def test_finished_means_that_the_outputs_exist(workspace):
    (workspace.jobs / "there").write_text("x")
    tasks = [
        task("made", "echo x > a/b/*; mkdir c/*", sweep="1-2", inputs=["the^*"], outputs=["a/b/*", "c/*/"]),
        task("late", outputs=["late"], command="touch asked"),
        task("retried", "test {{ attempt }} = 1 || touch second", outputs=["second"], retries=1),
        task("nothing", outputs=["none", "neither"]),
        task("empty", "touch empty", outputs=[{"path": "empty", "minSize": 1}]),
        task("small", "echo x > d/e/f", outputs=["d/e/f", {"path": "d", "minSize": "1Ki"}]),
        task("code", "exit 3", outputs=["none"]),
        task("unread", "touch started", inputs=["there", "absent"], stdout="there"),
        task("folder", workDir="nowhere", outputs=["a/b"]),
        task("blocked", outputs=["there/a"]),
    ]
    run = workspace.start("run", workspace.put(job("j", *tasks)), "--cores", 12)
    until((workspace.jobs / "asked").exists)
    (workspace.jobs / "late").touch()
    assert run.wait(60) == 1
    failed = outcomes(workspace)
    valid = "exited with a valid code, but its output"
    assert failed.pop("folder")[0] == "WorkDirMissing"
    assert failed == {
        "nothing": ("OutputMissing", f"{valid} none is missing (and 1 other output)"),
        "empty": ("OutputMissing", f"{valid} empty is empty"),
        "small": ("OutputMissing", f"{valid} d has 2 bytes, and its minSize is 1,024"),
        "code": ("ExitCode", "exited with code 3"),
        "unread": ("InputMissing", "did not start, because its input absent is missing"),
        "blocked": ("FileNotOpened", "could not make the folder there for its output: File exists"),
    }
    assert workspace.cli("logs", "j/unread").stdout == ""
    assert [name for name in ("started", "nowhere", "empty") if (workspace.jobs / name).exists()] == ["empty"]


def test_a_file_that_hangs_stalls_only_its_own_subtask_which_can_be_canceled(workspace):
    for index in range(1, 41):
        (workspace.jobs / f"in-{index}").write_text("x")
    workspace.serve(cores=3)
    with hanging(workspace.jobs / "in-20"):
        sweep = task("sweep", "echo * >> ran", sweep="1-40", inputs=["in-*"])
        workspace.put(job("j", sweep, task("waits", "touch exited", outputs=["never"], retries=9)))
        until(lambda: workspace.status().get("counts", {}).get("finished") == 39)
        until((workspace.jobs / "exited").exists)
        workspace.cli("cancel", "j")
        assert workspace.reaches("Canceled")["counts"]["canceled"] == 2
        assert "20" not in workspace.lines("ran")
    workspace.cli("requeue", "j/sweep")
    until(lambda: workspace.status()["counts"]["finished"] == 40)


def test_the_log_of_a_subtask_that_waited_for_its_input_can_be_read_while_it_runs(workspace):
    workspace.serve()
    workspace.put(job("j", task(command=f"echo new; {wait_for_file('go')}", inputs=["late"], stdout="log", retries=9)))
    workspace.has_running()
    (workspace.jobs / "late").touch()
    until(lambda: workspace.cli("logs", "j").stdout == "new\n")


def test_a_task_with_files_may_use_every_core_that_the_node_may(workspace):
    (workspace.jobs / "in").write_text("x")
    workspace.run(job("j", task(command="env -u OMP_NUM_THREADS nproc >> cores", sweep="1-4", inputs=["in"])))
    assert workspace.lines("cores") == [str(len(os.sched_getaffinity(0)))] * 4

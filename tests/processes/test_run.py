"""`run`, and what a task finds when it starts."""

import json
import os
import pty
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support.manifests import cluster, job, task
from tests.support.workspace import is_alive, until, wait_for_file


def by_task(workspace):
    return {item["task"]: item for item in workspace.subtasks()}


def test_a_second_run_retries_what_failed_and_repeats_nothing(workspace):
    work = task("work", "echo * >> ran; [ * != 3 -o -e fixed ] || { seq 9 >&2; exit 7; }", sweep="1-4")
    document = job("j", work, task("merge", "echo merge >> ran", dependsOn="work"))
    first = workspace.run(document, status=1)
    assert first.stdout == ""
    for expected in ("j/work/3 exited with code 7", "| 5\n", "| 9\n", "DependencyFailed", "logs j/work/3 --stderr"):
        assert expected in first.stderr
    (workspace.jobs / "fixed").touch()
    workspace.run(document)
    assert "already Finished" in workspace.run(document).stderr
    assert (sorted(workspace.lines("ran")[:4]), workspace.lines("ran")[4:]) == (list("1234"), ["3", "merge"])
    assert workspace.json("run", "jobs", "--rerun")["items"][0]["status"]["id"] == 2
    assert len(workspace.lines("ran")) == 11
    assert workspace.processes() == []


def test_sub_tasks_really_run_in_parallel(workspace):
    workspace.run(
        job("j", task("t", "touch here-*; until [ -e here-1 -a -e here-2 ]; do sleep 0.02; done", sweep="1-2"))
    )
    assert workspace.status()["counts"]["finished"] == 2


def test_each_way_to_fail_has_its_own_reason(workspace):
    os.mkfifo(workspace.jobs / "pipe")
    tasks = [
        task("ExitCode", "exit 3"),
        task("ExitCode.pipe", "false | cat; touch not-reached"),
        task("ExitCode.zero", "true", validExitCodes=[1]),
        task("Signal", "kill -SEGV $$"),
        task("RunTimeExceeded", "trap 'exit 0' TERM; sleep 100 & wait", runTime="200ms"),
        task("CommandNotStarted", ["no-such-program"]),
        task("CommandNotStarted.shell", "true", shell="no-such-shell"),
        task("WorkDirMissing", workDir="nowhere"),
        task("FileNotOpened", stdin="nothing"),
        task("FileNotOpened.pipe", stdin="pipe"),
        task("FileNotOpened.out", stdout="j.yaml/log"),
        task("PlaceholderFailed", "echo {{ 1 // (attempt - 2) }}; false", retries=1),
        task("Succeeded", "exit 12", validExitCodes=[0, "10..20"]),
    ]
    workspace.run(job("j", *tasks), status=1)
    found = by_task(workspace)
    assert {name: item["reason"] for name, item in found.items()} == {t["name"]: t["name"].split(".")[0] for t in tasks}
    assert (found["ExitCode"]["exitCode"], found["Succeeded"]["exitCode"]) == (3, 12)
    assert "SIGSEGV" in found["Signal"]["message"]
    assert socket.gethostname() in found["WorkDirMissing"]["message"]
    assert not (workspace.jobs / "not-reached").exists()


def test_streams_and_work_dir(workspace):
    (workspace.jobs / "sub").mkdir()
    (workspace.jobs / "sub/in-1").write_text("input\n")
    both = "echo out; echo err >&2; echo again"
    tasks = [
        task("files", "cat; pwd; echo err >&2", sweep="1-1", workDir="sub", stdin="in-*", stdout="a/b/**", stderr="e"),
        task("shared", both, stdout="both", stderr="./both"),
        task("captured", f"cat; {both}; printf '\\377'>&2"),
    ]
    workspace.run(job("j", *tasks))
    assert (workspace.lines("sub/a/b/01"), workspace.lines("sub/e")) == (["input", f"{workspace.jobs}/sub"], ["err"])
    assert workspace.lines("both") == ["out", "err", "again"]
    assert workspace.cli("logs", "j/captured").stdout == "out\nagain\n"
    assert workspace.start("logs", "j/captured", "--stderr", stdout=subprocess.PIPE).communicate()[0] == b"err\n\xff"
    assert workspace.cli("logs", "j/files/1", "--stderr").stdout == "err\n"
    (workspace.jobs / "both").unlink()
    assert f"went to {workspace.jobs}/both, which has since been deleted" in workspace.cli("logs", "j/shared").stderr


def test_work_dir_keeps_symlinks_unresolved(workspace):
    (workspace.path / "link").symlink_to("jobs")
    workspace.put(job("j", task("t", "pwd > where")))
    workspace.cli("run", "link/j.yaml")
    assert workspace.lines("where") == [f"{workspace.path}/link"]


def test_a_tasks_environment(workspace):
    workspace.env |= {"SECRET_OF_THE_CONTROLLER": "x", "TZ": "UTC"}
    dump = [sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
    own = task("t", dump, sweep={"values": [{"id": "007"}]}, cores=2, env={"C": "task {{ item.id }}"})
    settings = cluster(env={"A": "cluster", "B": "cluster", "C": "cluster"})
    workspace.run(job("j", own, task("u", dump, env={"OMP_NUM_THREADS": 5}), env={"B": "job", "C": "job"}), settings)
    env, other = (json.loads(workspace.cli("logs", f"j/{name}").stdout) for name in "tu")
    assert [env[name] for name in ("A", "B", "C", "TZ", "OMP_NUM_THREADS")] == [
        "cluster",
        "job",
        "task 007",
        "UTC",
        "2",
    ]
    assert (other["OMP_NUM_THREADS"], other["ORCHESTRATOR_ITEM"]) == ("5", "")
    names = "STATE JOB JOB_ID TASK INDEX ITEM ATTEMPT NODE CORES".split()  # noqa: SIM905
    expected = [str(workspace.state), "j", "1", "t", "1", '{"id":"007"}', "1", socket.gethostname(), "2"]
    assert [env[f"ORCHESTRATOR_{name}"] for name in names] == expected
    assert workspace.lines(env["ORCHESTRATOR_HOSTFILE"]) == [socket.gethostname()] * 2
    assert {"HOME", "PATH"} <= env.keys()
    assert ("SECRET_OF_THE_CONTROLLER" in env) is (os.geteuid() != 0)


@pytest.mark.parametrize(
    ("streams", "out", "err"),
    [
        ({"stdout": "/dev/stdout", "stderr": "/dev/stderr"}, "out\n", "err\n"),
        ({"stderr": "/dev/stdout"}, "out\nerr\n", ""),
        ({"stdout": "/dev/fd/2"}, "", "out\nerr\n"),
        ({"stdout": "file", "stderr": "/dev/stdout"}, "out\nerr\n", "out\nerr\n"),
    ],
)
def test_dev_stdout_and_dev_stderr_are_the_tasks_own_streams_and_not_the_runners_log(workspace, streams, out, err):
    workspace.run(job("j", task("t", "echo out; echo err >&2; exit 1", **streams)), status=1)
    assert (workspace.cli("logs", "j").stdout, workspace.cli("logs", "j", "--stderr").stdout) == (out, err)
    assert [path.read_text() for path in workspace.state.glob("runners/*/runner.log")] == [""]


def test_tasks_start_with_default_signals_and_only_their_three_streams(workspace):
    workspace.put(
        job("j", task("signals", ["grep", "^Sig[BI]", "/proc/self/status"]), task("fds", ["ls", "/proc/self/fd"]))
    )
    ignore_signals = "trap '' INT TERM HUP; exec orchestrator run jobs"
    subprocess.run(["sh", "-c", ignore_signals], cwd=workspace.path, env=workspace.env, check=True, capture_output=True)
    masks = workspace.cli("logs", "j/signals").stdout.split()[1::2]
    assert [int(mask, 16) & (2**31 - 1) for mask in masks] == [0, 0]
    assert workspace.cli("logs", "j/fds").stdout.split() == ["0", "1", "2", "3"]  # 3 is the listing itself


def test_each_running_sub_task_has_gpus_of_its_own(workspace):
    (tool := workspace.path / "nvidia-smi").write_text(
        '#!/bin/sh\nfor n in 0 1 2; do echo "GPU $n: X (UUID: GPU-$n)"; done'
    )
    tool.chmod(0o755)
    workspace.env |= {"PATH": f"{workspace.path}:{workspace.env['PATH']}", "CUDA_VISIBLE_DEVICES": "2,0"}
    meet = 'echo "$CUDA_VISIBLE_DEVICES" >> seen; until [ $(wc -l < seen) = 3 ]; do sleep 0.02; done'
    workspace.run(job("j", task("gpu", meet, sweep="1-2", gpus=1), task("cpu", meet)), cores=3)
    assert sorted(workspace.lines("seen")) == ["", "0", "2"]


def test_hostile_values_reach_the_task_as_text(workspace):
    values = ["a b", "it's", '"$(touch ran)"', "`touch ran`;*", "two\nlines", ""]
    command = "printf '%s|' {{ item }} \"{{ item }}\" '{{ item }}' \"$ORCHESTRATOR_ITEM\""
    workspace.run(job("j", task("t", command, sweep={"values": values})))
    assert workspace.cli("logs", "j").stdout == "".join(f"{value}|" * 4 for value in values)
    assert not (workspace.jobs / "ran").exists()


def test_each_attempt_keeps_its_own_log_and_usage(workspace):
    command = [sys.executable, "-c", "x = b'x' * 99_000_000; print('try', {{ attempt }}); exit({{ attempt }} < 2)"]
    workspace.run(job("j", task("t", command, retries=3)))
    assert [workspace.cli("logs", "j", *flags).stdout for flags in ([], ["--attempt", 1])] == ["try 2\n", "try 1\n"]
    attempts = workspace.json("describe", "job", "j/t")["attempts"]
    assert [(attempt["attempt"], attempt["exitCode"]) for attempt in attempts] == [(1, 1), (2, 0)]
    assert all(attempt["peakMemory"] > 99e6 and attempt["cpuTime"] > 0 for attempt in attempts)


@pytest.mark.parametrize(
    ("documents", "said"),
    [
        ([job(desiredState="Held"), job("k", dependsOn="j")], "is held"),
        ([job("j", task(cores=3))], "needs 3 cores"),
        ([job("j", dependsOn="k"), job("k", task("t", "false"))], "which is Failed"),
        ([job("j", dependsOn="ghost")], "does not exist"),
    ],
)
def test_run_exits_when_nothing_left_can_start(workspace, documents, said):
    assert said in workspace.run(*documents, status=1).stderr
    assert workspace.status()["state"] == "Queued"


def test_an_invalid_manifest_runs_nothing(workspace):
    workspace.put(job("good", task("t", "touch ran")))
    workspace.put(job("bad", task(cores=0)))
    assert "nothing was done" in workspace.cli("run", "jobs", status=1).stderr
    assert not workspace.state.exists()


def test_ctrl_c_cancels_and_a_second_one_forces(workspace):
    stubborn = "trap 'touch asked' TERM; echo $$ > pid; while :; do sleep 0.02 || :; done"
    run = workspace.start("run", workspace.put(job("j", task("t", stubborn)), cluster(taskCancelGracePeriod="1h")))
    (pid,) = workspace.pids("pid", 1)
    run.send_signal(signal.SIGINT)
    until((workspace.jobs / "asked").exists)
    assert (workspace.reaches("Canceling")["reason"], is_alive(pid)) == ("Canceled", True)
    run.send_signal(signal.SIGINT)
    assert (run.wait(60), workspace.status()["reason"], is_alive(pid)) == (1, "ForceCanceled", False)


def test_a_second_run_takes_over_when_the_first_ends(workspace):
    first = workspace.start("run", workspace.put(job("a", task("t", wait_for_file("go-a")))), "--cores", 2)
    workspace.has_running(1, "a")
    tasks = task("t", f"echo t >> ran; {wait_for_file('go-b')}"), task("u", "echo u >> ran", dependsOn="t")
    second = workspace.start("run", workspace.put(job("b", *tasks)))
    workspace.has_running(1, "b")
    (workspace.jobs / "go-a").touch()
    assert first.wait(60) == 0
    (workspace.jobs / "go-b").touch()
    assert (second.wait(60), workspace.lines("ran")) == (0, ["t", "u"])


def test_run_uses_the_controller_that_is_serving(workspace):
    workspace.serve()
    workspace.run(job("j", task("t", "echo once >> ran")))
    workspace.cli("sync")
    assert (workspace.lines("ran"), workspace.status()["origin"]) == (["once"], "Folder")


def test_a_terminal_gets_progress_bars_that_show_text_as_text(workspace):
    report = f"orchestrator modify $ORCHESTRATOR_JOB --message '[bold]meshing'; {wait_for_file('go')}"
    path = workspace.put(job("j", task("quick", sweep="1-3"), task("slow", report, dependsOn="quick")))
    workspace.env |= {"TERM": "xterm", "COLUMNS": "120"}
    ours, theirs = pty.openpty()
    run = workspace.start("run", path, stderr=theirs)
    os.close(theirs)
    screen = bytearray()

    def shows(*texts):
        with suppress(OSError):
            if select.select([ours], [], [], 0)[0]:
                screen.extend(os.read(ours, 65536))
        return all(text.encode() in screen for text in texts)

    until(lambda: shows("━", "3/4", "left", "[bold]meshing"))
    (workspace.jobs / "go").touch()
    until(lambda: shows("\x1b[32mFinished"))
    assert run.wait(60) == 0
    os.close(ours)


def test_the_summary_names_the_item_and_the_likely_cause(workspace):
    (script := workspace.jobs / "script").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    script.chmod(0o755)
    piped = task("a", "seq 100000 | head -1", sweep={"values": [{"id": "liver"}]})
    said = workspace.run(job("j", piped, task("b", ["./script"]), task("c", ["sleep 1"])), status=1).stderr
    for hint in ("a new state", "j/a/1 (id=liver) exited with code 141 (with pipefail", "line endings", "put commas"):
        assert hint in said

"""Crashes, reboots and full disks, with real processes."""

import random
import re
import shutil
import signal
import sqlite3
import subprocess
from collections import Counter
from contextlib import closing, suppress
from types import SimpleNamespace

import psutil
import pytest

from orchestrator.controller.controller import Settings
from orchestrator.controller.embedded import EmbeddedController
from orchestrator.host.identity import Identity
from orchestrator.host.processes import boot_id, identify
from orchestrator.model.protocol.messages import Ended, Ending, Returned
from orchestrator.node.decisions.recovery import recover
from orchestrator.node.ledger import Accepted, Spawned, Starting
from orchestrator.node.slots.recovery import SlotRecovery
from orchestrator.node.spool import Spool
from tests.support.manifests import cluster, job, task
from tests.support.workspace import ORCHESTRATOR, is_alive, needs_program, until, wait_for_file

# Fails if a process of an earlier attempt is still alive, and otherwise hangs until it is the second attempt.
FIRST_ATTEMPT_HANGS = """
for pid in $(cat pids 2>/dev/null); do if grep -qs '^State:.[^Z]' /proc/$pid/status; then exit 1; fi; done
[ $ORCHESTRATOR_ATTEMPT = 1 ] || exit 0
(setsid sh -c 'trap "" TERM; echo $$ >> pids; exec sleep 1000' &)
trap 'exit 0' TERM
echo $$ >> pids
sleep 1000 & wait
"""


@pytest.mark.slow
@pytest.mark.parametrize("rerunnable", [True, False])
def test_every_index_runs_exactly_once_however_often_the_controller_is_killed(workspace, rerunnable):
    total, kills = 1200 if rerunnable else 400, 8
    marks = sorted(random.Random(total).sample(range(total * 3 // 4), kills))
    workspace.put(job("j", task("t", "echo * >> ran", sweep=f"1-{total}", rerunnable=rerunnable)))
    for mark in marks:
        workspace.serve()
        goal = min(max(mark, len(workspace.lines("ran")) + 1), total)
        until(lambda goal=goal: len(workspace.lines("ran")) >= goal)
        workspace.kill()
    workspace.serve()
    assert workspace.reaches("Finished")["counts"]["finished"] == total
    assert Counter(workspace.lines("ran")) == {str(index): 1 for index in range(1, total + 1)}


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_tasks_outlive_the_controller_and_the_next_one_collects_them(workspace, end):
    tasks = [task(name, f"echo $$ >> pids; {wait_for_file(name)}; echo {name} done") for name in ("early", "late")]
    workspace.put(job("j", *tasks))
    workspace.serve()
    pids = workspace.pids("pids", 2)
    getattr(workspace, end)()
    (workspace.jobs / "early").touch()
    until(lambda: sum(map(is_alive, pids)) == 1)
    workspace.serve()
    until(lambda: workspace.status()["counts"]["finished"] == 1)
    (workspace.jobs / "late").touch()
    workspace.reaches("Finished")
    assert (workspace.cli("logs", "j").stdout, len(workspace.lines("pids"))) == ("early done\nlate done\n", 2)


def test_a_result_waits_on_disk_after_the_idle_runner_has_gone(workspace):
    workspace.put(job("j", task("t", f"echo once >> ran; {wait_for_file('go')}; exit 4")))
    workspace.serve()
    workspace.has_running()
    workspace.kill()
    (workspace.jobs / "go").touch()
    until(lambda: not workspace.processes(), "the runner to exit")
    workspace.serve()
    workspace.reaches("Failed")
    assert (workspace.subtasks()[0]["exitCode"], workspace.lines("ran")) == (4, ["once"])


def test_the_runner_enforces_a_jobs_run_time_with_the_controller_away(workspace):
    workspace.put(job("j", task("t", "echo $$ > pid; exec sleep 1000"), runTime="2s"))
    workspace.serve()
    (pid,) = workspace.pids("pid", 1)
    workspace.kill()
    until(lambda: not is_alive(pid))
    workspace.serve()
    assert workspace.reaches("Canceled")["reason"] == "RunTimeExceeded"


def test_an_edit_made_while_the_controller_was_away_comes_before_queued_work(workspace):
    first = task("first", wait_for_file("go"))
    workspace.put(job("j", first, task("second", "echo old > ran", dependsOn="first")))
    workspace.serve()
    workspace.has_running()
    workspace.stop()
    (workspace.jobs / "go").touch()
    workspace.put(job("j", first, task("second", "echo new > ran", dependsOn="first")))
    workspace.serve()
    workspace.reaches("Finished")
    assert workspace.lines("ran") == ["new"]


@pytest.mark.parametrize("victims", ["runner", "slot", "both"])
@pytest.mark.parametrize("rerunnable", [True, False])
def test_a_killed_runner_or_slot_leaves_no_stray_and_no_false_success(workspace, victims, rerunnable):
    workspace.put(
        job("j", task("t", FIRST_ATTEMPT_HANGS, rerunnable=rerunnable)), cluster(taskCancelGracePeriod="300ms")
    )
    workspace.serve()
    pids = workspace.pids("pids", 2)
    workspace.has_running()
    runner = workspace.runner
    doomed = {"runner": [runner], "slot": runner.children(), "both": [runner, *runner.children()]}[victims]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in doomed:
            process.send_signal(number)
    workspace.reaches("Finished" if rerunnable else "Failed")
    attempts = workspace.json("describe", "job", "j/t")["attempts"]
    assert [attempt["reason"] for attempt in attempts] == ["NodeLost", "Succeeded"][: 1 + rerunnable]
    assert not any(map(is_alive, pids))


def test_after_a_reboot_what_was_running_is_lost(workspace):
    command = "echo $ORCHESTRATOR_TASK >> ran; [ -e rebooted ] || sleep 1000"
    workspace.put(job("j", task("again", command), task("once", command, rerunnable=False)))
    workspace.serve()
    workspace.has_running(2)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in workspace.processes():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
    until(lambda: not workspace.processes())
    (spool,) = workspace.state.glob("runners/*/spool")
    spool.write_bytes(spool.read_bytes().replace(boot_id().encode(), b"0" * len(boot_id())))
    (workspace.jobs / "rebooted").touch()
    workspace.serve()
    workspace.reaches("Failed")
    assert [item["reason"] for item in workspace.subtasks()] == ["Succeeded", "NodeLost"]
    assert Counter(workspace.lines("ran")) == {"again": 2, "once": 1}


def test_recovery_spares_a_stranger_that_has_been_given_a_recorded_pid(tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        earlier = Identity(stranger.pid, identify(stranger.pid).start_ticks - 1)
        spool = Spool(tmp_path / "spool", "boot")
        for record in (Accepted([1, 2]), Starting(1, 0.0, earlier, 0.0), Spawned(1, earlier)):
            spool.add(record)
        with spool.path.open("ab") as file:
            file.write(b"\0\0\0\x20cut short")
        reopened = Spool(spool.path, "boot")
        recover(reopened, SlotRecovery(tmp_path))
        assert stranger.poll() is None
    assert (reopened.name, reopened.results[1].ending, reopened.results[2]) == (spool.name, Ending.LOST, Returned(2))


def test_a_spool_from_another_boot_keeps_its_results_under_a_new_name(tmp_path):
    spool = Spool(tmp_path / "spool", "boot")
    for record in (Accepted([1, 2]), Ended(1, Ending.SUCCEEDED, 0.0, 1.0)):
        spool.add(record)
    reopened = Spool(spool.path, "next boot")
    assert (reopened.name != spool.name, reopened.held, list(reopened.results)) == (True, {}, [1])


def fill(disk):
    with suppress(OSError), open(disk / "filler", "ab", buffering=0) as file:
        while file.write(bytes(4096)):
            pass


@pytest.mark.parametrize("restart", [False, True])
def test_on_a_full_disk_nothing_is_lost_and_work_resumes_unaided(workspace, small_disk, restart):
    workspace.put(job("j", task("t", f"{wait_for_file('go')}; echo * >> ran", sweep="1-300")))
    workspace.serve()
    workspace.has_running(2)
    fill(small_disk)
    (workspace.jobs / "go").touch()
    until(lambda: "disk is full" in workspace.log)
    assert "disk is full" in workspace.cli("status").stdout
    assert "disk is full" in workspace.cli("submit", "--", "touch unrecorded", status=1).stderr
    workspace.put(job("k", task("t", "echo k >> ran")))
    assert len(workspace.lines("ran")) < 300
    if restart:
        workspace.kill()
    (small_disk / "filler").unlink()
    if restart:
        workspace.serve()
    workspace.reaches("Finished")
    workspace.reaches("Finished", "k")
    assert Counter(workspace.lines("ran")) == dict.fromkeys([*map(str, range(1, 301)), "k"], 1)
    assert len(workspace.json("get", "jobs")["items"]) == 2


def test_on_a_nearly_full_disk_no_task_starts_only_to_fail_at_its_output(workspace, small_disk):
    workspace.serve()
    with open(small_disk / "filler", "wb") as filler:
        filler.write(bytes(shutil.disk_usage(small_disk).free - 900_000))
    workspace.put(job("j", task("t", "head -c 1000000 /dev/zero")))
    until(lambda: "Paused: the disk is full" in workspace.log)
    (small_disk / "filler").unlink()
    workspace.reaches("Finished")


def test_nothing_starts_while_its_log_cannot_be_made(workspace):
    workspace.serve()
    (workspace.state / "logs").write_text("in the way")
    workspace.put(job("j", task("t", "echo once >> ran", rerunnable=False)))
    until(lambda: "Paused" in workspace.log)
    assert ("Not a directory" in workspace.cli("status").stdout, workspace.lines("ran")) == (True, [])
    (workspace.state / "logs").unlink()
    workspace.reaches("Finished")
    assert (workspace.lines("ran"), workspace.log.count("Paused")) == (["once"], 1)


def test_a_second_controller_is_refused_naming_the_first(workspace):
    first = workspace.serve()
    assert f"process {first.pid}" in workspace.cli("serve", "jobs", status=1).stderr
    assert workspace.json("status")["controller"]["pid"] == first.pid


def test_state_from_a_newer_release_is_refused_and_left_as_it_is(workspace):
    workspace.run(job())
    with closing(sqlite3.connect(workspace.state / "state.db")) as database:
        database.execute("PRAGMA user_version = 999")
    before = (workspace.state / "state.db").read_bytes()
    for command in (["serve", "jobs"], ["run", "jobs"], ["get", "jobs"]):
        assert "newer release" in workspace.cli(*command, status=1).stderr
    assert (workspace.state / "state.db").read_bytes() == before


def test_state_on_a_network_file_system_gets_a_warning(workspace, monkeypatch, caplog):
    mounts = [
        SimpleNamespace(mountpoint="/", fstype="ext4"),
        SimpleNamespace(mountpoint=str(workspace.path), fstype="nfs4"),
    ]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    monkeypatch.setenv("ORCHESTRATOR_STATE", str(workspace.state))
    EmbeddedController(Settings(workspace.state, cores=1)).stop()
    assert "nfs4" in caplog.text
    assert "--state" in caplog.text


def test_a_command_that_reported_success_is_on_disk(workspace):
    """A kill leaves the page cache, so only the controller's system calls show that a power cut would lose nothing."""
    needs_program("strace")
    workspace.put(job(desiredState="Held"))
    trace = workspace.path / "trace"
    calls = "trace=read,recvfrom,write,writev,sendto,sendmsg,pwrite64,fsync,fdatasync"
    command = ["strace", "-y", "-s", "1000", "-e", calls, "-o", trace, *ORCHESTRATOR]
    tracer = subprocess.Popen([*command, "serve", workspace.jobs, "--http", "off"], env=workspace.env)
    workspace.started.append(tracer)
    workspace.reaches("Queued")
    workspace.cli("modify", "j", "--priority", "Highest")
    (controller,) = psutil.Process(tracer.pid).children()
    controller.kill()
    tracer.wait()
    assert workspace.status()["priority"] == 4000

    since_the_request = trace.read_text().partition("Modify")[2]
    until_the_answer, answer, _ = since_the_request.partition("HTTP/1.1 200")
    on_the_log = re.findall(r"^(\w+)\(\d+<[^>]*state\.db-wal>", until_the_answer, re.MULTILINE)
    assert answer
    assert "pwrite64" in on_the_log
    assert on_the_log[-1] in ("fsync", "fdatasync")

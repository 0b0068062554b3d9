"""A power cut: every process dies at once, and the runner's files lose all that was not synced."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.manifests import job, node, task
from tests.support.network import at_startup
from tests.support.workspace import is_alive, until

# Notes the size of a file at each sync, and lets the test choose the boot's id.
HOOKS = """
import os, pathlib
from orchestrator.host import processes

def watch(sync):
    def watched(descriptor):
        sync(descriptor)
        with open({syncs!r}, "a") as syncs:
            print(os.fstat(descriptor).st_size, os.readlink(f"/proc/self/fd/{{descriptor}}"), file=syncs)
    return watched

os.fsync = watch(os.fsync)
os.fdatasync = watch(os.fdatasync)
processes.boot_id = pathlib.Path({boot!r}).read_text
"""


def synced_sizes(syncs):
    """Returns the size of each file at its last sync. A draft counts as the file that it is then renamed to."""
    entries = (line.split(" ", 1) for line in syncs.read_text().splitlines())
    return {Path(path.removesuffix(".new")): int(size) for size, path in entries}


def run_until_the_power_is_cut(workspace, last, cut_at, **fields):
    """Runs a sweep on one core, cuts the power as one index starts, and reboots. Returns what had been committed."""
    syncs = workspace.path / "syncs"
    boot = workspace.path / "boot"
    boot.write_text("first")
    workspace.env |= at_startup(workspace, "hooks", HOOKS.format(syncs=str(syncs), boot=str(boot)))
    # The sub-task itself freezes its slot, runner and controller, so that none of them has time to speak of it.
    freeze = "kill -STOP $PPID $(< $ORCHESTRATOR_STATE/runners/a/runner.lock) $(< controller); : > cut; exec sleep 1000"
    command = f"echo * >> ran; if [ * = {cut_at} ] && [ ! -e cut ]; then {freeze}; fi"
    workspace.put(node("a", cores=1))
    (workspace.jobs / "controller").write_text(str(workspace.serve().pid))
    workspace.put(job("j", task("t", command, sweep=f"1-{last}", **fields)))
    until((workspace.jobs / "cut").exists, "the power cut")

    doomed = workspace.processes()
    for process in doomed:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    until(lambda: not any(is_alive(process.pid) for process in doomed), "every process to die")
    folder = workspace.state / "runners/a"
    sizes = synced_sizes(syncs)
    files = [folder / "spool", *folder.glob("slot-*")]
    assert any(path.stat().st_size > sizes.get(path, 0) for path in files), "there was nothing to lose"
    for path in files:
        os.truncate(path, sizes.get(path, 0))
    committed = [str(one["index"]) for one in workspace.subtasks() if one["state"] == "Finished"]

    boot.write_text("second")
    workspace.serve()
    return committed


def test_each_sub_task_runs_at_least_once_and_none_whose_result_was_committed_runs_again(workspace):
    committed = run_until_the_power_is_cut(workspace, last=600, cut_at=500)
    assert workspace.reaches("Finished")["counts"]["finished"] == 600
    runs = Counter(workspace.lines("ran"))
    assert runs.keys() == {str(index) for index in range(1, 601)}
    assert (runs["500"], max(runs.values())) == (2, 2)
    assert {runs[index] for index in committed} == {1}


def test_a_sub_task_that_is_not_rerunnable_runs_at_most_once(workspace):
    run_until_the_power_is_cut(workspace, last=5, cut_at=3, rerunnable=False)
    until(lambda: workspace.status()["state"] in ("Finished", "Failed"), "the job to end")
    assert workspace.lines("ran") == ["1", "2", "3", "4", "5"]
    failures = {one["index"]: one["reason"] for one in workspace.subtasks() if one["state"] != "Finished"}
    assert failures == {3: "NodeLost"}

"""Slots that have dropped from root to a job's owner."""

import os
import pwd
import tempfile
from pathlib import Path

import pytest

from tests.support.manifests import cluster, job, node, task, template, text_of
from tests.support.runner_hooks import run_in_runners
from tests.support.workspace import Workspace

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="acting as other accounts needs root")

OWNER = "daemon"
# The audit event comes only for a module that is not loaded yet.
WATCH_IMPORTS = """
import os, sys
from orchestrator.node.slots import streams

record = os.fsencode({record!r})
def watch(event, arguments):
    if event == "import" and os.geteuid():
        with open(record, "ab") as file:
            file.write(arguments[0].encode() + b"\\n")
sys.addaudithook(watch)

original = streams.Streams.open
def open_or_crash(self, launch, secrets):
    if launch.env["ORCHESTRATOR_TASK"] == "crash":
        raise RuntimeError("injected")
    return original(self, launch, secrets)
streams.Streams.open = open_or_crash
"""


@pytest.fixture(params=["open", "closed"])
def workspace(request):
    """The state lies in a folder that other users can pass through, or in one that they cannot."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        workspace = Workspace(Path(folder))
        workspace.jobs.chmod(0o1777)
        (home := workspace.path / "home").mkdir(0o755 if request.param == "open" else 0o700)
        workspace.use_state(home / "state")
        yield workspace
        workspace.close()


def serve_as_owners(workspace, document):
    (path := workspace.jobs / "owned.yaml").write_text(text_of(document))
    os.chown(path, pwd.getpwnam(OWNER).pw_uid, 0)
    workspace.serve()


@pytest.mark.slow
def test_an_owners_slot_enforces_limits_and_divides_shared_pages(workspace):
    def forked(child):
        program = f"$x = 'x'; $x x= 60 << 20; if (!fork) {{ {child} }} select undef, undef, undef, 0.5; wait"
        return ["perl", "-e", program]

    workspace.put(cluster(enforce=["memory", "cores"]))
    commands = {
        "shared": forked(""),
        "own": forked("$x =~ tr/x/y/; sleep 600"),
        "pinned": "unset OMP_NUM_THREADS; nproc",
    }
    serve_as_owners(workspace, job("j", *(task(name, command, memory="100Mi") for name, command in commands.items())))
    workspace.reaches("Failed")
    assert [one["reason"] for one in workspace.subtasks()] == ["Succeeded", "OutOfMemory", "Succeeded"]
    assert workspace.cli("logs", "j/pinned").stdout == "1\n"


def test_the_item_file_and_a_capped_log_are_the_owners_alone(workspace):
    command = 'f=$ORCHESTRATOR_ITEM_FILE; echo $f > path; seq 100000 > /dev/stdout; stat -c "%U %a" $f; cat $f'
    workspace.put(cluster(maxLogSize="8Ki"))
    serve_as_owners(workspace, job("j", task("t", command, sweep={"values": ["secret"]})))
    workspace.reaches("Finished")
    log = workspace.cli("logs", "j").stdout
    assert (log.endswith(f"100000\n{OWNER} 600\nsecret"), "bytes were left out" in log) == (True, True)
    assert not os.path.exists(workspace.lines("path")[0])


def test_a_slot_imports_nothing_once_it_has_become_the_owner(workspace):
    workspace.expects_faults = True
    run_in_runners(workspace, WATCH_IMPORTS.format(record=str(workspace.jobs / "imported")))
    policy = template(nodes="*", availability={"userActivity": {"probe": "true"}})
    workspace.put(cluster(maxLogSize="8Ki", taskCancelGracePeriod="100ms"), node("a", cores=4), policy)
    tasks = [
        task("prep", "sleep 1000 &", type="NodePrep"),
        task("sweep", "echo é *", sweep="1-50"),
        task("flood", "trap '' TERM; yes", runTime="200ms"),
        task("signal", "kill -SEGV $$"),
        task("missing", ["no such program"]),
        task("folder", workDir="/no/such/folder"),
        task("files", stdin="/dev/null", stdout="new/out", stderr="/no/such/é"),
        task("long", env={"A": "é" * 70000}),
        task("crash"),
    ]
    serve_as_owners(workspace, job("j", *tasks))
    workspace.reaches("Failed")
    assert workspace.cli("logs", "j/sweep/7").stdout == "é 7\n"
    reasons = "Succeeded RunTimeExceeded Signal CommandNotStarted WorkDirMissing FileNotOpened InternalError"
    assert ({one["reason"] for one in workspace.subtasks()}, workspace.lines("imported")) == (set(reasons.split()), [])
    (log,) = workspace.state.glob("runners/*/runner.log")
    assert "RuntimeError: injected" in log.read_text()

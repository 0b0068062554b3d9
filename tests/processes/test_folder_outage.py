"""A watched folder whose file server stops answering. tests/system/test_nfs.py does the same with a real server."""

import os

import pytest

from orchestrator.controller.folder import scanner
from tests.support.manifests import cluster, job, task, text_of
from tests.support.network import at_startup
from tests.support.workspace import until, wait_for_file

# While a file is there, the calls that it names wait if they concern the folder, as they do on a hard mount.
HOOKS = """
import os, sys, time

def hanging(call):
    def hung(path, *arguments, **options):
        while str(path).startswith({folder!r}) and os.access({marks!r} + call.__name__, os.F_OK):
            time.sleep(0.02)
        return call(path, *arguments, **options)
    return hung

if "serve" in sys.orig_argv:
    from orchestrator.controller.folder import watcher
    watcher.SILENT_AFTER = 0.2
    for name in {calls!r}:
        setattr(os, name, hanging(getattr(os, name)))
    statvfs = os.statvfs
    os.statvfs = lambda path: (statvfs(path), print("probed", path, file=sys.stderr, flush=True))[0]
"""
CALLS = ["stat", "lstat", "open", "scandir", "statvfs"]


@pytest.fixture
def served(workspace):
    hooks = HOOKS.format(folder=str(workspace.jobs), marks=f"{workspace.path}/hang-", calls=CALLS)
    workspace.env |= at_startup(workspace, "hooks", hooks)
    workspace.put(cluster(pruneDelay=0))
    workspace.put(job("j", task(command=wait_for_file("go"))))
    workspace.serve()
    workspace.has_running()
    return workspace


def hang(workspace, calls=CALLS):
    for name in calls:
        (workspace.path / f"hang-{name}").touch()


def come_back(workspace):
    for mark in workspace.path.glob("hang-*"):
        mark.unlink()


def test_the_controller_answers_and_works_and_then_applies_what_has_changed(served):
    hang(served)
    served.put(job("later"))
    assert f"{served.jobs} does not answer" in served.cli("sync", status=1).stderr
    assert f"{served.jobs} does not answer" in served.cli("status").stdout
    (served.path / "elsewhere.yaml").write_text(text_of(job("elsewhere")))
    served.cli("submit", "elsewhere.yaml")
    served.reaches("Finished", "elsewhere")
    assert (served.status()["state"], served.status("later")) == ("Running", {})

    come_back(served)
    served.reaches("Finished", "later")
    assert not served.json("status")["folderNotice"]
    assert served.status()["state"] == "Running"


def test_the_notice_goes_although_nothing_has_changed(served):
    hang(served)
    served.cli("sync", status=1)
    come_back(served)
    until(lambda: not served.json("status")["folderNotice"], "the notice to go")


def test_the_controller_can_be_stopped(served):
    hang(served)
    served.cli("sync", status=1)
    served.stop()


def test_a_scan_that_is_only_slow_is_waited_for(served):
    hang(served, ["scandir"])
    syncing = served.start("sync")
    until(lambda: served.log.count(f"probed {served.jobs}") >= 3, "the controller to try the file system")
    come_back(served)
    assert syncing.wait() == 0
    assert "does not answer" not in served.log


@pytest.mark.parametrize(("uid", "remedy"), [(0, "squashes root"), (1000, "its permissions")])
def test_a_file_that_even_root_cannot_read_is_put_down_to_its_server(workspace, monkeypatch, uid, remedy):
    def refuse(*arguments, **options):
        raise PermissionError(13, "Permission denied")

    path = workspace.put(job())
    monkeypatch.setattr(scanner, "open", refuse, raising=False)
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    view = scanner.Scanner(str(workspace.jobs), workspace.state, lambda _: True).scan(settle=False).view
    assert remedy in view.files[str(path)].diagnostics[0].help

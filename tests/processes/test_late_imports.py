"""A process that has given up root imports nothing more, since the installation may lie where only root can read."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.manifests import job, task
from tests.support.network import Network
from tests.support.workspace import PROJECT, Workspace

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="acting as other accounts needs root")

# Python runs this at every start. It sees the standard library's imports and codecs too, wherever those lie.
SITECUSTOMIZE = """
import os, sys

def note(name, text):
    descriptor = os.open({notes!r} + "/" + name, os.O_WRONLY | os.O_APPEND)
    os.write(descriptor, text.encode() + b"\\n")
    os.close(descriptor)

def watch(event, arguments):
    if event != "import" or os.geteuid() == 0:
        return
    frame = sys._getframe(1)
    while frame and not frame.f_code.co_filename.endswith("distributed/versions.py"):
        frame = frame.f_back
    if frame is None:  # Dask carries on if it cannot look up its libraries' versions, and we ignore them
        note("late", arguments[0] + " in " + " ".join(sys.orig_argv[1:4]))

sys.addaudithook(watch)
note("watched", " ".join(sys.orig_argv[1:4]))
"""


@pytest.fixture
def workspace():
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        workspace.path.chmod(0o755)
        workspace.jobs.chmod(0o1777)
        (home := workspace.path / "home").mkdir(mode=0o700)
        shutil.copytree(PROJECT / "orchestrator", home / "orchestrator")
        (home / "sitecustomize.py").write_text(SITECUSTOMIZE.format(notes=str(workspace.jobs)))
        for name in ("late", "watched"):
            (workspace.jobs / name).touch()
            (workspace.jobs / name).chmod(0o666)
        workspace.env["PYTHONPATH"] = str(home)
        yield workspace
        workspace.close()


@pytest.mark.parametrize("where", ["here", "on another machine"])
def test_nothing_is_imported_after_root_is_given_up(workspace, where):
    if where == "here":
        workspace.serve()
    else:
        Network(workspace).join("a", cores=2)
    tasks = [
        task("prep", "sleep 1000 &", type="NodePrep"),
        task("service", "sleep 1000", type="Service", ready="true"),
        task("release", type="NodeRelease"),
        task("short", "echo größe-*", sweep="1-20"),
        task("file", "echo mine", stdout="größe/out.txt"),
        task(
            "files", "echo x > made/größe", inputs=["**/*.yaml", "late"], outputs=[{"path": "made/größe", "minSize": 1}]
        ),
        task("stray", "setsid sleep 1000 &"),
        task("slow", "sleep 1000", runTime="1s"),
        task("signal", "kill -SEGV $$"),
        task("program", ["no-such-program"]),
        task("folder", workDir="/no/such/folder"),
        task("stdin", stdin=str(workspace.path / "home/sitecustomize.py")),
    ]
    workspace.put(job("j", *tasks, owner="nobody"))
    workspace.reaches("Failed")
    assert {one["task"]: one["reason"] for one in workspace.subtasks() if one["state"] == "Failed"} == {
        "slow": "RunTimeExceeded",
        "signal": "Signal",
        "program": "CommandNotStarted",
        "folder": "WorkDirMissing",
        "stdin": "FileNotOpened",
    }
    assert workspace.json("check", "j", status=None)["checked"] == 1
    assert workspace.cli("logs", "j/short/20").stdout == "größe-20\n"
    watched = " ".join(workspace.lines("watched"))
    for module in ["node"] if where == "here" else ["node", "cluster.scheduler", "cluster.gateway"]:
        assert f"-m orchestrator.{module}" in watched
    assert workspace.lines("late") == []

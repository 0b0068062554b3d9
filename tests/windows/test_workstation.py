"""A Windows desktop that is lent out: its windows of time, its user, and its priority."""

import subprocess
from datetime import UTC, datetime, timedelta

from tests.support.manifests import task
from tests.support.workspace import until
from tests.windows.machine import PYTHON
from tests.windows.work import ended, is_up, on_windows, waiter

TYPE = "import win32api; win32api.keybd_event(16, 0, 0, 0); win32api.keybd_event(16, 0, 2, 0)"


def test_a_closing_window_evicts_and_an_opening_one_resumes(site, workspace):
    workspace.put(on_windows("window", waiter("window")))
    is_up(workspace, "window")
    later = datetime.now(UTC) + timedelta(hours=2)
    closed = {"from": f"{later:%H:%M}", "to": f"{later + timedelta(hours=1):%H:%M}"}
    site.set_template(availability={"timezone": "UTC", "windows": [closed]})
    site.node_is("pc", "WindowClosed")
    until((workspace.jobs / "window.stopping").exists, "the console event")
    workspace.has_running(0, "window")
    (workspace.jobs / "window.go").touch()
    site.set_template()
    workspace.reaches("Finished", "window")
    assert len(workspace.lines("window.up")) == 2


def test_input_evicts_tasks_which_have_the_lowest_priority(site, workspace):
    site.set_template(availability={"userActivity": {"inputIdleFor": "4s"}})
    show = [PYTHON, "-c", "import psutil; print(psutil.Process().nice() == psutil.IDLE_PRIORITY_CLASS)"]
    ended(workspace, on_windows("priority", task(command=show)))
    assert workspace.cli("logs", "priority").stdout == "True\n"
    workspace.put(on_windows("typed", waiter("typed")))
    is_up(workspace, "typed")
    site.machine.run(PYTHON, "-c", TYPE)
    until((workspace.jobs / "typed.stopping").exists, "the eviction")
    (workspace.jobs / "typed.go").touch()
    workspace.reaches("Finished", "typed")
    assert "recent input (Windows)" in workspace.cli("get", "events").stdout


def test_other_programs_cpu_keeps_the_node_busy(site, workspace):
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as other:
        try:
            site.set_template(availability={"userActivity": {"cpuBelow": 1, "cpuIdleFor": "1s"}})
            until(lambda: "below 1% of the CPU" in workspace.cli("describe", "node", "pc").stdout, "the CPU probe")
        finally:
            other.kill()


def test_a_probe_runs_through_cmd_in_the_mapped_folder(site, workspace):
    site.set_template(availability={"userActivity": {"probe": "if exist busy exit 3"}})
    site.node_is("pc", "Ready")
    (workspace.jobs / "busy").touch()
    until(lambda: "exited with code 3" in workspace.cli("describe", "node", "pc").stdout, "the probe")

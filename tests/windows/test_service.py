"""The node as a Windows service, and `doctor` on its machine."""

import json

import pytest

from tests.support.workspace import until
from tests.windows.machine import PYTHON, SLOW_PATIENCE
from tests.windows.work import is_up, on_windows, waiter

ASK_SESSIONS = """
from orchestrator.host import idleness
from orchestrator.host.windows import sessions
sessions.own = lambda: 0  # Wine starts services in the user's session, and Windows in session 0
found = idleness.input_idleness(list, 1)
print(list(found.seconds), found.unreadable)
"""
ASK_WITHOUT_PERMISSION = """
import pywintypes, win32gui, win32ts
from orchestrator.host.windows import sessions
def refuse(*_):
    raise pywintypes.error(5, "WTS", "Access is denied.")
win32ts.WTSEnumerateSessions = win32ts.WTSQuerySessionInformation = refuse
win32gui.GetDesktopWindow()  # Wine starts explorer.exe for the first program that needs it
print(sessions.in_use())
"""


@pytest.fixture
def site(unjoined_site):
    yield unjoined_site
    unjoined_site.machine.cli("node", "uninstall-service", status=None)


def doctor(machine, *options):
    findings = json.loads(machine.cli("doctor", "-o", "json", "--timeout", "60s", *options, status=1))["items"]
    return {one["subject"] or one["check"]: (one["result"], one["message"]) for one in findings}


def test_the_service_runs_tasks_and_leaves_them_when_it_is_removed(site):
    machine, workspace = site.machine, site.workspace
    install = "node", "install-service", r"T:\pc.join", "--state", r"T:\with space", "--cores", 1
    assert r"Every task runs as NT SERVICE\orchestrator-node" in machine.cli(*install)
    assert "installed already" in machine.cli(*install, status=1)
    until(lambda: workspace.node_reasons().get("pc") == "Ready", "pc to join", SLOW_PATIENCE)
    workspace.put(on_windows("j", waiter("j")))
    is_up(workspace, "j")
    assert machine.run(PYTHON, "-c", ASK_SESSIONS) == "['Windows'] []\n"
    findings = doctor(machine)
    assert (findings["account"][0], findings["sessions"][0]) == ("ok", "ok")

    machine.cli("node", "uninstall-service")
    folder = site.disk / "with space/orchestrator-node"
    assert "stopped; any running tasks go on" in (folder / "service.log").read_text()
    assert not (folder / "invitation.yaml").exists()
    until(lambda: not machine.processes("node_service") + machine.processes("input_reporter"), "their exit")
    assert machine.run(PYTHON, "-c", ASK_SESSIONS) == "[] ['session 1']\n"

    said = machine.cli(*install, "--account", r"NT AUTHORITY\NETWORK SERVICE", status=1)
    assert r"holds the state of a service that ran as NT SERVICE\orchestrator-node" in said

    machine.cli(*install)
    (workspace.jobs / "j.go").touch()
    workspace.reaches("Finished")
    assert len(workspace.lines("j.up")) == 1


def test_a_session_is_found_by_an_account_that_may_not_ask_about_it(machine):
    assert machine.run(PYTHON, "-c", ASK_WITHOUT_PERMISSION) == "[1]\n"


@pytest.mark.parametrize(
    ("account", "why"),
    [
        (r"NT AUTHORITY\SYSTEM", "would have all rights"),
        ("LocalSystem", "would have all rights"),
        ("nobody-here", "there is no account"),
    ],
)
def test_an_unfit_account_is_refused(site, account, why):
    assert why in site.machine.cli("node", "install-service", r"T:\pc.join", "--account", account, status=1)
    assert "is not installed" in site.machine.cli("node", "uninstall-service", status=1)


def test_doctor_finds_what_wine_has_and_what_it_lacks(site):
    """Each fault here is real: Wine 8 has no such facility. So these checks are known to be able to fail."""
    findings = doctor(site.machine, "--share", "S:\\")
    results = {name: result for name, (result, _) in findings.items()}
    assert [results[name] for name in ("processes", "share", "account", "pwsh")] == ["ok", "ok", "skipped", "skipped"]
    assert findings["memory"] == ("fault", "a task was given twice as much memory as its limit")
    assert findings["cmd"][1].startswith("a && b || c"), "values, batch files and exit codes are tried before that"
    assert {results[name] for name in ("acl", "stopping", "priority", "usage", "powershell")} == {"fault"}

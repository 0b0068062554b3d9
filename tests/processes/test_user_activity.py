"""The probes for a workstation's user. They see the whole machine, so nothing else may run beside these tests."""

import os
import pty
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest

from orchestrator.host import idleness
from tests.support.manifests import job, node, task, template
from tests.support.workspace import is_alive, needs_program, until

pytestmark = pytest.mark.alone


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def serve_on_a_workstation(workspace, command, **tests):
    policy = template(nodes="*", availability={"userActivity": tests})
    workspace.put(job("j", task("t", f"echo $$ >> pids; {command}")), node("desk"), policy)
    workspace.serve()
    return workspace.pids("pids", 1)[0]


def yields(workspace, pid, why):
    until(lambda: not is_alive(pid) and why in workspace.status()["message"], "the node to yield")
    (attempt,) = workspace.json("describe", "job", "j/t")["attempts"]
    assert attempt["reason"] == "UserActive"


def test_typing_in_a_terminal_makes_the_node_yield_but_a_tasks_own_terminal_does_not(workspace):
    if idleness.input_idleness(list, 0).unreadable:
        pytest.skip("this machine has a desktop that no probe can read")
    types_to_itself = (
        "import os, pty, time\nours, theirs = pty.openpty()\n"
        "while True: os.write(ours, b'x\\n'); os.read(theirs, 9); os.read(ours, 99); print(flush=True); time.sleep(0.1)"
    )
    keyboard, terminal = pty.openpty()
    os.utime(os.ttyname(terminal), (0, 0))
    with running("cat", stdin=terminal, stdout=subprocess.DEVNULL):
        pid = serve_on_a_workstation(
            workspace, f'exec {sys.executable} -c "{types_to_itself}" > ticks', inputIdleFor="1s"
        )
        until(lambda: len(workspace.lines("ticks")) >= 30 or not is_alive(pid))
        assert is_alive(pid)

        def keep_typing():
            os.write(keyboard, b"hello\n")
            return not is_alive(pid)

        until(keep_typing)
        yields(workspace, pid, "recent input (terminals)")
    os.close(keyboard)
    os.close(terminal)


def test_cpu_load_makes_the_node_yield_unless_it_is_its_own(workspace):
    # Short processes on every core, since theirs is the time that is easiest to lose count of.
    spin = "timeout 0.3 sh -c 'while :; do :; done' || echo >> ticks"
    burn = f"for n in $(seq $(nproc)); do while :; do {spin}; done & done; wait"
    pid = serve_on_a_workstation(workspace, burn, cpuBelow=35, cpuIdleFor="1s")
    until(lambda: len(workspace.lines("ticks")) >= 15 * os.cpu_count() or not is_alive(pid))
    assert is_alive(pid)
    with ExitStack() as others:
        for _ in range(os.cpu_count()):
            others.enter_context(running("sh", "-c", "while :; do :; done"))
        yields(workspace, pid, "35% of the CPU")
    workspace.pids("pids", 2)


def fake_program(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


def test_the_x11_probe_reads_a_real_server(tmp_path, monkeypatch):
    for program in ("Xvfb", "xprintidle", "xdotool"):
        needs_program(program)
    fake_program(tmp_path, "loginctl", "exit 1")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with running(
        "Xvfb", "-displayfd", "1", "-noreset", "-nolisten", "tcp", stdout=subprocess.PIPE, text=True
    ) as server:
        display = f":{server.stdout.readline().strip()}"
        until(lambda: idleness.input_idleness(list, 0).seconds["X11"] > 1)
        began = time.monotonic()
        subprocess.run(["xdotool", "key", "a"], env=os.environ | {"DISPLAY": display}, check=True)
        assert idleness.input_idleness(list, 0).seconds["X11"] <= time.monotonic() - began
        fake_program(tmp_path, "xprintidle", "exit 1")
        assert f"display {display}" in idleness.input_idleness(list, 0).unreadable


@pytest.mark.parametrize(
    ("facts", "gnome", "answered", "unreadable"),
    [
        ("Type=tty Class=user", "exit 1", set(), []),
        ("Type=wayland Class=greeter", "exit 1", set(), []),
        ("Type=wayland Class=user User=1000 IdleHint=no", "exit 1", set(), ["session 2"]),
        ("Type=wayland Class=user User=1000 IdleHint=yes IdleSinceHint=1000000", "exit 1", {"logind"}, []),
        ("Type=wayland Class=user User=1000 IdleHint=no", "echo '(uint64 4200,)'", {"GNOME"}, []),
    ],
)
def test_desktops_by_stand_ins_for_logind_and_gnome(tmp_path, monkeypatch, facts, gnome, answered, unreadable):
    fake_program(tmp_path, "loginctl", f"[ $1 = list-sessions ] && echo '2 1000 user seat0' || printf '%s\\n' {facts}")
    fake_program(tmp_path, "gdbus", gnome)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    found = idleness.input_idleness(list, 0)
    assert (found.seconds.keys() - {"terminals"}, found.unreadable) == (answered, unreadable)
    assert found.seconds.get("GNOME", 4.2) == 4.2

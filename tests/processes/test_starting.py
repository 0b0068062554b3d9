"""What a service manager and the commands are told while a controller starts."""

import os
import socket

import pytest

from orchestrator.host import sockets
from orchestrator.host.locks import try_lock
from orchestrator.model.layout import CONTROLLER_LOCK, CONTROLLER_SOCKET
from tests.support.manifests import job, task
from tests.support.workspace import PATIENCE


@pytest.mark.parametrize("is_abstract", [False, True])
def test_the_service_manager_is_told_once_commands_are_taken(workspace, is_abstract):
    name = f"@orchestrator-test-{os.getpid()}" if is_abstract else str(workspace.path / "manager")
    workspace.env["NOTIFY_SOCKET"] = name
    workspace.put(job("j", task(command="echo ${NOTIFY_SOCKET-unset}")))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{name[1:]}" if is_abstract else name)
        manager.settimeout(PATIENCE)
        controller = workspace.start("serve", workspace.jobs, "--http", "off")
        assert manager.recv(100) == b"READY=1"
    sockets.connect(workspace.state / CONTROLLER_SOCKET).close()
    assert workspace.json("status")["controller"]["pid"] == controller.pid
    workspace.reaches("Finished")
    assert "NOTIFY_SOCKET" not in workspace.runner.environ()
    assert workspace.cli("logs", "j").stdout == "unset\n"


@pytest.mark.parametrize("command", ["status", "sync"])
def test_no_command_advises_starting_a_controller_while_one_is_starting(workspace, command):
    def advice():
        done = workspace.cli(command, status=3)
        return done.stdout + done.stderr

    workspace.state.mkdir()
    lock = try_lock(workspace.state / CONTROLLER_LOCK, "a controller")
    assert "is starting or stopping" in (while_starting := advice())
    assert "start one" not in while_starting
    os.close(lock)
    assert "start one" in advice()

"""Nodes from a real deployer, which is Dask's LocalCluster."""

import socket
import ssl
import subprocess
import sys
from contextlib import suppress

import pytest

from orchestrator.host import sockets
from orchestrator.model import layout
from orchestrator.model.protocol.deployers import Deploy, DeployerReport, Finish
from orchestrator.model.protocol.frames import FrameReader, encode_frames
from tests.support.manifests import cluster, job, task
from tests.support.network import HOST, at_startup, free_port
from tests.support.provisioning import LOCAL_OPTIONS, RECORDED, Burst
from tests.support.workspace import is_alive, until, wait_for_file

pytestmark = pytest.mark.slow

ONCE = RECORDED | {"rerunnable": False}
# A deployer that is no SpecCluster, as Kubernetes's is not.
COUNTED = """
class Cluster:
    def __init__(self, security, asynchronous, **options):
        from distributed import LocalCluster

        quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
        self._local = LocalCluster(n_workers=0, security=security, asynchronous=asynchronous, **quiet, **options)

    def __await__(self):
        return self._local.__await__()

    def __getattr__(self, name):
        if name not in ("scale", "close", "scheduler_address", "security"):
            raise AttributeError(name)
        return getattr(self._local, name)
"""
# Deployers whose calls never return.
STUCK = """
import asyncio
import pathlib

from counted import Cluster
from orchestrator.cluster.deploying import timeouts

timeouts.CALL_ENDS_WITHIN = 1


async def hang():
    pathlib.Path("hangs").touch()
    await asyncio.Event().wait()


class Closed(Cluster):
    async def close(self):
        pathlib.Path("closed").touch()
        await self._local.close()


class AtStart(Closed):
    def __await__(self):
        return hang().__await__()


class AtRequest(Closed):
    async def scale(self, number):
        if number:
            await hang()
"""
WORKERS_LACK_US = """
import sys

if "--multiprocessing-fork" in sys.orig_argv:
    sys.modules["orchestrator.cluster.deploying.on_worker"] = None
"""


def test_nodes_come_for_the_work_and_go_leaving_their_logs_and_nothing_else(workspace):
    burst = Burst(workspace)
    chatty = task("chatty", "seq 300000; echo oh >&2", dependsOn="t")
    workspace.put(job("j", RECORDED | {"sweep": "1-3"}, chatty, task("quiet"), task("own", "echo x", stdout="own.txt")))
    workspace.has_running(2)
    assert sorted(workspace.node_reasons()) == ["burst-1", "burst-2"]
    until(lambda: workspace.cli("logs", "j/t/1").stdout.startswith("ran on burst-"), "the log of a running task")
    (workspace.jobs / "go").touch()
    workspace.reaches("Finished")
    burst.is_gone()
    assert list(workspace.path.glob("tmpdir/*/orchestrator-*")) == []

    workspace.stop()
    burst.serve()
    assert workspace.cli("logs", "j/t").stdout.count("ran on burst-") == 3
    assert workspace.cli("logs", "j/chatty").stdout.split()[:300000] == [str(n) for n in range(1, 300001)]
    assert "oh" in workspace.cli("logs", "j/chatty", "--stderr").stdout
    assert workspace.cli("logs", "j/quiet").stdout == ""
    assert "own.txt, and no node is left to read it" in workspace.cli("logs", "j/own", status=None).stderr
    workspace.put(cluster(historyRetention="1s"))
    until(lambda: not list(workspace.state.glob("fetched-logs/*")), "the copies to be purged")


def test_a_deployer_that_has_failed_stays_until_its_last_report_has_been_read(tmp_path):
    command = [sys.executable, "-m", "orchestrator.cluster.deploying"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        address = tmp_path / layout.DEPLOYER_SOCKET
        with until(lambda: connection_to(address), "its socket") as connection:
            connection.setblocking(True)
            connection.sendall(encode_frames([Deploy("missing.Cluster", {})]))
            (report,) = FrameReader(DeployerReport).feed(connection.recv(2**20))
            assert report.has_ended and "missing" in str(report.fault)
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(timeout=2)
            connection.sendall(encode_frames([Finish()]))
        assert process.wait(timeout=30) == 0


def connection_to(address):
    with suppress(OSError):
        return sockets.connect(address)


def test_the_scheduler_is_private_and_turns_away_whoever_has_no_certificate(workspace):
    port = free_port()
    burst = Burst(workspace, min=1, options=LOCAL_OPTIONS | {"scheduler_port": port})
    until(lambda: workspace.node_reasons() == {"burst-1": "Ready"}, "the node")
    assert burst.listening_addresses() == {HOST}
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    with context.wrap_socket(socket.create_connection((HOST, port))) as stranger:
        try:
            greeting = stranger.recv(1)
        except (ssl.SSLError, ConnectionResetError):
            greeting = b""
    assert greeting == b""


@pytest.mark.parametrize("has_certificates", [True, False])
def test_the_options_may_bring_their_own_certificates_or_turn_tls_off(workspace, has_certificates):
    from distributed import Security  # it is slow to import, and few tests need it

    made = Security.temporary()
    own = {name: getattr(made, name) for name in made.__slots__ if name.endswith(("_file", "_cert", "_key"))}
    port = free_port()
    Burst(workspace, min=1, options=LOCAL_OPTIONS | {"scheduler_port": port, "security": has_certificates and own})
    until(lambda: workspace.node_reasons() == {"burst-1": "Ready"}, "the node")
    with socket.create_connection((HOST, port)) as plain:
        client = made.get_connection_args("client")["ssl_context"].wrap_socket(plain) if has_certificates else plain
        with client:
            assert client.recv(1)  # Dask greets whomever it admits


def test_work_outlasts_a_killed_controller_beside_a_cluster_of_its_own(workspace):
    burst = Burst(workspace, ["--listen", f"{HOST}:{free_port()}"])
    workspace.put(cluster(nodeTimeout="5s"), job("j", ONCE))
    workspace.has_running()
    runner = int(next(workspace.path.glob("tmpdir/**/runner.lock")).read_text())
    workspace.kill()
    (workspace.jobs / "go").touch()
    until(lambda: not is_alive(runner), "the task's end")
    burst.serve()
    workspace.reaches("Finished")
    burst.is_gone()
    assert (workspace.lines("started"), workspace.cli("logs", "j").stdout) == (["burst-1"], "ran on burst-1\n")


def test_with_no_controller_an_unused_node_is_given_back_and_a_busy_one_is_not(workspace):
    burst = Burst(workspace, min=2)
    workspace.put(job("j", ONCE))
    workspace.has_running()
    until(lambda: list(workspace.node_reasons().values()) == ["Ready"] * 2, "both nodes")

    def workers():
        return burst.started_with("--multiprocessing-fork")

    workspace.kill()
    until(lambda: len(workers()) == 1, "the unused worker to go")
    burst.declare(min=0)
    burst.serve()
    (workspace.jobs / "go").touch()
    workspace.reaches("Finished")
    burst.is_gone()
    assert "ProvisioningFailed" not in workspace.log


def test_a_deployer_that_is_killed_is_replaced_and_the_lost_log_is_explained(workspace):
    burst = Burst(workspace)
    workspace.put(job("j", ONCE))
    workspace.has_running()
    (deployer,) = burst.deployers()
    left = deployer.children()
    deployer.kill()
    assert workspace.reaches("Failed")["counts"]["failed"] == 1
    (workspace.jobs / "go").touch()
    until(lambda: not workspace.node_reasons(), "the node to be forgotten")
    assert "burst-1 went away before this log could be fetched" in workspace.cli("logs", "j", status=None).stderr
    until(lambda: not any(is_alive(one.pid) for one in left), "its workers")
    workspace.cli("requeue", "j")
    workspace.reaches("Finished")
    assert workspace.lines("started") == ["burst-1", "burst-2"]


def test_a_deployer_that_was_killed_while_no_controller_ran_is_reported(workspace):
    burst = Burst(workspace, min=1, idleFor="1h")
    until(lambda: workspace.node_reasons() == {"burst-1": "Ready"}, "the node")
    workspace.kill()
    (deployer,) = burst.deployers()
    deployer.kill()
    burst.serve()
    until(lambda: "may have left machines" in workspace.cli("get", "templates").stdout, "the failure")


@pytest.mark.parametrize("how", ["the deployer is terminated", "the worker is closed"])
def test_a_node_that_goes_stops_its_tasks_and_leaves_no_files(workspace, how):
    from distributed import Client

    port = free_port()
    burst = Burst(workspace, max=1, options=LOCAL_OPTIONS | {"scheduler_port": port, "security": False})
    workspace.put(job("j", ONCE | {"command": f"echo $$ >> started; {wait_for_file('go')}"}))
    (pid,) = until(lambda: workspace.lines("started"), "the task")
    if "deployer" in how:
        burst.deployers()[0].terminate()
    else:
        with Client(f"tcp://{HOST}:{port}", set_as_default=False) as client:
            client.retire_workers(list(client.nthreads()), close_workers=True)
    workspace.reaches("Failed")
    until(lambda: not is_alive(int(pid)), "the task to be stopped")
    burst.is_gone()
    assert list(workspace.path.glob("tmpdir/*/orchestrator-*")) == []


@pytest.mark.parametrize("deployer", ["stuck.AtStart", "stuck.AtRequest"])
def test_a_deployer_that_hangs_is_closed_once_its_nodes_are_given_up(workspace, deployer):
    workspace.env |= at_startup(workspace, "site", "")
    (workspace.path / "site/counted.py").write_text(COUNTED)
    (workspace.path / "site/stuck.py").write_text(STUCK)
    burst = Burst(workspace, deployer=deployer)
    workspace.put(job("j"))
    until((workspace.path / "home/hangs").exists, "the deployer to hang")
    burst.declare(deployer=deployer, startTimeout="1s")
    assert "did not join within 1s" in burst.failure()
    workspace.cli("cancel", "j")
    burst.is_gone()
    assert (workspace.path / "home/closed").exists()


@pytest.mark.parametrize(
    ("provision", "words"),
    [
        ({"deployer": "missing.Cluster"}, "missing.Cluster cannot be imported"),
        ({"options": LOCAL_OPTIONS | {"protocol": "nonsense"}}, "Caused by ValueError: unknown address scheme"),
        ({"deployer": "SSHCluster", "options": {"hosts": [HOST, HOST]}}, "cannot be given certificates"),
    ],
)
def test_explain_says_why_a_deployer_fails_and_an_edit_puts_it_right(workspace, provision, words):
    burst = Burst(workspace, **provision)
    workspace.put(job("j"))
    assert words in burst.failure()
    burst.declare()
    workspace.reaches("Finished")
    burst.is_gone()


def test_a_worker_that_lacks_our_package_is_given_back(workspace):
    workspace.env |= at_startup(workspace, "bare", WORKERS_LACK_US)
    burst = Burst(workspace)
    workspace.put(job("j"))
    assert "its Python may lack orchestrator" in burst.failure()
    workspace.cli("cancel", "j")
    burst.is_gone()


def test_a_deployer_that_takes_only_a_number_of_workers_serves_too(workspace):
    workspace.env |= at_startup(workspace, "site", "")
    (workspace.path / "site/counted.py").write_text(COUNTED)
    burst = Burst(workspace, deployer="counted.Cluster")
    workspace.put(job("j", RECORDED | {"sweep": "1-2"}))
    workspace.has_running(2)
    (workspace.jobs / "go").touch()
    workspace.reaches("Finished")
    burst.is_gone()
    assert sorted(workspace.lines("started")) == ["burst-1", "burst-2"]

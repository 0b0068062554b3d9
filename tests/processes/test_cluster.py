"""Many machines: a real Dask scheduler, and real node processes that dial it."""

import asyncio
import json
import os
import re
import resource
import shutil
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import psutil
import pytest

from orchestrator.cluster.certificates import Authority, read_certificate
from orchestrator.cluster.invitations import invitation_text, read_invitation
from orchestrator.cluster.packets import Credentials, Endpoint
from orchestrator.cluster.scheduler import start_scheduler
from orchestrator.cluster.topics import Topics, security_of
from orchestrator.controller.nodes import network as network_module
from orchestrator.controller.nodes.dask_helpers import listening_address
from orchestrator.model.errors import UserError
from tests.support.manifests import cluster, job, node, task, template
from tests.support.network import HOST, DaskCluster, Line, Network, at_startup, watch_for_late_imports
from tests.support.workspace import is_alive, until, wait_for_file

pytestmark = pytest.mark.slow

RELEASE = task("tidy", "echo $ORCHESTRATOR_NODE >> released", type="NodeRelease")
WORK = f"echo $ORCHESTRATOR_NODE >> started; echo $$ >> pids; {wait_for_file('go')}"


def endpoint_of(path):
    with open(path, "rb") as stream:
        return read_invitation(path.name, stream)[1]


def test_a_sweep_runs_each_index_once_while_the_controller_the_scheduler_and_the_gateway_are_killed(workspace):
    late_imports = watch_for_late_imports(workspace)
    network = Network(workspace)
    network.join("a", "b", "c")
    gated = "until [ -e gate-$(( ORCHESTRATOR_INDEX / 100 )) ]; do sleep 0.02; done; echo * $ORCHESTRATOR_NODE >> ran"
    workspace.put(job("j", task(command=gated, sweep="0-399")))

    def kill_controller():
        helpers = [network.helper(role).pid for role in ("scheduler", "gateway")]
        workspace.kill()
        until(lambda: not any(map(is_alive, helpers)), "its helpers to follow it")
        network.serve()

    faults = [kill_controller, lambda: network.helper("scheduler").kill(), lambda: network.helper("gateway").kill()]
    for stage, fault in enumerate([*faults, lambda: None]):
        (workspace.jobs / f"gate-{stage}").touch()
        until(lambda stage=stage: len(workspace.lines("ran")) > 100 * stage + 10, "progress")
        fault()
    workspace.reaches("Finished")
    indexes, nodes = zip(*map(str.split, workspace.lines("ran")), strict=True)
    assert (sorted(map(int, indexes)), set(nodes)) == (list(range(400)), {"a", "b", "c"})
    assert ("NodeLost" in workspace.log, late_imports()) == (False, [])


@pytest.mark.parametrize("fault", ["killed", "frozen", "cut off"])
def test_a_lost_nodes_work_moves_and_on_its_return_is_adopted_or_stopped(workspace, fault):
    network = Network(workspace, nodeTimeout="4s")
    with closing(Line(network.port)) as line:
        network.join("a", cores=2, port=line.port)
        once = task(command=f"echo >> once; {wait_for_file('go')}", rerunnable=False)
        workspace.put(job("moves", task(command=WORK), RELEASE), job("once", once))
        (first,) = workspace.pids("pids", 1)
        workspace.has_running(name="once")
        network.join("b", cores=2)
        processes = network.all_of("a")
        line.is_cut = fault == "cut off"
        for process in processes if fault != "cut off" else ():
            with suppress(psutil.NoSuchProcess):
                process.kill() if fault == "killed" else process.suspend()
        until(lambda: workspace.lines("started") == ["a", "b"], "the work to move")
        assert (workspace.reaches("Failed", "once")["counts"]["failed"], workspace.node_reasons()["a"]) == (1, "Lost")
        assert "is unreachable" in workspace.cli("logs", "once", status=1).stderr

        line.is_cut = False
        for process in processes if fault == "frozen" else ():
            with suppress(psutil.NoSuchProcess):
                process.resume()
        if fault == "killed":
            network.start("a", cores=2)
        network.node_is("a", "Ready")
        assert (is_alive(first), workspace.lines("released")) == (False, ["a"])
        (workspace.jobs / "go").touch()
        workspace.reaches("Finished", "moves")
        workspace.reaches("Failed" if fault == "killed" else "Finished", "once")
        assert (workspace.lines("started"), len(workspace.lines("once"))) == (["a", "b"], 1)


def test_no_node_is_given_up_while_the_scheduler_is_the_silent_one(workspace):
    network = Network(workspace, nodeTimeout="4s")
    network.join("a")
    workspace.put(job("j", task(command=WORK)))
    workspace.has_running()
    (scheduler := network.helper("scheduler")).suspend()
    until(lambda: "has gone silent" in workspace.log, "the node to notice")
    joins = workspace.log.count("a has joined")
    scheduler.resume()
    until(lambda: workspace.log.count("a has joined") > joins, "the node to join again")
    (workspace.jobs / "go").touch()
    workspace.reaches("Finished")
    assert (workspace.lines("started"), "NodeLost" in workspace.log) == (["a"], False)


def test_logs_progress_host_files_and_purging_across_the_network(workspace):
    network = Network(workspace)
    network.join("a", "b")
    report = 'orchestrator modify "$ORCHESTRATOR_JOB" --progress 40 --message meshing'
    command = f"seq 100000; wc -l < $ORCHESTRATOR_HOSTFILE >&2; {report}; {wait_for_file('go')}; echo last"
    workspace.put(job("j", task(command=command, nodes=2)))
    until(lambda: workspace.status().get("progress") == 40, "the progress")
    follower = workspace.start("logs", "-f", "j", stdout=subprocess.PIPE, text=True)
    assert [follower.stdout.readline() for _ in range(100000)][-1] == "100000\n"
    (workspace.jobs / "go").touch()
    assert (follower.stdout.read(), follower.wait()) == ("last\n", 0)
    assert workspace.cli("logs", "j", "--tail", 2).stdout == "100000\nlast\n"
    assert workspace.cli("logs", "j", "--stderr").stdout.startswith("2\n")
    assert not (workspace.state / "logs/1").exists()

    for process in network.all_of("a"):
        assert [one for one in process.net_connections("inet") if one.status == psutil.CONN_LISTEN] == []
    assert [one.laddr.port for one in network.helper("scheduler").net_connections() if not one.raddr] == [network.port]
    assert 0 not in (network.helper("scheduler").uids().saved, network.helper("gateway").uids().saved)

    (logs,) = workspace.path.glob("machines/nodes/a-*/logs/1")
    workspace.reaches("Finished")
    workspace.put(cluster(historyRetention="1ms"))
    until(lambda: not logs.exists(), "the purge")


@pytest.mark.parametrize("cause", ["window", "user"])
def test_a_node_keeps_to_its_window_and_its_user_with_no_controller(workspace, cause):
    network = Network(workspace)
    policy = {"userActivity": {"probe": "test ! -e user"}} if cause == "user" else {}
    workspace.put(template(nodes="a", availability=policy | {"timezone": "UTC"}))
    network.join("a")
    workspace.put(job("j", task(command=WORK), RELEASE))
    (pid,) = workspace.pids("pids", 1)
    if cause == "window":
        opens, closes = (f"{datetime.now(UTC) + timedelta(seconds=s):%H:%M:%S}" for s in (-3600, 6))
        workspace.put(template(nodes="a", availability={"timezone": "UTC", "windows": [{"from": opens, "to": closes}]}))
        workspace.cli("sync")
        workspace.cli("logs", "j")  # its answer comes after the new settings have arrived
    workspace.kill()
    (workspace.jobs / "user").touch()
    until(lambda: workspace.lines("released") == ["a"], "the release")
    assert not is_alive(pid)


def test_who_is_refused(workspace):
    network = Network(workspace)
    network.join("a")
    ours, theirs = endpoint_of(workspace.path / "a.join"), Authority(workspace.path / "other.pem").issue("x")

    def answer_to(credentials):
        context = ssl.create_default_context(cadata=ours.credentials.authority)
        context.check_hostname = False
        if credentials:
            (pem := workspace.path / "client.pem").write_text(credentials.key + credentials.certificate)
            context.load_cert_chain(pem)
        with suppress(OSError), context.wrap_socket(socket.create_connection((HOST, network.port))) as connection:
            return connection.recv(1)
        return b""

    assert [bool(answer_to(one)) for one in (ours.credentials, theirs, None)] == [True, False, False]

    (workspace.path / "x.join").write_text(invitation_text("x", Endpoint(ours.address, ours.cluster, theirs)))
    assert "not the one that this invitation is for" in workspace.cli("node", "join", "x.join", status=1).stderr
    forged = Credentials(ours.credentials.authority, theirs.certificate, theirs.key)
    (workspace.path / "x.join").write_text(invitation_text("x", Endpoint(ours.address, ours.cluster, forged)))
    assert "refuses this node's certificate" in workspace.cli("node", "join", "x.join", status=1).stderr

    newer = "import orchestrator.model.protocol.messages as m; m.PROTOCOL += 1; import orchestrator.__main__"
    command = [sys.executable, "-c", newer, "node", "join", network.invite("new")]
    done = subprocess.run(command, env=workspace.env, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "install the same release" in done.stderr) == (1, True)

    assert "already runs the node a" in workspace.cli("node", "join", "a.join", "--state", "machines", status=1).stderr
    workspace.start("node", "join", "a.join", "--state", "elsewhere")
    until(lambda: "does not take this node yet: another machine" in workspace.log, "the refusal")
    assert workspace.node_reasons() == {"a": "Ready"}


def test_the_scheduler_alone_raises_its_limit_on_open_files_and_says_when_it_is_full(workspace):
    lower_hard_limit = "import resource as r; r.setrlimit(r.RLIMIT_NOFILE, (r.getrlimit(r.RLIMIT_NOFILE)[0], 256))"
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)

    with ExitStack() as cleanup:
        workspace.env |= at_startup(workspace, "limit", lower_hard_limit)
        cleanup.callback(resource.setrlimit, resource.RLIMIT_NOFILE, usual)
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, usual[1]))
        network = Network(workspace)
        network.join("a")

    context = security_of(endpoint_of(workspace.path / "a.join").credentials).get_connection_args("client")
    with ExitStack() as others:
        for _ in range(150):
            connection = socket.create_connection((HOST, network.port), timeout=60)
            assert others.enter_context(context["ssl_context"].wrap_socket(connection)).recv(1)
        workspace.put(job("j", task(command="ulimit -Sn >> limit")))
        workspace.reaches("Finished")
        controller = psutil.Process(workspace.controller.pid)
        assert (workspace.lines("limit"), controller.rlimit(psutil.RLIMIT_NOFILE)[0]) == (["128"], 128)
        assert "no more nodes can join" not in workspace.log
        for _ in range(150):
            others.enter_context(socket.create_connection((HOST, network.port)))
        until(lambda: "at its limit of 256 open files" in workspace.log, "the warning")
    network.join("b")
    assert "Too many open files" not in (workspace.state / "cluster/dask.log").read_text()


def test_a_node_whose_state_folder_is_deleted_stays_the_same_machine_and_serves_its_tasks(workspace):
    network = Network(workspace)
    network.join("a")
    report = 'until orchestrator modify "$ORCHESTRATOR_JOB" --progress 40; do sleep 0.1; done'
    workspace.put(job("j", task(command=f"{WORK}; {report}", rerunnable=False)))
    workspace.pids("pids", 1)
    (folder,) = workspace.path.glob("machines/nodes/a-*")
    machine = (folder / "machine-id").read_text()
    shutil.rmtree(folder.rename(workspace.path / "deleted"))
    until((folder / "controller.sock").exists, "the socket to return")
    assert ((folder / "machine-id").read_text(), "was deleted or replaced" in workspace.log) == (machine, True)
    assert "already runs the node a" in workspace.cli("node", "join", "a.join", "--state", "machines", status=1).stderr
    (workspace.jobs / "go").touch()
    workspace.reaches("Finished")
    assert workspace.lines("started") == ["a"]


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting needs root")
def test_a_node_that_starts_on_a_read_only_and_then_full_disk_says_so_and_joins_when_that_passes(workspace):
    (disk := workspace.path / "machines").mkdir()
    if subprocess.call(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk]):
        pytest.skip("we may not mount a tmpfs here")
    try:
        with suppress(OSError):
            (disk / "filler").write_bytes(bytes(2**23))
        subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
        network = Network(workspace)
        network.invite("a")
        network.start("a")
        workspace.put(job("j", task(command="true")))

        def takes_no_work(why):
            until(lambda: re.search(f"a takes no work for now: cannot write in .*: {why}", workspace.log), why)
            until(lambda: why in workspace.cli("get", "nodes").stdout, "the controller to hear of it")

        takes_no_work("Read-only file system")
        subprocess.run(["mount", "-o", "remount,rw", disk], check=True)
        takes_no_work("No space left on device")
        (disk / "filler").unlink()
        workspace.reaches("Finished")
        until(lambda: "can be written again" in workspace.log, "the node to say so")
        assert network.nodes["a"].poll() is None
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_joined_node_that_is_declared_local_is_cut_loose_before_any_order_goes_out(workspace):
    network = Network(workspace)
    network.join("a")
    workspace.put(node("a"), job("j", task(command="echo $ORCHESTRATOR_STATE >> ran", rerunnable=False)))
    workspace.reaches("Finished")
    assert (network.nodes["a"].wait(60), workspace.lines("ran")) == (1, [str(workspace.state)])


def test_topics_carry_bytes_both_ways_in_order(workspace):
    """What the relay and the hub assume of Dask."""
    endpoint = Endpoint(DaskCluster(workspace).address, "0" * 16, None)
    payloads = [b"", b"\0\xff", os.urandom(2**21), *(bytes([number]) for number in range(100))]

    async def there_and_back():
        one, other = (Topics(endpoint, security_of(endpoint.credentials)) for _ in range(2))
        returned = asyncio.Queue()
        for topics in (one, other):
            await topics.connect()
        senders = [asyncio.create_task(topics.run()) for topics in (one, other)]
        one.subscribe("back", returned.put_nowait)
        other.subscribe("there", lambda payload: other.publish("back", payload))
        while returned.empty():  # subscribing is not acknowledged
            one.publish("there", b"hello")
            await asyncio.sleep(0.05)
        for payload in payloads:
            one.publish("there", payload)
        found = []
        while len(found) < len(payloads):
            found += [payload] if (payload := await returned.get()) != b"hello" else []
        for topics, sender in zip((one, other), senders, strict=True):
            sender.cancel()
            await topics.close()
        return found

    assert asyncio.run(asyncio.wait_for(there_and_back(), 60)) == payloads


def test_the_gateway_publishes_a_backlog_in_order_and_in_few_calls(tmp_path):
    authority = Authority(tmp_path / "authority.pem")
    credentials = authority.issue("controller", False)
    serial = read_certificate(ssl.PEM_cert_to_DER_cert(credentials.certificate)).serial
    address = listening_address(HOST, 0)
    own = Endpoint(address, "0" * 16, credentials, gateway_serial=serial)
    served = Endpoint(address, "0" * 16, authority.issue("scheduler", True), gateway_serial=serial)
    payloads = [b"", os.urandom(2**21), *(number.to_bytes(2) for number in range(2000))]

    async def publish_and_hear():
        scheduler = await start_scheduler(served, print)
        batches = []

        def log_events(events):
            batches.append(len(events))
            scheduler.log_events(events)

        scheduler.handlers["log_events"] = log_events
        topics = Topics(own, security_of(credentials))
        heard = asyncio.Queue()
        await topics.connect()
        topics.subscribe("channel", heard.put_nowait)
        await topics.confirm_subscriptions()
        for payload in payloads:
            topics.publish("channel", payload)
        sender = asyncio.create_task(topics.run())
        found = [await heard.get() for _ in payloads]
        sender.cancel()
        await topics.close()
        await scheduler.close()
        return found, batches

    assert asyncio.run(asyncio.wait_for(publish_and_hear(), 60)) == (payloads, [2, 2000])


@pytest.mark.parametrize("scheme", ["tcp", "tls"])
def test_the_workers_of_a_stock_dask_cluster_are_nodes(workspace, scheme):
    if scheme == "tls":
        authority = Authority(workspace.path / "authority.pem")
        for role in ("scheduler", "worker", "client"):
            own = authority.issue(role, is_server=role == "scheduler")
            (pem := workspace.path / f"{role}.pem").write_text(own.key + own.certificate)
            workspace.env[f"DASK_DISTRIBUTED__COMM__TLS__{role.upper()}__CERT"] = str(pem)
        (workspace.path / "ca.pem").write_text(own.authority)
        workspace.env["DASK_DISTRIBUTED__COMM__TLS__CA_FILE"] = str(workspace.path / "ca.pem")

    dask = DaskCluster(workspace, scheme=scheme)
    if scheme == "tcp":
        dask.worker("7", "--nthreads", "3")
        until(lambda: "Registered to" in dask.log, "the first worker")
    dask.serve()
    until(lambda: "listening for nodes" in workspace.log, "the gateway")
    dask.worker("later", "--nthreads", "2", "--no-nanny")
    expected = {"later": 2} | ({"worker-7": 3} if scheme == "tcp" else {})
    until(lambda: workspace.node_reasons() == dict.fromkeys(expected, "Ready"), "the nodes")
    assert {
        one["metadata"]["name"]: one["status"]["cores"] for one in workspace.json("get", "nodes")["items"]
    } == expected
    command = "echo $ORCHESTRATOR_NODE $OMP_NUM_THREADS ${!DASK_@}"
    workspace.run(job("j", task(command=command, sweep=f"1-{len(expected)}", cores=2)))
    assert sorted(workspace.cli("logs", "j").stdout.splitlines()) == [f"{name} 2" for name in expected]
    assert "existing Dask cluster" in workspace.cli("node", "invite", "x", status=1).stderr


def test_what_is_wrong_with_an_address_or_a_join_file(workspace):
    with socket.create_server((HOST, 0)) as taken:
        for address, status, said in [
            ("8786", 2, "is not HOST:PORT"),
            (f"{HOST}:{taken.getsockname()[1]}", 1, "already in use"),
        ]:
            assert said in workspace.cli("serve", "jobs", "--listen", address, status=status).stderr
    text = invitation_text("a", Endpoint(f"tls://{HOST}:1", "0" * 16, Authority(workspace.path / "ca").issue("a")))
    for damaged, said in [(text[:-100], '"key" is missing or damaged'), (json.dumps([1]), "not a join file")]:
        assert said in workspace.cli("node", "join", "-", input=damaged, status=1).stderr
    (saved := workspace.path / "a.join").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert invitation_text("a", endpoint_of(saved)) == text


@pytest.mark.parametrize("host", ["0.0.0.0", "::"])
def test_a_wildcard_address_is_refused_before_anything_is_bound(monkeypatch, host):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it went on to listen"))
    with pytest.raises(UserError, match="nodes cannot dial"):
        listening_address(host, 0)


@pytest.mark.parametrize(("slept", "echoed_at", "kills"), [(60, 30, 0), (60, -1, 1), (600, -1, 0)])
def test_dask_is_restarted_after_a_minute_with_no_echo_unless_we_slept_ourselves(monkeypatch, slept, echoed_at, kills):
    times, helper = [0, slept], Mock()
    monkeypatch.setattr(network_module, "time", SimpleNamespace(monotonic=lambda: times.pop(0)))
    monkeypatch.setattr(network_module, "asyncio", SimpleNamespace(sleep=AsyncMock()))
    service = SimpleNamespace(hub=SimpleNamespace(echoed_at=echoed_at), _helpers=[helper])
    with pytest.raises(IndexError):  # the clock runs out after one round
        asyncio.run(network_module.NetworkService._watch_for_stalls(service))
    assert helper.kill.call_count == kills


def test_a_nodes_key_is_never_copied_to_a_file_that_a_kill_could_leave_behind(workspace, monkeypatch):
    Network(workspace).invite("a")
    security = security_of(endpoint_of(workspace.path / "a.join").credentials)
    monkeypatch.delattr("tempfile.TemporaryDirectory")
    assert security.get_connection_args("client")["ssl_context"]
    assert os.stat(security.tls_client_key).st_nlink == 0

"""What an invitation is good for, and revoking one, with a real scheduler and real nodes."""

import asyncio
import os
import re
import subprocess
import sys

import pytest
from distributed import Client
from distributed.comm import CommClosedError, connect
from distributed.protocol.serialize import ToPickle
from msgspec import msgpack

from orchestrator.cluster import packets
from orchestrator.cluster.invitations import read_invitation
from orchestrator.cluster.topics import security_of
from tests.support.manifests import job, task
from tests.support.network import Network
from tests.support.releases import unpack_first_release
from tests.support.workspace import PATIENCE, until, wait_for_file

pytestmark = pytest.mark.slow

LONG = "n" * 64
_INVITE_AS_FIRST_RELEASE = """
import sys
from pathlib import Path
from orchestrator.cluster.certificates import Authority
from orchestrator.cluster.invitations import invitation_text
from orchestrator.cluster.packets import Endpoint

folder, address, *names = sys.argv[1:]
for name in names:
    credentials = Authority(Path(folder, "authority.pem")).issue(name)
    endpoint = Endpoint(address, Path(folder, "id").read_text(), credentials)
    Path(f"{name}.join").write_text(invitation_text(name, endpoint))
"""


def endpoint_of(workspace, name):
    with open(workspace.path / f"{name}.join", "rb") as stream:
        return read_invitation(name, stream).endpoint


def states(workspace):
    return [(one["node"], one["state"]) for one in workspace.json("get", "invitations")["items"]]


def with_client(endpoint, use):
    """Returns what comes of using a stock Dask client that holds an invitation."""

    async def run():
        security = security_of(endpoint.credentials)
        client = await Client(endpoint.address, security=security, asynchronous=True, set_as_default=False, timeout=5)
        try:
            return await use(client)
        finally:
            await client.close()

    return asyncio.run(asyncio.wait_for(run(), PATIENCE))


def is_heard_as(endpoint, name):
    """Says whether the scheduler takes a packet in this name from the holder of an invitation."""

    async def ask(client):
        question = msgpack.encode(packets.EpochQuestion(name, "x"))
        try:
            await client.log_event(packets.topic(endpoint.cluster, packets.TO_CONTROLLER), question)
        except RuntimeError as error:
            assert "good only for its own name" in str(error)
            return False
        return True

    return with_client(endpoint, ask)


async def until_closed(stream):
    while not stream.closed():
        await asyncio.sleep(0.02)


def test_revoking_shuts_out_one_node_at_once_and_for_good_and_a_new_invitation_works(workspace):
    network = Network(workspace)
    network.join("a", "b")
    assert "no invitation for aa is on record" in workspace.cli("node", "revoke", "aa", status=1).stderr

    async def revoke_while_connected(client):
        stream = client.scheduler_comm
        said = (await asyncio.to_thread(workspace.cli, "node", "revoke", "A")).stderr
        await until_closed(stream)
        return said

    assert re.fullmatch(
        r"Revoked the invitation \w{12} of a.\n", with_client(endpoint_of(workspace, "a"), revoke_while_connected)
    )
    assert network.nodes["a"].wait(PATIENCE) == 1
    assert "the invitation for a has been revoked" in workspace.log
    assert states(workspace) == [("a", "Revoked"), ("b", "Used")]
    assert workspace.get("api/v1/invitations") == (200, workspace.json("get", "invitations"))
    assert workspace.log.count("b has joined") == 1
    assert workspace.node_reasons()["b"] == "Ready"

    workspace.kill()
    network.serve()
    assert "has been revoked" in workspace.cli("node", "join", "a.join", "--state", "other", status=1).stderr
    (workspace.path / "a.join").rename(workspace.path / "revoked.join")
    network.join("a")
    assert "has been revoked" in workspace.cli("node", "join", "revoked.join", "--state", "other", status=1).stderr
    assert states(workspace) == [("a", "Revoked"), ("a", "Used"), ("b", "Used")]


def test_a_dask_client_with_an_invitation_can_do_only_what_that_node_does(workspace):
    network = Network(workspace)
    for name in ("controller", f"{LONG}-One"):
        network.invite(name)
    until(lambda: "listening for nodes" in workspace.log, "the scheduler")
    endpoint = endpoint_of(workspace, "controller")
    long = endpoint_of(workspace, f"{LONG}-One")
    assert [is_heard_as(endpoint, name) for name in ("Controller", "b", "")] == [True, False, False]
    assert [is_heard_as(long, name) for name in (f"{LONG}-one", f"{LONG}-two", LONG)] == [True, False, False]

    async def overstep(client):
        for request in (
            lambda: client.run_on_scheduler(os.getpid),
            client.get_events,
            lambda: client.scheduler.terminate(),
            lambda: client.scheduler.log_events(events=[(packets.topic(endpoint.cluster, packets.TO_ALL), b"")]),
            lambda: client.log_event(packets.topic(endpoint.cluster, packets.TO_ALL), b""),
            lambda: client.log_event(packets.topic(endpoint.cluster, packets.channel_of("controller")), b""),
        ):
            with pytest.raises(RuntimeError, match=r"takes no other request|only to the controller"):
                await request()
        with pytest.raises(CommClosedError):
            await client.scheduler.identity(n_workers=ToPickle(range(1)))
        comm = await connect(endpoint.address, **client.connection_args)
        await comm.write({"op": "register-worker"})
        assert (await comm.read())["status"] == "uncaught-error"
        await comm.close()

    with_client(endpoint, overstep)
    for channel in (packets.TO_CONTROLLER, packets.channel_of("b")):

        async def listen(client, channel=channel):
            stream = client.scheduler_comm
            client.subscribe_topic(packets.topic(endpoint.cluster, channel), print)
            await until_closed(stream)

        with_client(endpoint, listen)
    assert "invitation for controller is refused: a node sends only plain data" in workspace.log

    renamed = (workspace.path / "controller.join").read_text().replace("node: controller", "node: b")
    assert "is not good for the name b" in workspace.cli("node", "join", "-", input=renamed, status=1).stderr
    network.join("scheduler")
    assert workspace.log.count("listening for nodes") == 1


def test_the_first_releases_invitations_work_and_are_listed_once_seen_and_can_be_revoked(workspace):
    network = Network(workspace)
    today = workspace.env
    release = today | unpack_first_release(workspace.path / "release")
    where = [workspace.state / "cluster", f"tls://127.0.0.1:{network.port}"]
    command = [sys.executable, "-P", "-c", _INVITE_AS_FIRST_RELEASE, *where, "old", "unused", f"{LONG}-one"]
    subprocess.run(command, cwd=workspace.path, env=release, check=True)
    assert states(workspace) == []
    workspace.env = release
    network.start("old")
    workspace.env = today
    workspace.put(job("j", task(command='orchestrator modify "$ORCHESTRATOR_JOB" --message here')))
    workspace.reaches("Finished")

    long = endpoint_of(workspace, f"{LONG}-one")  # its certificate has only the start of the name
    assert [is_heard_as(long, name) for name in ("old", f"{LONG}-one", f"{LONG}-two")] == [False, True, False]
    assert states(workspace) == [(f"{LONG}-one", "Used"), ("old", "Used")]

    assert "add --unseen" in workspace.cli("node", "revoke", "unused", status=1).stderr
    workspace.cli("node", "revoke", "unused", "--unseen")
    assert "has been revoked" in workspace.cli("node", "join", "unused.join", status=1).stderr
    workspace.cli("node", "revoke", "old")
    until(lambda: re.search(r"revoked invitation \w+ of old was used", workspace.log), "the node to dial again")
    assert workspace.node_reasons()["old"] != "Ready"


def test_a_node_acts_for_its_jobs_owner_while_it_holds_the_job_and_never_as_an_administrator(workspace):
    network = Network(workspace)
    network.join("a")
    (folder,) = (workspace.path / "machines/nodes").iterdir()
    assert "holds no job of" in workspace.cli("submit", "--state", folder, "--", "true", status=1).stderr

    own = (
        'orchestrator modify "$ORCHESTRATOR_JOB" --progress 40 && orchestrator get tasks j'
        ' && orchestrator hpc job add "$ORCHESTRATOR_JOB_ID" touch added && orchestrator submit --name child -- true'
    )
    workspace.put(job("j", task(command=f"{own} && echo > ready && {wait_for_file('go')}")))
    until(lambda: workspace.lines("ready") or workspace.status().get("state") == "Failed")
    assert workspace.status()["progress"] == 40, workspace.cli("logs", "j").stderr
    for refused in ("node invite b", "node revoke a", "get invitations", "token create t", "node offline b"):
        assert "a node may act only on jobs" in workspace.cli(*refused.split(), "--state", folder, status=1).stderr
    assert workspace.json("status", "--state", folder)["dashboard"] is None
    (workspace.jobs / "go").touch()
    workspace.reaches("Finished", "child")
    workspace.reaches("Finished")
    assert (workspace.jobs / "added").exists()

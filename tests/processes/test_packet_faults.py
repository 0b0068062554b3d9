"""The real controller, relay and runner, over a transport that loses, repeats or delays one chosen packet."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from msgspec import msgpack

from orchestrator.cluster.packets import TO_CONTROLLER
from orchestrator.cluster.relay import Relay
from orchestrator.controller import controller
from orchestrator.controller.embedded import EmbeddedController
from orchestrator.controller.nodes.hub import Hub
from orchestrator.controller.nodes.network import Network
from orchestrator.model.spec.resources import Hardware
from tests.support.manifests import cluster, job, task


class FaultyTransport:
    """Both ends of a transport in memory. The fault strikes the first packet of a kind that holds a word."""

    address = "memory"

    def __init__(self, fault, kind, word):
        self.fault = fault
        self.kind = kind
        self.word = word.encode()
        self.has_struck = False
        self.sessions = set()  # those that have carried data
        self._subscribers = {}
        self._delayed = {}  # by channel

    def listen(self, on_payload, on_ready):
        self.subscribe(TO_CONTROLLER, on_payload)
        asyncio.get_running_loop().call_soon(on_ready, True)

    @asynccontextmanager
    async def connect(self):
        yield self

    def subscribe(self, channel, on_payload):
        self._subscribers[channel] = on_payload

    async def run(self):
        await asyncio.Event().wait()

    def publish(self, channel, payload):
        packet = msgpack.decode(payload)
        kind = packet["type"]
        if kind == "Data":
            self.sessions.add(packet["session"])
        if self.has_struck or kind != self.kind or self.word not in payload:
            self._deliver(channel, payload)
            if kind != "Echo" and channel in self._delayed:
                self._deliver(channel, self._delayed.pop(channel))
            return
        self.has_struck = True
        if self.fault == "repeated":
            self._deliver(channel, payload)
            self._deliver(channel, payload)
        elif self.fault == "reordered":
            self._delayed[channel] = payload

    def _deliver(self, channel, payload):
        if subscriber := self._subscribers.get(channel):
            asyncio.get_running_loop().call_soon(subscriber, payload)


@pytest.fixture
def serve_over(workspace, monkeypatch):
    """Gives a function that starts a controller and one node in this process, with a transport between them."""
    monkeypatch.setenv("ORCHESTRATOR_STATE", str(workspace.state))  # by which the workspace finds the runner
    started = []

    def serve(transport):
        class Service:
            address = transport.address
            health_error = ""

            def __init__(self, network, state_dir, loop, handler):
                self.hub = Hub(transport, loop, handler)

            async def run(self):
                relay = Relay("far", workspace.path / "far", Hardware("far", 2, 1, 2**30, []), workspace.env)
                await asyncio.gather(self.hub.run(), relay.run(transport))

        monkeypatch.setattr(controller, "NetworkService", Service)
        workspace.put(cluster(nodeTimeout="10s"))  # a last packet is missed at the next ping, within a fifth of this
        settings = controller.Settings(workspace.state, 1, str(workspace.jobs), local_node=False, network=Network())
        started.append(EmbeddedController(settings))

    yield serve
    for one in started:
        one.stop()
        assert one.failure is None


@pytest.mark.parametrize("fault", ["lost", "repeated", "reordered"])
@pytest.mark.parametrize(
    ("kind", "word"), [("Knock", ""), ("Open", ""), ("Data", "Hello"), ("Data", "Grant"), ("Data", "Ended")]
)
def test_each_sub_task_runs_once_whatever_happens_to_one_packet(workspace, serve_over, fault, kind, word):
    workspace.put(job("j", task(command="echo {{ index }} >> ran", sweep="1-4", rerunnable=False)))
    transport = FaultyTransport(fault, kind, word)
    serve_over(transport)
    workspace.reaches("Finished")
    assert transport.has_struck
    assert sorted(workspace.lines("ran")) == ["1", "2", "3", "4"]


def test_a_command_from_a_node_is_carried_out_once_although_its_packet_is_repeated(workspace, serve_over):
    workspace.put(job("j", task(command="orchestrator submit -- true")))
    transport = FaultyTransport("repeated", "Call", "Submit")
    serve_over(transport)
    workspace.reaches("Finished")
    assert transport.has_struck
    assert workspace.status(2)
    assert not workspace.status(3)


@pytest.mark.parametrize(("kind", "jobs_submitted"), [("Call", 0), ("Response", 1)])
def test_a_command_whose_packet_is_lost_is_told_so_and_is_not_repeated(workspace, serve_over, kind, jobs_submitted):
    word = "Submit" if kind == "Call" else '"jobIds":[2]'
    workspace.put(job("j", task(command="orchestrator submit -- true 2> said || echo $? > status")))
    transport = FaultyTransport("lost", kind, word)
    serve_over(transport)
    workspace.reaches("Finished")
    assert transport.has_struck
    assert workspace.lines("status") == ["3"]
    assert "may or may not have taken effect" in "".join(workspace.lines("said"))
    assert [bool(workspace.status(job_id)) for job_id in (2, 3)] == [jobs_submitted == 1, False]


def test_a_repeated_response_does_not_disturb_the_session(workspace, serve_over):
    workspace.put(job("j", task(command="orchestrator submit -- true && orchestrator submit -- true")))
    transport = FaultyTransport("repeated", "Response", '"jobIds":[2]')
    serve_over(transport)
    for job_id in (1, 2, 3):
        workspace.reaches("Finished", job_id)
    assert transport.has_struck
    assert len(transport.sessions) == 1

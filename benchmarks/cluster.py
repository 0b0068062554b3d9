"""Measures the cost of the network, with everything on 127.0.0.1. Run it with `make benchmark`."""

import asyncio

import psutil
from bench import SLOTS, Bench, medians, megabytes, run_chosen, scratch, shares_of_a_core, until
from msgspec import msgpack

from orchestrator.cluster import packets
from orchestrator.cluster.invitations import read_invitation
from orchestrator.cluster.topics import Topics, security_of
from orchestrator.model.protocol import messages
from orchestrator.model.protocol.frames import FrameReader, encode_frames
from orchestrator.model.spec.resources import Hardware

SUBTASKS = 10_000
ROUNDS = 3
IDLE_NODES = 200
IDLE_SECONDS = 24
LISTENING = ["--listen", "127.0.0.1:0", "--no-local-node"]


def invite(bench: Bench, name: str = "remote") -> packets.Endpoint:
    (path := bench.folder / "join").write_text(bench.call("node", "invite", name))
    with open(path, "rb") as stream:
        return read_invitation("join", stream).endpoint


def local_rate() -> float:
    bench = scratch()
    with bench.serving():
        return bench.sweep_rate("sweep", SUBTASKS)


def remote_rate() -> float:
    bench = scratch()
    with bench.serving(*LISTENING):
        invite(bench)
        with bench.running("node", "join", "join", "--cores", SLOTS):
            until(bench.nodes_online)
            rate = bench.sweep_rate("sweep", SUBTASKS)
            until(lambda: bench.jobs_in("Finished"))
            return rate


def rates() -> None:
    here, there = medians(ROUNDS, here=local_rate, there=remote_rate).values()
    print(f"  no-op sub-tasks a second: local {here:.0f}, through Dask with TLS {there:.0f}: {there / here:.2f}")


async def idle_node(endpoint: packets.Endpoint, name: str) -> None:
    """Acts as an idle node: it has its own connection to the scheduler, and answers as a runner would."""
    topics = Topics(endpoint, security_of(endpoint.credentials))
    inbox = asyncio.Queue[bytes]()
    await topics.connect()
    topics.subscribe(packets.channel_of(name), inbox.put_nowait)
    sender = asyncio.create_task(topics.run())
    frames = FrameReader[messages.Order](messages.Order)
    sent = 0
    hardware = msgpack.encode(Hardware(name, 16, 2, 2**36, []))
    knock = msgpack.encode(packets.JoinRequest(name, name, messages.PROTOCOL, name, hardware))
    while inbox.empty():  # subscribing is not acknowledged
        topics.publish(packets.TO_CONTROLLER, knock)
        await asyncio.sleep(1)
    try:
        while True:
            packet = msgpack.decode(await inbox.get(), type=packets.Downward)
            answers: list[messages.Answer] = []
            if isinstance(packet, packets.Open) and not sent:
                answers = [messages.Hello(messages.PROTOCOL, 0, name, 0, [], [], messages.Reports(0, []))]
            elif isinstance(packet, packets.Data):
                answers = [order for order in frames.feed(packet.data) if isinstance(order, messages.Ping)]
            if answers:
                topics.publish(
                    packets.TO_CONTROLLER, msgpack.encode(packets.Data(name, name, sent, encode_frames(answers)))
                )
                sent += 1
    finally:
        sender.cancel()
        await topics.close()


async def idle_cost(bench: Bench, process: psutil.Process, nodes: int) -> None:
    endpoints = [invite(bench, f"n{number}") for number in range(nodes)]
    tasks = []
    for number, endpoint in enumerate(endpoints):
        tasks.append(asyncio.create_task(idle_node(endpoint, f"n{number}")))
        await asyncio.sleep(0.05)
    await asyncio.sleep(5)
    parts = {"controller": process} | {child.cmdline()[-1].rpartition(".")[2]: child for child in process.children()}
    shares = await asyncio.to_thread(shares_of_a_core, IDLE_SECONDS, *parts.values())
    for (name, part), share in zip(parts.items(), shares, strict=True):
        print(f"  {nodes} nodes, {name}: {share:.1%} of a core, {megabytes(part):.0f} MB")
    assert (found := bench.nodes_online()) == nodes, f"only {found} are online"
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def idle_nodes() -> None:
    for nodes in (0, IDLE_NODES):
        bench = scratch()
        with bench.serving(*LISTENING) as controller:
            asyncio.run(idle_cost(bench, controller, nodes))


if __name__ == "__main__":
    run_chosen(rates, idle_nodes)

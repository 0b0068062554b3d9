"""Measures the cost of the network, with everything on 127.0.0.1. Run it with `make benchmark`."""

import asyncio
import io
import statistics
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import psutil
from bench import SLOTS, Bench, job, medians, megabytes, run_chosen, scratch, shares_of_a_core, timed, until
from simulated_node import CORES, SHORTEST, SimulatedNode

from orchestrator.cluster.invitations import read_invitation
from orchestrator.cluster.packets import Endpoint
from orchestrator.host import descriptors

SUBTASKS = 10_000
ROUNDS = 3
IDLE_NODES = 200
BUSY_NODES = 1000
JOIN_INTERVAL = 0.05
IDLE_SECONDS = 24
BUSY_SECONDS = 60
LISTENING = ["--listen", "127.0.0.1:0", "--no-local-node"]
FINISHED = "SELECT sum(json_extract(record, '$.counts.finished')) FROM jobs"


def local_rate() -> float:
    bench = scratch()
    with bench.serving():
        return bench.sweep_rate("sweep", SUBTASKS)


def remote_rate() -> float:
    bench = scratch()
    with bench.serving(*LISTENING):
        (bench.folder / "join").write_text(bench.call("node", "invite", "remote"))
        with bench.running("node", "join", "join", "--cores", SLOTS):
            until(bench.nodes_online)
            rate = bench.sweep_rate("sweep", SUBTASKS)
            until(lambda: bench.jobs_in("Finished"))
            return rate


def rates() -> None:
    here, there = medians(ROUNDS, here=local_rate, there=remote_rate).values()
    print(f"  no-op sub-tasks a second: local {here:.0f}, through Dask with TLS {there:.0f}: {there / here:.2f}")


def invite(bench: Bench, name: str) -> Endpoint:
    (text,) = bench.send(type="Invite", node=name)["messages"]
    return read_invitation(name, io.BytesIO(text.encode())).endpoint


@asynccontextmanager
async def joined(bench: Bench, count: int) -> AsyncIterator[list[SimulatedNode]]:
    endpoints = {f"n{number}": invite(bench, f"n{number}") for number in range(count)}
    nodes = []
    tasks = []
    async with asyncio.TaskGroup() as group:
        for name, endpoint in endpoints.items():
            nodes.append(SimulatedNode(endpoint, name))  # Dask begins to connect at once
            tasks.append(group.create_task(nodes[-1].run()))
            await asyncio.sleep(JOIN_INTERVAL)
        await asyncio.to_thread(until, lambda: bench.nodes_online() == count, 1, 60)
        yield nodes
        assert (found := bench.nodes_online()) == count, f"only {found} are still online"
        for task in tasks:
            task.cancel()


async def print_cost(controller: psutil.Process, seconds: float) -> None:
    parts = {"controller": controller}
    parts |= {child.cmdline()[-1].rpartition(".")[2]: child for child in controller.children()}
    parts["the simulated nodes"] = psutil.Process()
    shares = await asyncio.to_thread(shares_of_a_core, seconds, *parts.values())
    for (name, part), share in zip(parts.items(), shares, strict=True):
        print(f"    {name}: {share:.1%} of a core, {megabytes(part):.0f} MB")


async def idle_cost(bench: Bench, controller: psutil.Process, count: int) -> None:
    async with joined(bench, count):
        await asyncio.sleep(5)
        await print_cost(controller, IDLE_SECONDS)


def idle_nodes() -> None:
    for count in (0, IDLE_NODES):
        print(f"  {count:,} idle nodes")
        bench = scratch()
        with bench.serving(*LISTENING) as controller:
            asyncio.run(idle_cost(bench, controller, count))


def answer_times(bench: Bench, seconds: float) -> list[float]:
    """Times a command that must pass through the controller's loop and be committed, five times a second."""
    times = []
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        times.append(timed(bench.send, type="Modify", target={"job": "held"}, message=str(len(times))))
        time.sleep(0.2)
    return times


async def busy_cost(bench: Bench, controller: psutil.Process, count: int, jobs: int) -> None:
    bench.submit(job("held", {"desiredState": "Held"}))
    size = {"resources": {"max": count * CORES // jobs}}
    bench.submit(*(job(f"sweep-{number}", size, sweep="1-1000000") for number in range(jobs)))
    async with joined(bench, count) as nodes:
        await asyncio.sleep(SHORTEST)
        before = bench.ask(FINISHED)
        measuring = asyncio.to_thread(answer_times, bench, BUSY_SECONDS)
        times, _ = await asyncio.gather(measuring, print_cost(controller, BUSY_SECONDS))
        rate = (bench.ask(FINISHED) - before) / BUSY_SECONDS
        in_use = sum(node.running for node in nodes) / (count * CORES)
        print(f"    {rate:.0f} sub-tasks end each second, and {in_use:.1%} of the cores are busy")
        print(f"    a command takes {1000 * statistics.median(times):.0f} ms, and at most {1000 * max(times):.0f} ms")


def busy_nodes() -> None:
    for jobs in (1, 100):
        print(f"  {BUSY_NODES:,} nodes of {CORES} cores, shared by {jobs} sweeps of one-minute sub-tasks")
        bench = scratch()
        with bench.serving(*LISTENING) as controller:
            asyncio.run(busy_cost(bench, controller, BUSY_NODES, jobs))


if __name__ == "__main__":
    descriptors.raise_limit()
    run_chosen(rates, idle_nodes, busy_nodes)

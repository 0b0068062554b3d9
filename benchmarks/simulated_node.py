"""A node with a real TLS connection to the scheduler. It answers as a runner would, but starts nothing."""

import asyncio
import itertools
import random
import time

from msgspec import msgpack

from orchestrator.cluster import packets
from orchestrator.cluster.topics import Topics, security_of
from orchestrator.model.protocol import messages
from orchestrator.model.protocol.frames import FrameReader, encode_frames
from orchestrator.model.spec.resources import Hardware

CORES = 16
# A sub-task takes a minute on average. The spread keeps a node's sub-tasks from ending, and being reported, together.
SHORTEST, LONGEST = 45, 75


class SimulatedNode:
    def __init__(self, endpoint: packets.Endpoint, name: str) -> None:
        self.running = 0
        self._name = name
        self._topics = Topics(endpoint, security_of(endpoint.credentials))
        self._inbox = asyncio.Queue[bytes]()
        self._packet_numbers = itertools.count()
        self._report_numbers = itertools.count(1)
        self._random = random.Random(name)

    async def run(self) -> None:
        """Joins, and answers orders until it is canceled. Fails if the controller ends its session."""
        await self._topics.connect()
        self._topics.subscribe(packets.channel_of(self._name), self._inbox.put_nowait)
        sender = asyncio.create_task(self._topics.run())
        try:
            await self._join()
            frames = FrameReader[messages.Order](messages.Order)
            while True:
                packet = msgpack.decode(await self._inbox.get(), type=packets.Downward)
                assert isinstance(packet, packets.Data | packets.Open), f"{self._name} was sent {packet}"
                if isinstance(packet, packets.Data):
                    self._obey(frames.feed(packet.data))
        finally:
            sender.cancel()
            await self._topics.close()

    async def _join(self) -> None:
        hardware = msgpack.encode(Hardware(self._name, CORES, 2, 2**36, []))
        request = packets.JoinRequest(self._name, self._name, messages.PROTOCOL, self._name, hardware)
        while self._inbox.empty():  # subscribing is not acknowledged
            self._topics.publish(packets.TO_CONTROLLER, msgpack.encode(request))
            await asyncio.sleep(1)
        backlog = messages.Reports(0, [])
        self._send(messages.Hello(messages.PROTOCOL, 0, self._name, 0, [], [], backlog, [], messages.RUNNER_REVISION))

    def _obey(self, orders: list[messages.Order]) -> None:
        reports: list[messages.Report] = []
        for order in orders:
            if isinstance(order, messages.Ping):
                self._send(order)
            elif isinstance(order, messages.Grant):
                reports.append(self._start(order))
        if reports:
            self._report(reports)

    def _start(self, grant: messages.Grant) -> messages.Started:
        self.running += 1
        started = messages.Started(grant.id, time.time())
        asyncio.get_running_loop().call_later(self._random.uniform(SHORTEST, LONGEST), self._end, started)
        return started

    def _end(self, started: messages.Started) -> None:
        self.running -= 1
        self._report([messages.Ended(started.id, messages.Ending.SUCCEEDED, started.at, time.time(), exit_code=0)])

    def _report(self, reports: list[messages.Report]) -> None:
        self._send(messages.Reports(next(self._report_numbers), reports))

    def _send(self, answer: messages.Answer) -> None:
        packet = packets.Data(self._name, self._name, next(self._packet_numbers), encode_frames([answer]))
        self._topics.publish(packets.TO_CONTROLLER, msgpack.encode(packet))

"""Asks the controllers at a node's addresses for their epochs, without joining them."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

from msgspec import DecodeError, msgpack

from orchestrator.cluster.packets import TO_CONTROLLER, EpochAnswer, EpochQuestion, channel_of
from orchestrator.cluster.transport import Connection, Dialer

_SURVEY_WITHIN = 3.0
_FIRST_INTERVAL = 0.1  # a subscription takes a moment, so the first answers may be missed
_INTERVAL = 3.0
_decoder = msgpack.Decoder(EpochAnswer)


class EpochFinder:
    """Finds the newest controller. Each question also tells an older controller that it has been superseded."""

    def __init__(self, node: str, known_epoch: Callable[[], int]) -> None:
        self._node = node
        self._known_epoch = known_epoch

    async def survey(self, dialers: Sequence[Dialer]) -> dict[Dialer, int]:
        """Returns the epoch of each controller that answers promptly."""
        epochs = {}

        async def ask(dialer: Dialer) -> None:
            with suppress(Exception):  # dialing it to join says what is wrong
                async with asyncio.timeout(_SURVEY_WITHIN), dialer.connect() as connection:
                    epochs[dialer] = await self._await_epoch(connection, lambda _: True)

        await asyncio.gather(*map(ask, dialers))
        return epochs

    async def await_newer(self, dialer: Dialer) -> int:
        """Waits until the controller at an address has a higher epoch than the node knows, and returns that epoch."""
        while True:
            await asyncio.sleep(_INTERVAL)
            with suppress(Exception):  # it is normal for a standby to be down
                async with dialer.connect() as connection:
                    return await self._await_epoch(connection, lambda epoch: epoch > self._known_epoch())

    async def _await_epoch(self, connection: Connection, is_wanted: Callable[[int], bool]) -> int:
        question_id = secrets.token_hex(8)
        found: asyncio.Future[int] = asyncio.get_running_loop().create_future()

        def receive(payload: bytes) -> None:
            with suppress(DecodeError):
                answer = _decoder.decode(payload)
                if answer.session == question_id and is_wanted(answer.epoch) and not found.done():
                    found.set_result(answer.epoch)

        connection.subscribe(channel_of(self._node), receive)
        interval = _FIRST_INTERVAL
        async with _carrying(connection) as carrier:
            while not found.done():
                if carrier.done():
                    raise ConnectionResetError
                question = EpochQuestion(self._node, question_id, epoch=self._known_epoch())
                connection.publish(TO_CONTROLLER, msgpack.encode(question))
                await asyncio.wait([found], timeout=interval)
                interval = min(2 * interval, _INTERVAL)
        return found.result()


@asynccontextmanager
async def _carrying(connection: Connection) -> AsyncIterator[asyncio.Task[None]]:
    carrier = asyncio.create_task(connection.run())
    try:
        yield carrier
    finally:
        carrier.cancel()
        await asyncio.gather(carrier, return_exceptions=True)

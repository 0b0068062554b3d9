"""What the holder of an invitation may ask of the Dask scheduler.

A message is never passed on as it came. It is made anew from the few fields that a node needs.
"""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import DecodeError, msgpack

from orchestrator.cluster.packets import TO_ALL, TO_CONTROLLER, Echo, Upward, channel_of, topic
from orchestrator.model.values import NAME_PATTERN

Message = dict[str, Any]

_OTHER_NAME = "an invitation is good only for its own name"
_OTHER_TOPIC = "a node may publish only to the controller"
_OTHER_REQUEST = "this scheduler only carries nodes' packets, and takes no other request"
_decoder: msgpack.Decoder[Upward] = msgpack.Decoder(Upward)


class Forbidden(Exception):
    """A connection has asked for something that no node does."""


class Permissions:
    """Filters the messages of one connection. `may_be` says whether its certificate is good for a name."""

    def __init__(
        self, cluster: str, client: str, versions: dict[str, Any], may_be: Callable[[str], Awaitable[bool]]
    ) -> None:
        self._cluster = cluster
        self._client = client  # chosen here, or a client could take another's id and so receive its events
        self._versions = versions
        self._may_be = may_be
        self.is_stream = False  # after a client registers, it sends batches that get no replies

    async def request(self, message: object) -> Message:
        """Returns the request that the scheduler is to carry out. Raises Forbidden."""
        match message:
            case {"op": "identity"}:
                return {"op": "identity", "n_workers": 0}
            case {"op": "close"}:
                return {"op": "close", "reply": False}
            case {"op": "register-client"}:
                self.is_stream = True
                return {"op": "register-client", "client": self._client, "versions": self._versions, "reply": False}
            case {"op": "log_event", "topic": str(name), "msg": bytes(payload)}:
                if name != topic(self._cluster, TO_CONTROLLER):
                    raise Forbidden(_OTHER_TOPIC)
                is_known = await self._check_packet(payload)
                return {"op": "log_event", "topic": name if is_known else [], "msg": payload}
        raise Forbidden(_OTHER_REQUEST)

    async def batch(self, messages: object) -> list[Message]:
        """Returns the messages of a client's stream that the scheduler is to act on. Raises Forbidden."""
        allowed: list[Message] = []
        batch = messages if isinstance(messages, list) else [messages]
        for message in batch:
            match message:
                case {"op": "heartbeat-client" | "close-client" | "close-stream" as op}:
                    allowed.append({"op": op})
                case {"op": "subscribe-topic", "topic": str(name)}:
                    if name.startswith(topic(self._cluster, "")):  # every client asks for some of Dask's own too
                        await self._check_subscription(name)
                        allowed.append({"op": "subscribe-topic", "topic": name})
                case _:
                    raise Forbidden(_OTHER_REQUEST)
        return allowed

    async def _check_packet(self, payload: bytes) -> bool:
        """Raises Forbidden for a packet in another's name. Returns False for one that the controller cannot read."""
        try:
            packet = _decoder.decode(payload)  # as the hub does, so that both find the same name in it
        except (DecodeError, UnicodeError, RecursionError):
            return False
        if isinstance(packet, Echo):
            raise Forbidden(_OTHER_NAME)
        await self._check_name(packet.node)
        return True

    async def _check_subscription(self, name: str) -> None:
        node = name.rpartition("/")[2]
        if name == topic(self._cluster, channel_of(node)):
            await self._check_name(node)
        elif name != topic(self._cluster, TO_ALL):
            raise Forbidden(_OTHER_NAME)

    async def _check_name(self, node: str) -> None:
        if not re.fullmatch(NAME_PATTERN, node) or not await self._may_be(node):
            raise Forbidden(_OTHER_NAME)

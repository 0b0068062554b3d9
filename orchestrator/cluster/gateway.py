"""The controller's Dask client. It is a process apart, so that the controller itself decodes only plain data."""

import asyncio
from collections.abc import AsyncIterator

from orchestrator.cluster.helper import Send, run_helper
from orchestrator.cluster.packets import TO_CONTROLLER, Endpoint, Envelope
from orchestrator.cluster.plugin import NodePlugin
from orchestrator.cluster.topics import Topics, security_of
from orchestrator.host import users


async def _pass_on(endpoint: Endpoint, envelopes: AsyncIterator[Envelope], send: Send) -> None:
    topics = Topics(endpoint, security_of(endpoint.credentials))
    await topics.connect()
    users.give_up_root()
    topics.subscribe(TO_CONTROLLER, send)
    send("")

    async def publish() -> None:
        async for envelope in envelopes:
            topics.publish(envelope.channel, envelope.payload)

    async def enlist_workers() -> None:
        try:
            await topics.client.register_plugin(NodePlugin(endpoint.cluster))
        except Exception as error:
            send(f"a Dask worker cannot become a node ({error}); is this package installed there?")

    side_tasks = [asyncio.create_task(publish())]
    side_tasks += [] if endpoint.credentials else [asyncio.create_task(enlist_workers())]
    await topics.run()


if __name__ == "__main__":
    run_helper(_pass_on)

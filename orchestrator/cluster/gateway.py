"""The controller's Dask client. It is a process apart, so that the controller itself decodes only plain data."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from orchestrator.cluster import source_plugins
from orchestrator.cluster.helper import Send, drop_privileges, run_helper
from orchestrator.cluster.packets import NOTICES, TO_CONTROLLER, Endpoint, Envelope, Notice, plugin_name
from orchestrator.cluster.topics import Topics, security_of


async def _pass_on(endpoint: Endpoint, envelopes: AsyncIterator[Envelope], send: Send) -> None:
    topics = Topics(endpoint, security_of(endpoint.credentials), plugin_name(endpoint.cluster))
    await topics.connect()
    drop_privileges()
    if endpoint.credentials is None:
        topics.subscribe(NOTICES, lambda text: send(Notice(text.decode(errors="replace"))))
        await topics.confirm_subscriptions()
        await _register_plugins(topics.client, endpoint, send)
    topics.subscribe(TO_CONTROLLER, send)
    send("")

    async def publish() -> None:
        async for envelope in envelopes:
            topics.publish(envelope.channel, envelope.payload)

    publisher = asyncio.create_task(publish())
    try:
        await topics.run()
    finally:
        publisher.cancel()


async def _register_plugins(client: Any, endpoint: Endpoint, send: Send) -> None:
    try:
        await client.register_plugin(source_plugins.for_scheduler(endpoint.cluster, endpoint.epoch))
    except OSError:
        raise
    except Exception as error:
        consequences = "it will keep our packets in its event log, and may close as idle while our tasks run"
        send(Notice(f"the Dask scheduler does not take our plugin ({error}); {consequences}"))
        try:
            await client.register_plugin(source_plugins.for_workers(endpoint.cluster))
        except Exception as error:
            send(Notice(f"not every Dask worker could be made a node ({error})"))


if __name__ == "__main__":
    run_helper(_pass_on)

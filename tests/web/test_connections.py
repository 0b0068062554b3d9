"""Clients that are slow, greedy or unknown, and waiting for changes."""

import asyncio
import json
import socket
import ssl
from contextlib import asynccontextmanager, closing, suppress
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from orchestrator.model.protocol.routes import MAX_REQUEST
from orchestrator.model.records.transfers import Changes, TaskChange
from orchestrator.web import changes, connections
from orchestrator.web.guard import USER
from tests.support.workspace import PATIENCE


def test_a_wrong_token_and_a_huge_body_are_refused_before_the_body_comes(site):
    def answer(token, length, *chunks):
        with closing(HTTPConnection("127.0.0.1", urlsplit(site.base).port, timeout=PATIENCE)) as connection:
            headers = {"Authorization": f"Bearer {token}"} | ({"Content-Length": length} if length else {})
            connection.request("POST", "/api/v1/commands", iter(chunks), headers)
            response = connection.getresponse()
            return response.status, json.load(response)["code"]

    assert answer("wrong", 100) == (401, "NotAuthenticated")
    assert answer(site.token, MAX_REQUEST + 1) == answer(site.token, None, bytes(MAX_REQUEST + 1)) == (413, "TooLarge")
    for token, status in (("wrong", 401), (site.token, 400)):
        assert site.post("Nothing", token, {"Content-Encoding": "gzip"}).status == status  # it is not inflated
    with socket.create_connection(("127.0.0.1", urlsplit(site.base).port)) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nHost: \0\r\n\r\n")
        assert b" 400 " in connection.recv(100)
    assert "Traceback" not in site.workspace.log


@asynccontextmanager
async def serving(most, tls=None):
    """Yields a function that connects and sends some bytes, and the event on which /wait answers."""
    is_released = asyncio.Event()

    async def handle(request):
        request[USER] = "ada"
        await request.read()
        if request.path == "/wait":
            await is_released.wait()
        return web.Response()

    table = connections.Connections(most)
    application = web.Application(middlewares=[table.watch])
    application.router.add_route("*", "/{path:.*}", handle)
    await (runner := web.AppRunner(application)).setup()
    listener = socket.create_server(("127.0.0.1", 0))
    accepting = asyncio.create_task(table.serve(listener, runner.server, tls))
    writers = []

    async def send(data):
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        writers.append(writer)
        writer.write(data)
        return reader

    async with asyncio.timeout(PATIENCE):
        yield send, is_released
    accepting.cancel()
    for writer in writers:
        writer.close()
    await runner.cleanup()


async def rest_of(reader):
    with suppress(ConnectionResetError):
        return await reader.read()
    return b""


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(connections, "ARRIVE_WITHIN", 0.3)
    monkeypatch.setattr(connections, "_SWEEP_INTERVAL", 0.05)


WAIT = b"GET /wait HTTP/1.1\r\nHost: x\r\n\r\n"


def test_a_request_that_does_not_arrive_is_dropped_and_one_that_waits_is_not(impatient):
    async def check():
        async with serving(10) as (send, is_released):
            waiting = await send(WAIT)
            starts = [b"", b"GET / HTTP/1.1\r\nHo", b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n1"]
            assert [await rest_of(reader) for reader in [await send(start) for start in starts]] == [b""] * 3
            is_released.set()
            assert await waiting.readline() == b"HTTP/1.1 200 OK\r\n"
        trustme.CA().issue_cert("127.0.0.1").configure_cert(tls := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH))
        async with serving(10, tls) as (send, _):
            assert [await rest_of(reader) for reader in (await send(b""), await send(b"\x16\x03"))] == [b""] * 2

    asyncio.run(check())


def test_whoever_has_the_most_connections_loses_one_when_there_are_too_many(monkeypatch):
    monkeypatch.setattr(connections, "ARRIVE_WITHIN", 2 * PATIENCE)

    async def check():
        async with serving(4) as (send, is_released):
            waiting = await send(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n" + WAIT)
            await waiting.readuntil(b"\r\n\r\n")
            silent = [await send(b"") for _ in range(10)]
            assert [await rest_of(reader) for reader in silent[:7]] == [b""] * 7
            newcomer = await send(WAIT)
            is_released.set()
            assert {await reader.readline() for reader in (waiting, newcomer)} == {b"HTTP/1.1 200 OK\r\n"}

    asyncio.run(check())


def test_a_wait_ends_only_for_its_own_jobs_and_misses_nothing(monkeypatch):
    monkeypatch.setattr(changes, "most_connections", lambda: 8)
    monkeypatch.setattr(changes, "_MOST_TOPICS", 3)
    feed = changes.ChangeFeed()

    def save(job_id, has_event=False):
        events = [SimpleNamespace(job_id=job_id)] * has_event
        feed.note(SimpleNamespace(changes=Changes(tasks=[TaskChange(job_id, 1, [], None, None)], events=events)))

    async def ask(query, user="ada"):
        request = make_mocked_request("GET", f"/?{query}")
        request[USER] = user
        task = asyncio.create_task(feed.answer(request))
        await asyncio.sleep(0)
        return task

    async def check():
        after = "after=" + json.loads((await ask("")).result().text)["cursor"]
        any_change, event = await ask(f"{after}&jobs=1"), await ask(f"{after}&jobs=1,3&eventsOnly=true")
        assert (await ask(after)).done() and not (await ask(after, "bob")).done()  # ada has had her share
        save(2)
        await asyncio.sleep(0)
        assert not any_change.done()
        save(1)
        await any_change
        assert not event.done() and (await ask(f"{after}&jobs=1", "eve")).done()
        save(3, has_event=True)
        await event
        save(4)  # it has to forget
        assert (await ask(f"{after}&jobs=1")).done() and (await ask("after=0-9&jobs=9")).done()

    asyncio.run(check())

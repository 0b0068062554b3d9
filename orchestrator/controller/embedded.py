"""A controller in a thread, for an `orchestrator run` that finds none."""

import asyncio
import threading
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import Any, NamedTuple

from orchestrator.controller.controller import Settings, run_controller
from orchestrator.host import users
from orchestrator.model.errors import UserError, controller_went_away
from orchestrator.model.faults import internal_error
from orchestrator.node.api import Handler


class _Running(NamedTuple):
    loop: asyncio.AbstractEventLoop
    stop: asyncio.Event
    handler: Handler


class EmbeddedController:
    """Runs a controller in a thread. Creating one raises whatever stops it from starting, such as AlreadyRunning."""

    def __init__(self, settings: Settings) -> None:
        ready: Future[_Running] = Future()
        self.failure: UserError | None = None  # why it has stopped by itself
        self._user = users.own_name()
        self._ended: Future[None] = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run(settings, ready)), daemon=True)
        self._thread.start()
        self._running = ready.result()

    @property
    def is_running(self) -> bool:
        return not self._ended.done()

    def call(self, request: bytes) -> tuple[int, bytes]:
        """Answers a request of this process's user, as the controller's socket would. Raises NoController."""

        async def answer() -> tuple[int, bytes]:
            return await self._running.handler(request, self._user)

        try:
            answered = asyncio.run_coroutine_threadsafe(answer(), self._running.loop)
        except RuntimeError:  # the loop is closed
            raise controller_went_away() from None
        either: list[Future[Any]] = [answered, self._ended]
        wait(either, return_when=FIRST_COMPLETED)
        if not answered.done() or answered.cancelled():
            raise controller_went_away()
        return answered.result()

    def stop(self) -> None:
        with suppress(RuntimeError):  # the loop is closed
            self._running.loop.call_soon_threadsafe(self._running.stop.set)
        self._thread.join()

    async def _run(self, settings: Settings, ready: Future[_Running]) -> None:
        stop = asyncio.Event()
        loop = asyncio.get_running_loop()
        try:
            await run_controller(settings, stop, lambda handler: ready.set_result(_Running(loop, stop, handler)))
        except Exception as error:
            if not ready.done():
                ready.set_exception(error)
            else:
                self.failure = error if isinstance(error, UserError) else internal_error(error)
        finally:
            self._ended.set_result(None)

"""A controller in a thread, for an `orchestrator run` that finds none."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future

from orchestrator.controller.controller import Settings, run_controller
from orchestrator.model.errors import UserError
from orchestrator.model.faults import internal_error


class EmbeddedController:
    """Runs a controller in a thread. Creating one raises whatever stops it from starting, such as AlreadyRunning."""

    def __init__(self, settings: Settings) -> None:
        ready: Future[Callable[[], object]] = Future()
        self.failure: UserError | None = None  # why it has stopped by itself
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run(settings, ready)), daemon=True)
        self._thread.start()
        self._ask_to_stop = ready.result()

    def stop(self) -> None:
        if self._thread.is_alive():
            self._ask_to_stop()
            self._thread.join()

    async def _run(self, settings: Settings, ready: Future[Callable[[], object]]) -> None:
        stop = asyncio.Event()
        loop = asyncio.get_running_loop()
        try:
            await run_controller(settings, stop, lambda: ready.set_result(lambda: loop.call_soon_threadsafe(stop.set)))
        except Exception as error:
            if not ready.done():
                ready.set_exception(error)
            else:
                self.failure = error if isinstance(error, UserError) else internal_error(error)

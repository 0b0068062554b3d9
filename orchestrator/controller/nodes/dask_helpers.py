"""Starts the processes that speak Dask for the controller, and starts them again when they end."""

import asyncio
import ipaddress
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import DecodeError

from orchestrator.cluster.packets import Endpoint, Envelope
from orchestrator.controller.loop import log
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.frames import FrameReader, encode_frames

_RESTART_AFTER = (0.2, 1, 2, 5)
_PORT_FREE_WITHIN = 3.0  # the scheduler of a controller that was killed may still be on its way out


def listening_address(host: str, port: int) -> str:
    """Returns the address for nodes to dial, having checked that it can be bound. Port 0 chooses a free port."""
    give_up_at = time.monotonic() + _PORT_FREE_WITHIN
    shown = f"[{host}]" if ":" in host else host
    try:
        family, *_, place = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        address, *_ = place
        found = ipaddress.ip_address(address)
        if found.is_unspecified:
            raise UserError(f"nodes cannot dial {shown}", "give the name or address by which they reach this machine")
        if found.is_loopback and host not in ("localhost", str(found)):
            log.warning("%s is %s here, which other machines cannot reach; give --listen an address", host, found)
        while True:
            try:
                with socket.create_server((address, port), family=family) as trial:
                    _, bound_port, *_ = trial.getsockname()
                    return f"tls://{shown}:{bound_port}"
            except OSError:
                if time.monotonic() > give_up_at:
                    raise
                time.sleep(0.1)
    except OSError as error:
        why = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
        raise UserError(f"cannot listen on {shown}:{port}: {why}", "choose another address or port") from None


class Helper:
    """A process that runs one module of `cluster`. `on_ready` is told when it has started and when it has gone."""

    def __init__(self, role: str, endpoint: Endpoint, log_file: Path) -> None:
        self.role = role
        self._endpoint = endpoint
        self._log_file = log_file
        self.on_packet: Callable[[bytes], None] = lambda payload: None
        self.on_ready: Callable[[bool], None] = lambda is_ready: None
        self.health_error = ""
        self._writer: asyncio.StreamWriter | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._failures = 0

    def publish(self, channel: str, payload: bytes) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(encode_frames([Envelope(channel, payload)]))

    def kill(self) -> None:
        if self._process:
            self._process.kill()

    async def run(self) -> None:
        while True:
            said = f"it ended; see {self._log_file}"
            try:
                said = await self._live() or said
            except (OSError, DecodeError) as error:
                said = str(error)
            finally:
                if self._writer:
                    self._writer.close()
                self.kill()
                if self._process:
                    self._process.wait()
            self.on_ready(False)
            health_error = f"the Dask {self.role} for {self._endpoint.address} is down: {said}"
            if health_error != self.health_error:
                self.health_error = health_error
                log.error("%s; starting it again", health_error)
            await asyncio.sleep(_RESTART_AFTER[min(self._failures, len(_RESTART_AFTER) - 1)])
            self._failures += 1

    async def _live(self) -> str:
        """Runs the process once, and returns the error that it reported as it ended, if any."""
        ours, theirs = socket.socketpair()
        with theirs, open(self._log_file, "ab", opener=partial(os.open, mode=0o600)) as output:
            reader, self._writer = await asyncio.open_unix_connection(sock=ours)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"orchestrator.cluster.{self.role}"],
                stdin=theirs.fileno(),
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._writer.write(encode_frames([self._endpoint]))
        frames: FrameReader[bytes | dict[str, str] | str] = FrameReader(object)
        last_words = ""
        with suppress(ConnectionError):
            while data := await reader.read(2**20):
                for message in frames.feed(data):
                    if isinstance(message, bytes):
                        self.on_packet(message)
                    elif isinstance(message, dict):  # a Notice
                        log.warning("%s", message.get("text"))
                    elif message:
                        last_words = str(message)
                    else:
                        self.health_error = ""
                        self._failures = 0
                        self.on_ready(True)
        return last_words


class Gateway(Helper):
    """The controller's `Transport` over Dask: a helper process that is a client of the scheduler."""

    def __init__(self, endpoint: Endpoint, log_file: Path) -> None:
        super().__init__("gateway", endpoint, log_file)

    def listen(self, on_payload: Callable[[bytes], None], on_ready: Callable[[bool], None]) -> None:
        self.on_packet = on_payload
        self.on_ready = on_ready

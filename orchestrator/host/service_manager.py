"""Tells systemd when a service of `Type=notify` is ready."""

import os
import socket
from contextlib import suppress


class ServiceManager:
    """The manager that started this process, if there is one. Create it before starting any other process."""

    def __init__(self) -> None:
        # A task that inherited the variable would take itself for the service.
        self._address = os.environ.pop("NOTIFY_SOCKET", "")

    def report_ready(self) -> None:
        if not self._address:
            return
        is_abstract = self._address.startswith("@")
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(b"READY=1", f"\0{self._address[1:]}" if is_abstract else self._address)

"""A local runner that is started before its controller, so that the two load their modules at the same time.

It touches nothing until it is released. If its standard input ends first, it exits.
"""

import sys
from pathlib import Path

from orchestrator.host import children
from orchestrator.node import home

ARGUMENT = "standby"


class StandbyRunner:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._process: children.Child | None = children.start_waiting(home.MODULE, [str(folder), ARGUMENT])

    def release(self, folder: Path) -> children.Child | None:
        """Lets the process begin as the runner of an existing folder. Returns None if it is not there for that."""
        process = self._process
        if process is None or process.stdin is None or folder != self._folder:
            return None
        try:
            process.stdin.write(b"\n")
        except BrokenPipeError:
            return None
        process.stdin.close()
        self._process = None
        return process

    def dismiss(self) -> None:
        """Ends the process, unless it has been released."""
        if process := self._process:
            self._process = None
            with process:
                process.kill()


def wait_for_release() -> bool:
    """Waits, in the runner, until it may begin. Returns False if it is not wanted."""
    return bool(sys.stdin.buffer.readline())

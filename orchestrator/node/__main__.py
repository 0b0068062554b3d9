"""The runner process.

Its first argument is its folder. The second is `joined` on a node that has joined from another machine, or `standby`,
or `hurried`.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from orchestrator.host import installation, processes
from orchestrator.model import versions
from orchestrator.node import formats, standby
from orchestrator.node.decisions.recovery import recover
from orchestrator.node.home import HURRIED, JOINED, Home, Taken
from orchestrator.node.runner import Runner
from orchestrator.node.slots import journal
from orchestrator.node.slots.recovery import SlotRecovery
from orchestrator.node.spool import Spool

# The runner may outlast its installation, and its slots import nothing, so it cannot wait for the first placeholder.
import_module("orchestrator.placeholders.expressions")


def main(home: Home) -> None:
    if standby.ARGUMENT in sys.argv[2:]:
        if not standby.wait_for_release():
            return
        home.write_to_log()
    is_hurried = not {standby.ARGUMENT, HURRIED}.isdisjoint(sys.argv[2:])
    if not is_hurried:
        installation.version()  # while the files are still those that were loaded
    listener = home.take()
    processes.adopt_orphans()
    journal.refuse_newer(home.folder)
    spool = Spool(home.folder / "spool", processes.boot_id())
    recover(spool, SlotRecovery(home.folder))
    if not spool.health_error:  # or the next runner may need the journals yet
        for leftover in (*home.folder.glob("hosts-*"), *journal.all_in(home.folder)):
            with suppress(PermissionError):  # on Windows, while an idle slot of the last runner is on its way out
                leftover.unlink()
    Runner(home, listener, spool, _versions_in_a_hurry().__next__ if is_hurried else installation.version).run()


def _versions_in_a_hurry() -> Iterator[str]:
    """Gives the version for each hello. The first has no build, which only whoever adopts the runner needs."""
    yield versions.NUMBER
    while True:
        yield installation.version_in_hindsight()


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    try:
        main(Home(folder, is_joined=JOINED in sys.argv[2:]))
    except Taken:
        sys.exit(0)
    except FileNotFoundError:
        if folder.exists():
            raise
        sys.exit(f"{folder} was deleted while its runner was starting")
    except formats.NewerFormat as error:
        print(error, file=sys.stderr)
        sys.exit(formats.NEWER_FORMAT_EXIT_CODE)
    os._exit(0)  # `run` waits for the exit, and taking the interpreter apart would delay it

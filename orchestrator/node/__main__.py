"""The runner process. A controller starts it with its folder as its one argument."""

import os
import sys
from pathlib import Path

from orchestrator.host import files, processes, sockets
from orchestrator.model import layout
from orchestrator.node.recovery import recover
from orchestrator.node.runner import Runner
from orchestrator.node.spool import Spool


def main(folder: Path) -> None:
    if files.try_lock(folder / layout.RUNNER_LOCK, str(os.getpid())) is None:
        return
    processes.adopt_orphans()
    listener = sockets.listen(folder / layout.RUNNER_SOCKET)
    spool = Spool(folder / "spool", processes.boot_id())
    recover(spool)
    for host_file in folder.glob("hosts-*"):
        host_file.unlink()
    Runner(listener, spool, state_dir=folder.parents[1]).run()


if __name__ == "__main__":
    main(Path(sys.argv[1]))

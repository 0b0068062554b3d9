"""Runs a deployer's process, which is started in the folder for its lock and its socket."""

import os
from pathlib import Path

from orchestrator.cluster.deploying.process import run_process

if __name__ == "__main__":
    # The folder is no argument, since anyone can read those, and its name holds a digest of the options.
    folder = Path.cwd()
    home = os.path.expanduser("~")
    os.chdir(home if os.path.isdir(home) else "/")  # a batch job starts in the folder that it was submitted from
    run_process(folder)

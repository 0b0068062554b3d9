"""Jobs for the Windows node."""

from tests.support.manifests import job, task
from tests.support.workspace import until
from tests.windows.machine import PYTHON

# It writes NAME.up, and waits for NAME.go. At a console event it writes NAME.stopping, and exits unless it is stubborn.
WAITER = """
import os, signal, subprocess, sys, time
name, *modes = sys.argv[1:]
def note(*_):
    open(f"{name}.stopping", "w").close()
    if "stubborn" not in modes:
        os._exit(1)
signal.signal(signal.SIGINT, note)
signal.signal(signal.SIGBREAK, note)
if "escape" in modes:
    detach = "import subprocess, sys; subprocess.Popen(sys.argv[1:], creationflags=subprocess.DETACHED_PROCESS)"
    subprocess.run([sys.executable, "-c", detach, sys.executable, "wait.py", f"{name}-escaped"], check=True)
print(os.getpid(), file=open(f"{name}.up", "a"), flush=True)
while not os.path.exists(f"{name}.go"):
    time.sleep(0.05)
print("went")
"""


def on_windows(name, *tasks, **spec):
    return job(name, *tasks, **{"os": "Windows"} | spec)


def waiter(name, *modes, **fields):
    return task(command=[PYTHON, "wait.py", name, *modes], **fields)


def ended(workspace, manifest, state="Finished"):
    name = manifest["metadata"]["name"]
    workspace.put(manifest)
    until(lambda: workspace.status(name).get("state") in ("Finished", "Failed"), f"{name} to end")
    assert workspace.status(name)["state"] == state, workspace.cli("describe", "job", name).stdout
    return workspace.subtasks(name)


def is_up(workspace, name):
    until(lambda: workspace.lines(f"{name}.up"), f"{name} to be up")

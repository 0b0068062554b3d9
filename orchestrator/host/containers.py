"""Starts a container runtime, and tells a container's processes from the runtime's own."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack

from orchestrator.host import processes

if sys.platform != "win32":
    import fcntl


def find_runtime(name: str) -> str | None:
    """Returns the path of a runtime on this process's PATH."""
    found = shutil.which(name)
    return found and os.path.abspath(found)


def is_root() -> bool:
    return os.geteuid() == 0


def spawn_with_script(argv: list[str], env: dict[str, str], script: bytes, streams: Sequence[int]) -> int:
    """Starts a runtime, with a script on descriptor 3 and a command's three streams on descriptors 4 to 6.

    The script is only ever in memory. What the runtime itself prints goes to the command's standard error.
    """
    with ExitStack() as stack:
        file = stack.enter_context(open(os.memfd_create("variables"), "wb"))
        file.write(script)
        file.flush()
        nothing = stack.enter_context(open(os.devnull, "rb"))
        wanted = [nothing.fileno(), streams[2], streams[2], file.fileno(), *streams]
        copies = []  # with higher numbers, so that putting one in its place overwrites no other
        for descriptor in wanted:
            copies.append(fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, len(wanted)))
            stack.callback(os.close, copies[-1])
        return processes.spawn(argv[0], argv, env, copies)


def run_unadopted(argv: list[str], env: dict[str, str], seconds: float) -> str:
    """Runs a program from a subreaper that has no other children, and lets go of any daemon that it starts.

    Returns why it failed, or an empty string.
    """
    processes.adopt_orphans(False)
    try:
        silent = subprocess.DEVNULL
        code = subprocess.call(argv, env=env, cwd="/", stdin=silent, stdout=silent, stderr=silent, timeout=seconds)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    finally:
        processes.adopt_orphans()
    return f"it exited with code {code}" if code else ""


def inside_containers(pids: Iterable[int]) -> list[int]:
    """Returns those of the processes that have another root folder than ours, or that hide theirs."""
    ours = os.stat("/")
    found = []
    for pid in pids:
        try:
            if not os.path.samestat(os.stat(f"/proc/{pid}/root"), ours):
                found.append(pid)
        except PermissionError:
            found.append(pid)
        except OSError:
            pass  # it has exited
    return found


def signal_contents(pids: list[int], name: str, has_ended: bool = False) -> None:
    """Signals each process in an attempt's containers once. The runtime is spared, since it would pass the signal on.

    A runtime that has yet to start the command is signalled itself.
    """
    inside = inside_containers(pids)
    processes.signal_tree(inside if inside or has_ended else pids, None, name)

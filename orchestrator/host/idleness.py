"""What this machine can tell of its user: the time since they last typed or pointed, and the CPU that they use."""

import glob
import os
import re
import sys
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from orchestrator.host.desktops import Desktop, ask, find_desktops

_TERMINAL_GRAIN = 8  # the kernel moves a terminal's access time only from one span of this many seconds to another
_MUTTER = "org.gnome.Mutter.IdleMonitor"


class InputIdleness(NamedTuple):
    seconds: dict[str, float]  # by each probe that answered
    unreadable: list[str]  # desktops that none could read


def input_idleness(our_processes: Callable[[], Collection[int]], longer_than: float) -> InputIdleness:
    """Returns the seconds since the last input by each probe, and the desktops that no probe can read.

    A terminal that was used within `longer_than` is checked against ours, since tasks open terminals too.
    """
    answers: list[tuple[str, float | None]] = [("terminals", _terminal_idleness(our_processes, longer_than))]
    unreadable = []
    for desktop in find_desktops():
        since = desktop.idle_since
        found = [
            ("logind", None if since is None else time.time() - since),
            ("X11", _x11_idleness(desktop)),
            ("GNOME", _gnome_idleness(desktop)),
        ]
        answers += found
        if all(seconds is None for _, seconds in found):
            unreadable.append(desktop.name)
    least: dict[str, float] = {}
    for probe, seconds in answers:
        if seconds is not None:
            least[probe] = min(seconds, least.get(probe, seconds))
    return InputIdleness(least, unreadable)


def foreign_cpu_seconds(our_processes: Collection[int]) -> float:
    """Returns the machine's CPU time so far, less what these processes and their reaped children have used."""
    ours = 0.0
    for pid in our_processes:
        with suppress(psutil.Error):
            ours += sum(psutil.Process(pid).cpu_times()[:4])
    machine = psutil.cpu_times()
    return float(machine.user + machine.nice + machine.system) - ours


def cpu_count() -> int:
    return os.cpu_count() or 1


def _terminal_idleness(our_processes: Callable[[], Collection[int]], longer_than: float) -> float | None:
    idleness = {}
    for path in glob.glob("/dev/pts/[0-9]*") + glob.glob("/dev/tty[0-9]*"):
        with suppress(OSError):
            status = os.stat(path)
            if "/pts/" in path or status.st_atime > status.st_ctime:  # a console that nobody has touched says nothing
                latest_input = (int(status.st_atime) // _TERMINAL_GRAIN + 1) * _TERMINAL_GRAIN
                idleness[path] = max(time.time() - latest_input, 0.0)
    if min(idleness.values(), default=longer_than) < longer_than:
        for link in (link for pid in our_processes() for link in glob.glob(f"/proc/{pid}/fdinfo/*")):
            with suppress(OSError):  # whoever holds a pseudo-terminal's master end is the one who types in it
                if match := re.search(r"tty-index:\s*([0-9]+)", Path(link).read_text()):
                    idleness.pop(f"/dev/pts/{match[1]}", None)
    return min(idleness.values(), default=None)


def _x11_idleness(desktop: Desktop) -> float | None:
    if not desktop.display:
        return None
    for uid, authority in dict.fromkeys(desktop.authorities):
        answer = ask(["xprintidle"], uid, DISPLAY=desktop.display, XAUTHORITY=authority) or ""
        if re.fullmatch(r"[0-9]{1,20}", answer.strip()):
            return int(answer) / 1000
    return None


def _gnome_idleness(desktop: Desktop) -> float | None:
    call = ["--object-path", "/org/gnome/Mutter/IdleMonitor/Core", "--method", f"{_MUTTER}.GetIdletime"]
    for uid, address in dict.fromkeys(desktop.buses):
        answer = ask(["gdbus", "call", "--address", str(address), "--dest", _MUTTER, *call], uid) or ""
        if match := re.search(r"uint64 ([0-9]{1,20})\b", answer):
            return int(match[1]) / 1000
    return None


if sys.platform == "win32":
    from orchestrator.host.windows.idleness import (  # noqa: F401
        foreign_cpu_seconds,
        input_idleness,
    )

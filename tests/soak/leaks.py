"""Looks for leaked memory, descriptors, processes and files."""

import re
from contextlib import suppress

import psutil

from orchestrator.node.executor import MARKER
from tests.soak.cluster import NODES, REMOTE
from tests.support.workspace import is_alive, until

SPARE_DESCRIPTORS = 3
FEWEST_SAMPLES = 40
_KNOWN_FILE = re.compile(
    r"disks/[^/]+/state/(?:nodes/[^/]+/)?"
    r"(?:\.gitignore|state\.db(?:-wal|-shm)?|controller\.(?:lock|sock)|tokens\.key|machine-id|relay\.lock"
    r"|watermark|manifests\.(?:cache|new)|epoch|controller-epoch|manual-backup\.json"
    r"|cluster/(?:id|authority\.pem|dask\.log|invitations\.json)"
    r"|runners/[^/]+/(?:spool|runner\.(?:lock|log|sock)|hosts-\w+|digests(?:-\d+)?|work/(?:name|\d+-\d+))"
    r"|logs/\d+/\d+/(?:(?P<attempt>\d+)\.std(?:out|err)|pack\.(?:index|logs)))"
    r"|tmp/dask-scratch-space/[\w-]+\.(?:dir)?lock"
    r"|tmp/[a-z0-9_]{8}"  # Python's `tempfile` writes and deletes one to try the folder, and may be killed between
)


class Leaks:
    def __init__(self, cluster):
        """Counts the descriptors of a cluster that has done no work yet."""
        self.cluster = cluster
        self._fresh = self._descriptors()
        self._sizes = {}  # by name and process

    def _lasting(self):
        processes = {f"the {role}": self.cluster.helper(role) for role in ("scheduler", "gateway")}
        processes |= {f"the agent of {name}": self.cluster.daemon(name) for name in REMOTE}
        processes |= {f"the runner of {name}": self.cluster.runner(name) for name in NODES}
        return processes | {"the controller": self.cluster.daemon("controller")}

    def watch_memory(self):
        """Chooses the processes that `sample_memory` follows. They must have finished starting."""
        self._sizes = {(name, process): [] for name, process in self._lasting().items() if process}

    def sample_memory(self):
        for (_, process), sizes in self._sizes.items():
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and (memory := process.memory_info()).rss:
                    sizes.append(memory.rss - memory.shared)

    def memory_growth(self):
        """Returns, for each process that lived long enough, how far its least size rose after it had warmed up.

        That is from the second quarter of its samples to the last.
        """
        growth = {}
        for (name, _), sizes in self._sizes.items():
            if len(sizes) >= FEWEST_SAMPLES:
                quarter = len(sizes) // 4
                growth[name] = min(sizes[-quarter:]) - min(sizes[quarter : 2 * quarter])
        return growth

    def _descriptors(self):
        """Counts those of each lasting process, with no slots. Idle ones are killed, which is quicker than waiting."""

        def counts():
            # An idle runner exits when its session drops, as it may on a busy machine, and another takes its place.
            with suppress(psutil.NoSuchProcess):
                lasting = self._lasting()
                slots = [slot for name, one in lasting.items() if one and "runner" in name for slot in one.children()]
                for slot in slots:
                    slot.kill()
                if all(lasting.values()) and not slots:
                    return {name: process.num_fds() for name, process in lasting.items()}
            return None

        self.cluster.wait_until_ready()
        return until(counts, "idle slots to go")

    def problems(self):
        """Is for a cluster that is running, and has ended all its work."""
        for name, rise in self.memory_growth().items():
            if rise > spare_memory(name):
                yield f"the memory of {name} grew by {rise // 1024:,} KiB"
        for process in self.cluster.workspace.processes():
            with suppress(psutil.Error):
                if MARKER in process.environ():
                    yield f"process {process.pid} of a task lives on: {process.cmdline()}"
                yield from (f"process {one.pid} is not reaped" for one in process.children() if _stays_a_zombie(one))
        for name, number in self._descriptors().items():
            if number > self._fresh[name] + SPARE_DESCRIPTORS:
                yield f"{name} has {number} descriptors, and had {self._fresh[name]} at first"


def _stays_a_zombie(process):
    return not is_alive(process.pid) and bool(psutil.wait_procs([process], timeout=10)[1])


def spare_memory(name):
    """Returns by how much a process may grow, however long the part is. So a longer part finds a slower leak.

    Python takes memory from the system 1 MiB at a time. The controller also fills SQLite's cache of 2 MB, and lets
    50,000 objects gather before it looks for cycles, which an ended job has. Together those come to about 11 MiB.
    """
    return (16 if name == "the controller" else 4) * 2**20


def leaked_files(root, attempt_ids, restored_at):
    """Is for a cluster that has been stopped. A restored database lacks some earlier attempts, whose logs stay."""
    for path in (path for top in ("disks", "tmp") for path in (root / top).rglob("*") if not path.is_dir()):
        match = _KNOWN_FILE.fullmatch(name := str(path.relative_to(root)))
        is_new_log = match and match["attempt"] and path.stat().st_mtime > restored_at
        if not match or (is_new_log and int(match["attempt"]) not in attempt_ids):
            yield f"the file {name} belongs to nothing"
    if len(scratch := list(root.glob("tmp/dask-scratch-space/scheduler-*"))) > 2:
        yield f"Dask's schedulers have not cleared up after each other: {scratch}"

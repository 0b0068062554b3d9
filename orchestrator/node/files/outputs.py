"""Says whether a sub-task's outputs are there."""

from orchestrator.host import file_trees
from orchestrator.host.file_trees import Heartbeat
from orchestrator.model.spec.task_files import Output
from orchestrator.model.values import pluralize
from orchestrator.node.files.paths import TaskFiles

MISSING = "is missing"


def what_is_lacking(files: TaskFiles, output: Output, heartbeat: Heartbeat) -> str | None:
    """Says in a phrase how an output falls short, if it does. A folder has the size of its files. Raises OSError."""
    heartbeat()
    path = files.full(output.path)
    status = file_trees.status_of(path)
    if status is None:
        return MISSING
    if not output.min_size:
        return None
    size = 0
    for _, found in file_trees.files_at(path, status, heartbeat):
        size += found.st_size
        if size >= output.min_size:
            return None
    return f"has {pluralize(size, 'byte')}, and its minSize is {output.min_size:,}" if size else "is empty"

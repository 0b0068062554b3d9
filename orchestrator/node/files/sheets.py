"""Reads the sheets that a task has written for other tasks to sweep over."""

import os

from orchestrator.host.files import read_piece
from orchestrator.model.states import Reason
from orchestrator.node.files.around_attempt import FileFault
from orchestrator.node.files.paths import TaskFiles

MAX_SIZE = 8 * 2**20  # a sheet travels in its task's result, through the spool


def read_sheets(files: TaskFiles) -> dict[str, bytes]:
    """Returns the contents of each sheet, by its name in the manifest. Raises FileFault."""
    return {name: _read(files, name) for name in files.sheets}


def _read(files: TaskFiles, name: str) -> bytes:
    path = files.full(name)
    if not os.path.isfile(path):
        raise FileFault(Reason.OUTPUT_MISSING, f"exited with a valid code, but did not write the sheet {name}")
    try:
        size, data = read_piece(path, 0, MAX_SIZE)
    except OSError as error:
        raise FileFault(
            Reason.INVALID_SHEET, f"wrote the sheet {name}, which cannot be read: {error.strerror}"
        ) from None
    if size > MAX_SIZE:
        raise FileFault(Reason.INVALID_SHEET, f"wrote the sheet {name}, which is larger than {MAX_SIZE // 2**20} MiB")
    return data

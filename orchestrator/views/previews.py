"""Which of an attempt's declared outputs can be shown as images.

A node notes nothing of an output when an attempt ends, so the time of a file's last change says whose it is.
"""

from dataclasses import dataclass
from enum import StrEnum

from orchestrator.model.errors import UserError
from orchestrator.model.protocol.log_ends import FileStamp
from orchestrator.model.records.jobs import Attempt, JobRecord
from orchestrator.model.states import State
from orchestrator.model.values import format_size
from orchestrator.store.reader import Reader
from orchestrator.views.answers import Answer
from orchestrator.views.attempts import output_paths
from orchestrator.views.images import image_header
from orchestrator.views.tasks import TaskView

LARGEST_IMAGE = 2**25  # bytes

_MOST_PIXELS = 10**8  # a small file can still take gigabytes of a browser's memory
_CLOCK_LEEWAY = 10.0  # seconds by which a file server's clock may differ from a node's
_RUNS_COMPARED = 100


class PreviewState(StrEnum):
    IMAGE = "Image"
    NOT_AN_IMAGE = "NotAnImage"
    TOO_LARGE = "TooLarge"
    MISSING = "Missing"
    NEWER = "Newer"
    OLDER = "Older"
    UNREADABLE = "Unreadable"


class Preview(Answer):
    output: int  # its place among the attempt's outputs, from 1
    path: str
    state: str
    message: str  # why there is no image, or what kind of image it is
    media_type: str | None = None
    size: int | None = None


@dataclass(frozen=True)
class DeclaredOutput:
    job: JobRecord
    attempt: Attempt
    number: int
    path: str
    full_path: str
    not_newer: FileStamp  # a file that does not fit it has changed since the attempt
    older: FileStamp | None  # a file that fits it was there before the attempt, which did not succeed

    def without_image(self, state: PreviewState, message: str) -> Preview:
        return Preview(output=self.number, path=self.path, state=state.value, message=message)

    def preview(self, start: bytes, size: int) -> Preview:
        """Judges the attempt's own file by its first bytes and its size."""
        header = image_header(start)
        if header is None:
            return self.without_image(PreviewState.NOT_AN_IMAGE, "it is not a PNG or JPEG image")
        if size > LARGEST_IMAGE:
            message = f"it has {size:,} bytes, and the limit for a preview is {format_size(LARGEST_IMAGE)}"
            return self.without_image(PreviewState.TOO_LARGE, message)
        dimensions = f"{header.width:,} by {header.height:,} pixels"
        if header.width * header.height > _MOST_PIXELS:
            message = f"it has {dimensions}, and the limit for a preview is {_MOST_PIXELS // 10**6} megapixels"
            return self.without_image(PreviewState.TOO_LARGE, message)
        message = f"{dimensions}, {size:,} bytes" if header.width else f"{size:,} bytes"
        return Preview(self.number, self.path, PreviewState.IMAGE.value, message, header.media_type, size)


def declared_outputs(reader: Reader, task: TaskView, attempt: Attempt, attempts: list[Attempt]) -> list[DeclaredOutput]:
    """Returns the outputs of an attempt that has ended. `attempts` are all those of its sub-task."""
    if attempt.ended_at is None:
        raise UserError(f"attempt {attempt.number} is still running", "its outputs are shown when it has ended")
    revised = reader.revised_manifest(task.job.id, attempt.job_revision, False) if attempt.job_revision else None
    if revised is None:
        return []
    later_runs = [run for run in reader.latest_runs(task.job.name, _RUNS_COMPARED) if run.id > task.job.id]
    later_starts = [one.started_at for one in attempts if one.number > attempt.number]
    later_starts += [run.started_at for run in later_runs]
    latest = attempt.ended_at + _CLOCK_LEEWAY
    if any(start and start < latest for start in later_starts):
        latest = attempt.ended_at
    older = _stamp_of_older(attempt, attempts)
    return [
        DeclaredOutput(task.job, attempt, number, path, full_path, FileStamp(None, latest), older)
        for number, (path, full_path) in enumerate(output_paths(task, attempt, revised), 1)
    ]


def _stamp_of_older(attempt: Attempt, attempts: list[Attempt]) -> FileStamp | None:
    """Returns a stamp that fits files from before an attempt. One that succeeded answers for its files, however old."""
    if attempt.state is State.FINISHED:
        return None
    earlier_ends = [one.ended_at or 0.0 for one in attempts if one.number < attempt.number]
    start = attempt.started_at or attempt.ended_at or 0.0
    return FileStamp(None, max([start - _CLOCK_LEEWAY, *earlier_ends]))

"""Warnings where a sweep over frames will not run the frames that it seems to name."""

import re

from orchestrator.manifest.task_site import TaskSite
from orchestrator.manifest.trials import Trial
from orchestrator.model.spec.frame_lists import looks_like_count
from orchestrator.model.spec.specs import TaskSpec
from orchestrator.model.spec.sweeps import FrameSweep, ValuesSweep
from orchestrator.model.spec.task_files import FILE_FIELDS
from orchestrator.placeholders.program import Field, holes_of

_WHOLE_NUMBER = re.compile("-?[0-9]{1,15}")
_VALUES_SHOWN = 5


def check_frames(site: TaskSite, trial: Trial, task: TaskSpec) -> None:
    declared = site.declared.get("sweep")
    if isinstance(declared, str):
        _warn_of_count(site, declared.strip())
    elif isinstance(task.sweep, ValuesSweep) and declared and "values" in declared:
        _warn_of_numbered_values(site, trial, task.sweep)
    elif isinstance(task.sweep, FrameSweep) and task.sweep.chunk > 1 and not trial.errors:
        _warn_of_unread_chunks(site, trial, task.sweep)


def _warn_of_count(site: TaskSite, text: str) -> None:
    if looks_like_count(text):
        remedy = f"write 1-{text} for that many sub-tasks, or {{frames: {text}}} for the one frame"
        site.warning(("sweep",), "single-frame", f"this sweep is the one frame {text}, and not a count", remedy)


def _warn_of_numbered_values(site: TaskSite, trial: Trial, sweep: ValuesSweep) -> None:
    field = next((field for field in trial.compiled.fields if _has_padded_star(trial, field)), None)
    if field is None or not all(isinstance(value, str) and _WHOLE_NUMBER.fullmatch(value) for value in sweep.values):
        return
    for index, value in enumerate(sweep.values, 1):
        if int(value) != index:
            frames = ",".join(sweep.values[:_VALUES_SHOWN]) + (",..." if sweep.size > _VALUES_SHOWN else "")
            message = f"these asterisks number the values 1, 2, 3, so for the value {value} they stand for {index}"
            remedy = f"to have the numbers themselves, write the sweep as a frame list: sweep: {frames}"
            site.warning(field, "numbered-values", message, remedy, trial.culprit(field, _has_padded_star))
            return


def _has_padded_star(trial: Trial, field: Field) -> bool:
    holes = holes_of(trial.compiled.fields.get(field, []))
    return any(hole.is_star and hole.expression.source != "index" for hole in holes)


def _warn_of_unread_chunks(site: TaskSite, trial: Trial, sweep: FrameSweep) -> None:
    fields = trial.compiled.fields
    pieces = [piece for field in fields if field[0] not in FILE_FIELDS for piece in fields[field]]
    expressions = [hole.expression for hole in holes_of(pieces)]
    reads_variable = any("ORCHESTRATOR_ITEM" in piece for piece in pieces if isinstance(piece, str))
    if reads_variable or any("item" in expression.names for expression in expressions):
        return
    of_chunk = [expression.source for expression in expressions if "chunk" in expression.names]
    if not of_chunk:
        message = "the command is not told a chunk's frames, and * is only the first of them"
        remedy = "give it {{ chunk.first }} and {{ chunk.last }}, or {{ chunk.frames }}"
        site.warning(("sweep", "chunk"), "chunk-not-read", message, remedy)
    elif not any("frames" in source for source in of_chunk) and (gap := _chunk_with_gap(sweep)):
        message = f"the chunk {gap[:80]} has a gap, which chunk.first and chunk.last do not show"
        remedy = "give the command {{ chunk.frames }}, or give each range a task of its own"
        site.warning(("sweep", "chunk"), "chunk-with-gap", message, remedy)


def _chunk_with_gap(sweep: FrameSweep) -> str | None:
    """Returns the frames of a chunk that skips some. A single range has none, as the command can know its step."""
    if sweep.frames.as_range:
        return None
    for stretch in sweep.frames.stretches:
        position = sweep.indexes.count_below(stretch.start + 1) - 1
        frames = sweep.frames_of(range(position, position + 1))
        if frames.last - frames.first >= frames.size:
            return str(frames)
    return None

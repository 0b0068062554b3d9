"""What tasks and jobs wait for."""

import graphlib
from collections.abc import Iterable, Mapping
from typing import Any

from orchestrator.model.values import as_list


def find_cycle(parents: Mapping[str, Iterable[str]]) -> list[str]:
    """Returns names that each depend on the next, the last being the first again; or none if there is no cycle."""
    try:
        graphlib.TopologicalSorter(parents).prepare()
    except graphlib.CycleError as error:
        return list(reversed(error.args[1]))
    return []


def parent_names(fields: Mapping[str, Any], having: str | None = None) -> list[str]:
    """Returns the names in a job's or task's `dependsOn`; with `having`, only those that set that flag.

    A task also depends on the one that writes its sheet, which comes last.
    """
    entries = as_list(fields.get("dependsOn"))
    names = [parent_name(one) for one in entries if having is None or (isinstance(one, dict) and one.get(having))]
    writer = sheet_writer(fields)
    if writer is not None and having is None and writer not in names:
        names.append(writer)
    return names


def sheet_writer(task: Mapping[str, Any]) -> str | None:
    """Returns the task that a task's `sweep.from` names, if it has one."""
    return sweep.get("from") if isinstance(sweep := task.get("sweep"), dict) else None


def parent_name(entry: str | dict[str, Any]) -> str:
    return str(entry.get("task", entry.get("job")) if isinstance(entry, dict) else entry)

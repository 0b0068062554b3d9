"""HPC Pack's names for jobs, tasks and node groups.

The names of its jobs and tasks may repeat and hold anything. Ours are made from them, and lead back to them.
"""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any

from orchestrator.model.errors import UserError, suggest
from orchestrator.model.spec.systems import System

GIVEN_NAME = "hpcpack/name"  # the label that holds a job's or a task's name where that could not be its name here
# The node groups that every HPC Pack cluster has, each with its description.
BUILT_IN_GROUPS = {
    "HeadNodes": "The nodes on the controller's machine",
    "ComputeNodes": "The nodes that have no availability policy",
    "WorkstationNodes": "The nodes that have an availability policy",
    "LinuxNodes": "The nodes that run Linux",
    **dict.fromkeys(("WCFBrokerNodes", "AzureNodes", "UnmanagedServerNodes"), "No node is of this kind"),
}


def built_in_groups(
    is_local: bool, is_workstation: bool, system: System, declared_groups: Collection[str]
) -> list[str]:
    """Returns the built-in groups of a node.

    A name that a manifest uses for a group stands only for that group. `declared_groups` has those, in lower case.
    """
    groups = ["HeadNodes"] if is_local else []
    groups.append("WorkstationNodes" if is_workstation else "ComputeNodes")
    if system is System.LINUX:
        groups.append("LinuxNodes")
    return [group for group in groups if group.lower() not in declared_groups]


def given_name(metadata: dict[str, Any]) -> str:
    return str(metadata.get("labels", {}).get(GIVEN_NAME, metadata["name"]))


def given_task_name(task: dict[str, Any]) -> str:
    """Returns the name that its author gave a task. In a manifest that someone wrote, `a--2` is a name of its own."""
    is_from_hpc_pack = task.get("templating") is False  # the mapping sets this on every task
    name = _without_number(task["name"]) if is_from_hpc_pack else task["name"]
    return str(task.get("labels", {}).get(GIVEN_NAME, name))


def namesake(name: str, number: int) -> str:
    """Returns a name for the task that is the `number`th to have this one.

    With a single hyphen, the second `step` would look like somebody's `step-2`.
    """
    return name if number == 1 else f"{name}--{number}"


def shared_name(name: str) -> str:
    """Returns the name that a task has in common with its namesakes, in lower case."""
    return _without_number(name).lower()


def _without_number(name: str) -> str:
    return re.sub(r"--[0-9]+$", "", name)


def require_parents(tasks: list[dict[str, Any]], named_parents: dict[str, list[str]]) -> None:
    """Raises an error unless each name that a task was to depend on is another task's."""
    names = [task["name"] for task in tasks] if named_parents else []
    holders = Counter(form for name in names for form in {name.lower(), shared_name(name)})
    for child, parents in named_parents.items():
        for parent in parents:
            other_holders = holders[parent.lower()]
            if parent.lower() in (child.lower(), shared_name(child)):
                other_holders -= 1
            if other_holders <= 0:
                message = f'{child} depends on "{parent}", but no other task has that name'
                raise UserError(message, suggest(parent, [name for name in names if name != child]))

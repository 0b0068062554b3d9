"""Linux's limits on a program's arguments and environment, and what to tell a user who meets them."""

import os
import re
from collections.abc import Iterable

from orchestrator.host import processes
from orchestrator.model.values import format_size

# The kernel's MAX_ARG_STRLEN with 4 KiB pages, less the closing NUL. It counts a variable's name and its "=".
_LONGEST = 2**17 - 1
# Our variables that may outgrow the limit, each with the one that names a file of the same facts.
_ALSO_IN_A_FILE = {
    "ORCHESTRATOR_ITEM": "ORCHESTRATOR_ITEM_FILE",
    "ORCHESTRATOR_ITEM_JSON": "ORCHESTRATOR_ITEM_JSON_FILE",
    "CCP_NODES": "ORCHESTRATOR_HOSTFILE",
    "CCP_NODES_CORES": "ORCHESTRATOR_HOSTFILE",
}
_LIMIT = "and Linux passes on at most 128Ki"


class TooLong(Exception):
    """The task needs a variable that Linux cannot pass on."""


def drop_oversized(env: dict[str, str], texts: Iterable[str]) -> None:
    """Unsets our variables that are too long to pass on. Raises TooLong if one of the task's texts names one."""
    for name, alternative in _ALSO_IN_A_FILE.items():
        # A character takes at most four bytes, so a short value need not be encoded.
        if len(env.get(name, "")) > _LONGEST // 5 and (size := _size(f"{name}={env[name]}")) > _LONGEST:
            # The JSON's file exists only in place of its variable, so a task that is ready for both names both.
            has_fallback = name == "ORCHESTRATOR_ITEM_JSON" and any(alternative in text for text in texts)
            if not has_fallback and any(re.search(rf"\b{name}\b", text) for text in texts):
                raise TooLong(f"{name} would take {format_size(size)}, {_LIMIT}; read the file ${alternative} instead")
            del env[name]


def explain(argv: list[str], env: dict[str, str]) -> str:
    """Says which limit made the kernel refuse these arguments and variables, and what to do."""
    sizes = {f"its argument {number}": _size(word) for number, word in enumerate(argv)}
    for name, value in env.items():
        what = "a placeholder's value" if name.startswith("ORCHESTRATOR_VALUE_") else "the variable"
        sizes[f"{what} {name}"] = _size(f"{name}={value}")
    what = max(sizes, key=sizes.__getitem__)
    size = sizes[what]
    remedy = "pass long text in a file, such as $ORCHESTRATOR_ITEM_FILE"
    if size > _LONGEST:
        return f"{what} takes {format_size(size)}, {_LIMIT}; {remedy}"
    total = format_size(sum(sizes.values()))
    limit = format_size(processes.argument_limit())
    return f"its arguments and variables take {total} together, and this node allows {limit}; {remedy}"


def _size(text: str) -> int:
    return len(os.fsencode(text))

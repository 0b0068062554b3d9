"""The part of the upgrade to format 2 that keeps results up to date where a task's `shell` reads `vars`.

Format 1 did not expand placeholders in `shell`, so its command hashes leave out the variables that only the shell
reads. Those count now. Without this step, the upgrade would outdate such work, and `onChange: Rerun` would repeat it.
"""

import json
import sqlite3
from contextlib import suppress
from typing import Any

from orchestrator.model.errors import UserError
from orchestrator.model.spec.command_hash import HashedFields, hashed_data
from orchestrator.model.spec.specs import DEFAULT_SHELL, Document, digest, task_spec

_MANIFESTS = """
    SELECT job_id, coalesce(admitted, declared) FROM forms WHERE coalesce(admitted, declared) LIKE '%"shell"%{{%'
"""


def renew_shell_hashes(connection: sqlite3.Connection) -> None:
    by_job: dict[int, dict[str, str]] = {}
    for job_id, manifest in connection.execute(_MANIFESTS):
        with suppress(UserError, ValueError, LookupError, TypeError):  # a damaged job must not stop the upgrade
            by_job[job_id] = _new_hashes(json.loads(manifest)["spec"])
    for job_id, hashes in by_job.items():
        for old, new in hashes.items():
            arguments = (old, new, job_id)
            connection.execute("UPDATE ranges SET mark = replace(mark, ?, ?) WHERE job_id = ?", arguments)
            connection.execute("UPDATE live_attempts SET record = replace(record, ?, ?) WHERE job_id = ?", arguments)
    if any(by_job.values()):
        for key, record in connection.execute("SELECT key, record FROM nodes").fetchall():
            with suppress(ValueError, LookupError, TypeError):
                renewed = _with_lost_attempts_renewed(json.loads(record), by_job)
                connection.execute("UPDATE nodes SET record = ? WHERE key = ?", (json.dumps(renewed), key))


def _new_hashes(job: Document) -> dict[str, str]:
    """Returns the present command hash of each task whose hash has changed, by the one that it had in format 1."""
    hashes = {}
    for task in job["tasks"]:
        shell = task.get("shell", job.get("shell"))
        if "{{" in str(shell):
            program = task_spec(task | {"shell": DEFAULT_SHELL}, job).program
            old = HashedFields(program.command, shell, program.paths, program.env, program.vars, program.templating)
            hashes[digest(hashed_data(old))] = task_spec(task, job).command_hash
    return {old: new for old, new in hashes.items() if old != new}


def _with_lost_attempts_renewed(node: dict[str, Any], by_job: dict[int, dict[str, str]]) -> dict[str, Any]:
    """Renews the hashes of the attempts that a lost node may yet bring back."""
    for lost in node["lost"]:
        for attempt, _status in lost["attempts"]:
            attempt["recipe"] = by_job.get(attempt["job_id"], {}).get(attempt["recipe"], attempt["recipe"])
    return node

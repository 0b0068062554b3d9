"""The entries of `env` that are written `{fromFile: PATH}`. Only the slot that runs an attempt sees their values."""

from collections.abc import Mapping
from typing import Any

FROM_FILE = "fromFile"


def plain_variables(env: Mapping[str, Any]) -> dict[str, str]:
    """Returns the entries of a manifest's `env` whose values are written in it."""
    return {name: value for name, value in env.items() if not isinstance(value, dict)}


def secret_paths(env: Mapping[str, Any]) -> dict[str, str]:
    """Returns the path of the file for each secret in a manifest's `env`."""
    return {name: value[FROM_FILE] for name, value in env.items() if isinstance(value, dict)}


def env_texts(env: Mapping[str, Any]) -> list[str]:
    """Returns the texts of a manifest's `env` that may have placeholders."""
    return [value[FROM_FILE] if isinstance(value, dict) else value for value in env.values()]


def has_secrets(job: Mapping[str, Any], task_name: str) -> bool:
    """Says whether a task gets any secret, given its job's `spec`."""
    tasks = (task for task in job["tasks"] if task["name"] == task_name)
    return any(secret_paths(job.get("env", {}) | task.get("env", {})) for task in tasks)

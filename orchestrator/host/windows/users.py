"""Accounts on Windows, where a process works for everybody under its own."""

import os
import sysconfig

import win32api

from orchestrator.host.windows import security


def own_name() -> str:
    return win32api.GetUserName()


def own_account() -> str:
    """Returns the name of this process's account, with its domain."""
    return security.name_of(security.own_sid())


def has_account(name: str) -> bool:
    """Says no, since an owner is an account of the controller's machine."""
    return False


def account_named(name: str) -> None:
    """Returns None for any owner: this process does the work as it is."""


def task_environment() -> dict[str, str]:
    """Returns the environment that tasks start from, which is this process's own. The names are in upper case."""
    # Messages are UTF-8, so a variable that is not valid Unicode cannot be passed on.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("ORCHESTRATOR_") and (name + value).encode(errors="ignore").decode() == name + value
    }
    path = [*filter(None, environment.get("PATH", "").split(";")), sysconfig.get_path("scripts")]
    return environment | {"PATH": ";".join(dict.fromkeys(path))}

"""The hash that says whether a task's finished work is outdated.

Each finished sub-task stores the hash that it ran with. If a new release computed another hash for the same manifest,
an upgrade would outdate all finished work, and `onChange: Rerun` would run it again. So the fields of format 1 are
hashed as a list whose order is fixed for ever. A field that is added later is hashed by its name, and only when it
differs from its default.
"""

from typing import Any, NamedTuple

_FORMAT_1_FIELDS = ("command", "shell", "paths", "env", "vars", "templating")


class HashedFields(NamedTuple):
    """The fields of a task whose change outdates its finished work.

    A new field needs a default that means what tasks did before it existed. Its name and that default never change.
    """

    command: str | list[str]
    shell: str | list[str] | None  # as declared, so that a release with another default shell outdates nothing
    paths: dict[str, str]
    env: dict[str, str]
    vars: dict[str, Any]
    templating: bool
    wrapper: list[str] | None = None
    secrets: dict[str, str] | None = None  # their paths, and never their values
    container: list[tuple[tuple[str | int, ...], str]] | None = None  # its image and its mounts' paths, by field


def hashed_data(fields: HashedFields) -> list[Any]:
    """Returns the data whose digest is the command hash."""
    by_name = fields._asdict()
    hashed = [by_name.pop(name) for name in _FORMAT_1_FIELDS]
    later = {name: value for name, value in by_name.items() if value != fields._field_defaults[name]}
    if later:
        hashed.append(later)
    return hashed

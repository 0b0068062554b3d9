"""A `~` at the start of a path in a manifest."""


def starts_at_home(declared: str) -> bool:
    """Says whether a path, as the manifest has it, starts with `~`. A `~` in a placeholder's value is only text."""
    return declared.partition("/")[0] == "~"


def with_home(declared: str, rendered: str, home: str) -> str:
    """Returns a rendered path, with the home folder in place of a `~` that the manifest has at its start."""
    return home + rendered[1:] if starts_at_home(declared) else rendered

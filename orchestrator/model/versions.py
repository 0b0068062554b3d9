"""The versions by which a cluster's processes are told apart, such as 0.2.0+3fa9c2d1.

The part after the plus is the build, since two installations may have the same number and different code.
"""

NUMBER = "0.2.0"  # as in pyproject.toml. Reading it from the package's metadata would be slow
FIRST_RELEASE = "0.1.0+first"  # stands for the release that reports no version


def as_reported(version: str) -> str:
    """Returns the version of a process, given what it has said, which is nothing in the first release."""
    return version or FIRST_RELEASE


def differ(one: str, other: str) -> bool:
    """Says whether two versions are known to be different. If either has no build, only their numbers count."""
    if "+" in one and "+" in other:
        return one != other
    return one.partition("+")[0] != other.partition("+")[0]

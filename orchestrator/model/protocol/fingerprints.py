"""What a node notes of a sub-task's inputs, so that it can tell later whether they have changed."""

import zlib

from msgspec import Struct

# The content of an input that changed while its sub-task ran. No files have it, so the input counts as changed.
UNSTEADY = b""


class Fingerprint(Struct, frozen=True, array_like=True):
    """One entry of `inputs`, in a size that does not depend on its files. It is stored, so its form is fixed."""

    entry: int  # see `entry_key`
    content: bytes  # a digest of the files' names and contents
    # A digest of their sizes, times and inodes. While it holds, nothing need be read. It is empty if a file was so
    # new that it could have changed again without getting another time.
    stamp: bytes = b""
    changed_at: int = 0  # the latest ctime of its files, in nanoseconds. It only serves to name those written since


def entry_key(declared: str) -> int:
    """Returns what an entry of `inputs` is known by, wherever it stands in the list."""
    return zlib.crc32(declared.encode())

"""The end of a log. Those of many logs are fetched in one go, since asking for one costs far more than reading it."""

from msgspec import Struct

END_LENGTH = 2**12


class FileStamp(Struct, frozen=True, array_like=True, gc=False):
    """A task's own output file as an attempt left it, by which a later reader can tell whether it is still that."""

    size: int | None  # None if only the time at which the attempt ended is known
    modified_at: float  # or then, the latest time at which the attempt can have written to it
    checksum: int = 0  # of its end


class LogEnd(Struct, frozen=True, array_like=True, gc=False):
    size: int  # of the whole log
    data: bytes  # its last bytes

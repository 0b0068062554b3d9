"""What is known of the git checkouts in which jobs' folders lie."""

from collections.abc import Collection
from typing import NamedTuple, Protocol

from msgspec import Struct

# By the real path of a manifest or sheet: the start of each id that git may give to the bytes that were read from it.
Blobs = dict[str, list[str]]


class JobFolder(NamedTuple):
    """A job's folder, and the user as whom git is run there. With no user, git runs as the checkout's owner."""

    path: str
    user: str


class Provenance(NamedTuple):
    """A commit, and whether a job's manifest or sheets differ from it. None stands for what is not known."""

    commit: str | None = None
    dirty: bool | None = None


class Checkout(Struct, frozen=True):
    """The commit that is checked out. It is None outside git, and when git cannot tell."""

    commit: str | None = None
    root: str = ""  # the real path of the working tree, with a final slash
    blob_ids: dict[str, str] = {}  # by real path, of the files that were asked about; empty for an untracked one

    def covers(self, paths: Collection[str]) -> bool:
        """Says whether it is known what the commit holds for each of these files."""
        return self.commit is None or all(path in self.blob_ids for path in paths if path.startswith(self.root))

    def provenance_of(self, blobs: Blobs) -> Provenance:
        """Compares a job's files with the commit. A job that came from no file is neither dirty nor clean."""
        if self.commit is None or not blobs:
            return Provenance(self.commit)
        is_clean = all(self.blob_ids.get(path, "").startswith(tuple(ids)) for path, ids in blobs.items())
        return Provenance(self.commit, not is_clean)


class Checkouts(Protocol):
    """Tells the core what is checked out, without making it wait."""

    def current(self, folder: JobFolder, paths: Collection[str]) -> Checkout | None:
        """Returns a checkout that covers these files, or None if the answer will come later, as an input."""

"""What a controller records of the invitations to its cluster. Their keys are never stored."""

from msgspec import Struct

LONGEST_COMMON_NAME = 64  # of a certificate


class NodeCertificate(Struct, frozen=True):
    """What an invitation's certificate says of itself."""

    serial: str  # in hexadecimal
    node: str
    issued_at: float
    is_first_release: bool = False

    @property
    def may_be_cut_short(self) -> bool:
        """Whether the node's name may be longer, since the first release kept only its start."""
        return self.is_first_release and len(self.node) == LONGEST_COMMON_NAME

    def is_for(self, node: str) -> bool:
        """Says whether the certificate can have been made for a name. Letter case makes no difference."""
        name = node[:LONGEST_COMMON_NAME] if self.may_be_cut_short else node
        return node.isascii() and name.lower() == self.node.lower()


class Revocation(Struct, frozen=True):
    at: float
    by: str


class Invitation(Struct, frozen=True):
    serial: str  # empty if it stands for those of a revoked name that have not been seen
    node: str
    created_at: float | None = None
    created_by: str | None = None  # unknown if it was recorded only when it was seen
    addresses: list[str] = []
    first_used_at: float | None = None
    revocation: Revocation | None = None

    @property
    def id(self) -> str:
        """The start of the serial number, by which people tell one name's invitations apart."""
        return self.serial[:12]

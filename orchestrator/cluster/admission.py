"""What a controller and its own scheduler say to each other about certificates.

The scheduler has given up its rights and cannot read the state folder, so it asks about every connection.
"""

from msgspec import Struct

from orchestrator.model.invitations import NodeCertificate

REFUSAL = "orchestrator-refusal"  # a key in Dask's handshake, whose value is a message and the controller's epoch


class _Message(Struct, frozen=True, tag=True):
    pass


class Question(_Message, frozen=True):
    """Asks whether a certificate is in force, and for which name."""

    id: int
    certificate: NodeCertificate
    node: str  # the name that its holder goes by, or empty if it has used none yet


class Verdict(_Message, frozen=True):
    id: int
    node: str  # empty if the certificate has only the start of the name, and has never been used
    refusal: str = ""


class Expel(_Message, frozen=True):
    """Has the connections closed that were made with these certificates."""

    serials: list[str]


class Expelled(_Message, frozen=True):
    pass


class Overstepped(_Message, frozen=True):
    """The holder of a certificate has tried something that no node does."""

    certificate: NodeCertificate
    what: str  # one of a few fixed sentences, so that nobody can fill the log


FromScheduler = Question | Expelled | Overstepped
ToScheduler = Verdict | Expel

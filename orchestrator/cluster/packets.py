"""What a controller and a node's relay publish to each other.

A transport may lose, repeat or reorder anything, so a session numbers its data and ends at the first packet that is out
of turn. To the runner and the core that is a dropped connection, which the next hello makes up for. Data also counts
the calls or responses that went before it, so the loss of one of those ends the session by the next ping, and the
caller is told. A packet of an unknown kind is dropped.

Every packet carries an epoch: a controller's own, or the highest that a node has met. A node ignores a lower one, and a
controller that sees a higher one has been superseded.
"""

from msgspec import Struct, field

# Channels. Every node also has its own.
TO_CONTROLLER = "controller"
TO_ALL = "all"
# On someone else's cluster only:
WORK = "work"  # to our plugin in its scheduler; from the controller, an empty payload means that there is none
NOTICES = "notices"  # lines for the controller's log, from workers


def channel_of(node: str) -> str:
    return f"node/{node.lower()}"


def topic(cluster: str, channel: str) -> str:
    return f"orchestrator/{cluster}/{channel}"


def plugin_name(cluster: str) -> str:
    return f"orchestrator-{cluster}"


class _WithEpoch(Struct, frozen=True, kw_only=True):
    epoch: int = 0  # the first release omits it


class Packet(_WithEpoch, frozen=True, tag=True):
    node: str
    session: str


class JoinRequest(Packet, frozen=True, tag="Knock"):
    """Asks for a session. Every release must be able to read these four fields, if only to refuse it."""

    protocol: int
    machine: str  # tells two machines apart that claim one name
    hardware: bytes


class Refuse(Packet, frozen=True):
    message: str
    is_final: bool


class Open(Packet, frozen=True):
    timeout: float = field(name="patience")  # the node's runner is on its own after this long without a packet


class Data(Packet, frozen=True):
    """A piece of the byte stream to or from the runner."""

    number: int
    data: bytes
    calls: int = 0  # how many `Call`s or `Response`s its sender has sent in this session. The first release omits it


class Close(Packet, frozen=True):
    pass


class NoRunner(Packet, frozen=True):
    """Says why the node cannot start its runner. It keeps trying, within this session."""

    why: str


class Call(Packet, frozen=True):
    """A request that the command line made on the node."""

    id: int
    user: str
    body: bytes


class Response(Packet, frozen=True):
    id: int
    status: int
    body: bytes


class ControllerRestarted(Packet, frozen=True, tag="RollCall"):
    """Every session is over, because a controller has begun to listen or has gone."""


class Echo(Packet, frozen=True):
    """A packet from the controller to itself. While it comes back, the transport works."""


class EpochQuestion(Packet, frozen=True):
    """Asks a controller for its epoch. It disturbs no session, and the first release does not answer it."""


class EpochAnswer(Packet, frozen=True):
    pass


Upward = JoinRequest | Data | Close | NoRunner | Call | Echo | EpochQuestion
Downward = Refuse | Open | Data | Close | Response | ControllerRestarted


class Envelope(Struct, frozen=True, tag=True):
    """A payload and its channel, on the way from the controller to its gateway."""

    channel: str
    payload: bytes


class Notice(Struct, frozen=True):
    """A warning for the controller's log, from a helper process."""

    text: str


class Credentials(Struct, frozen=True):
    """The authority's certificate, and one party's certificate and key, all in PEM."""

    authority: str
    certificate: str
    key: str


class Endpoint(Struct, frozen=True, tag=True):
    """A scheduler's address and a cluster's id. With no credentials, TLS comes from Dask's own configuration."""

    address: str
    cluster: str
    credentials: Credentials | None
    epoch: int = 0  # the controller's, for its helpers
    gateway_serial: str = ""  # for our own scheduler and its gateway: the one certificate that may do anything there

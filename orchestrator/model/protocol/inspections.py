"""What `doctor` has the controller and its nodes find out."""

from msgspec import Struct

NODE_TIMEOUT = 4.0  # how long a node looks at the folder and at its accounts
CONNECTING_TIMEOUT = 3.0  # how long the controller waits for a node that is expected to connect
CONTROLLER_TIMEOUT = 7.0  # how long the controller waits for a node or a channel


class NodeFacts(Struct, frozen=True):
    """What a node has seen of its own machine."""

    folder_fault: str = ""  # why it does not see the watched folder
    folder_doubt: str = ""  # why it cannot tell
    account_faults: dict[str, str] = {}  # by account: why no task can run as it
    probe_faults: list[str] = []  # why it cannot tell whether somebody is using the machine


class NodeReport(Struct, frozen=True):
    """The outcome of asking one node."""

    facts: NodeFacts | None = None  # None if it was not asked, or did not answer
    is_silent: bool = False
    clock_offset: float = 0.0  # by how many seconds its clock is ahead of the controller's
    clock_error: float = 0.0  # the most by which that may be wrong


class Diagnosis(Struct, frozen=True):
    """What a controller has found out for one user."""

    is_admin: bool
    nodes: dict[str, NodeReport]  # those that are connected
    accounts: list[str]  # that were looked for
    accounts_in_use: list[str]  # those of them that active jobs need, or that an ordinary user who asked does
    channel_faults: dict[str, str]  # for administrators: by channel, and empty for one that is well

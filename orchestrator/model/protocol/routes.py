"""What the HTTP server and its clients agree on, besides the commands and the views."""

from msgspec import Struct

API = "/api/v1"
COMMAND_ROUTE = f"{API}/commands"
CHANGES_ROUTE = f"{API}/changes"
# The command line's own requests, which on the controller's machine go to the socket.
INTERNAL_ROUTE = f"{API}/internal"

UNAVAILABLE = 503  # the HTTP status of a node's answer while it has no controller
MAX_REQUEST = 2**25  # bytes
MOST_WATCHED_JOBS = 200  # in one request for changes


class Position(Struct):
    """How far the controller has got. Pass `cursor` as `after` to wait for what follows."""

    cursor: str

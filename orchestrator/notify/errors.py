"""Why a message was not sent. The text may name a channel's host and files, so it is only for administrators."""


class NotSent(Exception):
    """The channel does not work at present, so no other message would get through either."""


class Rejected(NotSent):
    """The channel works, but has turned this message down. Others may get through."""

    def __init__(self, why: str, reached: list[str] | None = None) -> None:
        super().__init__(why)
        self.reached = reached or []  # the recipients that did get it

"""Words notices and sends them through channels.

`queue` decides what a channel sends next and when, with no clock or socket. `messages` words it. The other modules are
the channels. Each has a `send` that blocks, and that raises a `NotSent` unless the message has been taken.
"""

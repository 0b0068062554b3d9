"""Writes the text of notices, and sends it through channels.

`queue` decides what a channel sends next and when, with no clock or socket. `messages` writes the text, and `channels`
hands it to `mail`, `webhook`, `chat` or `command`. Each of those has a `send` that blocks, and that raises a `NotSent`
unless the message has been taken. `probing` tries the channels for `doctor`, and sends nothing.
"""

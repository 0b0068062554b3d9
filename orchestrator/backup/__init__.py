"""Writes a state folder to one file, and puts such a file back.

A backup reads the database as any other reader does, so it needs nothing of the controller and never pauses it. It gets
its name only after it has been synced and read back. A restore reads the whole file before it changes anything, and the
database gets its name last. Until then a controller refuses the folder.

A controller never imports this package. For each automatic backup it starts `python -m orchestrator.backup`.
"""

"""How the command line and the Python client reach a controller, on this machine or on another.

`places` decides which controller is meant. A `Transport` sends requests to it, and while it restarts, repeats those
that are safe to repeat. `changes` waits until it has something new. `manifest_files` reads the files that a job brings.

The way to another machine must work on Windows, so `host` is imported only where it is needed, inside functions.
"""

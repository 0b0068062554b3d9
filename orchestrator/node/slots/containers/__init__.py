"""Runs an attempt in a container, through Apptainer or Podman.

The runner settles what it can (`preparing`), and a slot does the rest with the owner's rights (`running`). The runtime
gets the node's variables, so a task's cannot configure it. The task's variables and streams pass it by, on descriptors
that the image's /bin/sh takes up just before it becomes the command. So the runtime stores no secret and no output.
"""

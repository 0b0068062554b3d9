"""The executor for Linux, which runs attempts in slots.

A slot is a process that the runner forks and reuses (`pool`). It runs one attempt at a time (`slot`, `supervision`)
and is a child subreaper, so it knows when the last of an attempt's processes is gone. Short attempts are given to it
in a series, and its `journal` says how far it got if it dies. `launching` turns a grant into a command, and
a slot's `limiter` measures the command's processes and holds them to their limits.

What must hold: a slot becomes the job's owner before it opens any of a task's files, and imports nothing afterwards;
it stops its processes when the runner goes; and when a slot dies, its processes are killed before its attempts are
reported, by the pool or else by the next runner's `recovery`.
"""

"""The code that depends on the operating system: processes, users, locks, files, hardware and the desktop.

It makes system calls and takes no decisions about jobs. `processes` finds and ends a task's process tree, and
`children` starts our own helpers. A process is named by its `Identity` wherever its pid could have been used again.

`node/` makes no call that only POSIX has, except through this package. A slot calls it after changing user, when
our installation may be unreadable, so the modules that a slot uses must import everything at their top.

These modules are written for Linux. On Windows, those that a node or a client needs take over the functions that
differ from `windows/`, in their last lines.
"""

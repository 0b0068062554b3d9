"""The platform code for Windows, which only a node or a client runs. Nothing here is imported on Linux.

A module that has the name of one in `host/` holds the functions that differ, and that module takes them over at its
end. So callers use the same names on both systems. The other modules are for what only Windows has: `jobs` and
`process_tree` hold a task's processes in a Job Object, `command_lines` joins its arguments into one text, `security`
writes ACLs, `service` deals with the service manager, `sessions` finds users' sessions, and `input_reporter` answers
from within them.
"""

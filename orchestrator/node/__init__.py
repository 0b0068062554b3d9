"""The runner: the process that runs a node's tasks and outlives the controller.

`decisions/` is a state machine that takes orders, reports and the time, and says what starts and stops. It acts
through the interface in `executor`, which `slots/` implements for Linux and `windows/` for Windows. `runner` is the
loop that joins the two to the controller's socket (`uplink`), the runner's folder (`home`, `health`, `spool`) and the
user's presence (`prober`).

What must hold: a grant starts at most once; a start is in the spool before it happens; a result is reported only
when the attempt's processes are gone, but for what a NodePrep leaves behind, and is kept until it is acknowledged;
and no exception ends the runner. The runner has one thread, since it forks, and leaves POSIX calls to `host/`.
"""

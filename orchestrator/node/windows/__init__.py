"""The executor for Windows. It is the one in `slots/`, with other processes, paths and logs.

A slot is a new process with a hidden console, and each of its attempts is a Job Object that dies with it. Stopping an
attempt is an event on that console, the grace period, and then the end of the job. All attempts have the runner's
account. `launching` maps Linux paths, and `log_text` shows output in UTF-8.
"""

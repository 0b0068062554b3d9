"""`doctor`: checks an installation, and says what to do.

`examination` gathers the facts, each within a time limit, and the modules of checks turn them into findings. A check
that cannot be made is reported as skipped, and never keeps another from being made.
"""

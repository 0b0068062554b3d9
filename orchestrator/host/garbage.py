"""Spares a starting process the search for reference cycles among its modules and state, which all stay in use."""

import gc


def pause_collection() -> None:
    gc.disable()


def resume_collection() -> None:
    """Collects again, and counts all that exists as old. Only the first call after a pause does anything.

    Garbage that is counted as old may stay for a long time, so a process must not pause again and again.
    """
    if not gc.isenabled():
        gc.freeze()
        gc.unfreeze()  # into the oldest generation
        gc.enable()

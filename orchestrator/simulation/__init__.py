"""Replays a recorded workload through the real scheduler, on a virtual clock.

`trace` reads the Standard Workload Format, `replay` moves the clock from one submission or end to the next, and
`results` sums up the waits. `stand_ins` gives the core an empty history and runners that take no time, here and in the
benchmarks. Nothing is stored and no process starts, so the same trace and policy always give the same waits.
"""

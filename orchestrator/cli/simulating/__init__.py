"""`simulate`: replays a workload trace under one policy or several, and shows the waits.

`command` has `orchestrator.simulation` do the replays, and `answers` turns their results into the public JSON. `text`
prints those answers for a terminal, and `page` draws them.
"""

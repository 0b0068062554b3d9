"""Brings a database that has gone back in time up to date from its nodes' work logs.

When the recovery hold begins, each node that may know more than the database is marked. Its hello then waits while
`reading` fetches its log, page by page. `matching` finds the job and the sub-task of each attempt, `replay` applies
the results as if they had just been reported, and `adoption` takes over what is still running. Attempts whose job or
items do not exist yet are tried again at the job's reviews, and are stored if they outlast the hold. `doubts` deals
with what no node has told, and `owed_releases` with the NodeReleases that no runner holds any more.

What must hold: reading a log changes nothing on the node, so a better database can still be put back. The outcome does
not depend on the order in which nodes report, and reading a log twice changes nothing. Attempt ids give the order in
which things really ran, and `staleness` uses them to find what a later run upstream has outdated.
"""

"""Runs real jobs on local and Dask nodes while it kills processes and causes other faults, then audits what ran.

`schedule` draws the faults from a seed, and `session` causes them on a `cluster` that is running a `workload`. The
tasks write a `ledger`, and a `receiver` keeps the notices. `audit` holds the state against those two, and `leaks`
watches the processes and files.
"""

"""HPC Pack's REST API, under `/hpc`.

`signing_in` lets the guard check a Basic password as it checks any token. `routes` finds the operation, in any letter
case, and gives it a `Call`, through which it reads and sends commands with its user's rights. The operations are in
`job_reads`, `task_reads`, `writes` and `cluster`. `bodies` reads and writes JSON and XML, and `listing` has what lists
share. The mapping to manifests and states is in `orchestrator.hpcpack`.

Nothing is kept between requests, so a restart loses nothing: a continuation carries its own query and position.
"""

"""Carries out the core's decisions about provisioned nodes.

`service` keeps a `DeployerLink` and a hub for each deployer that has nodes. The link starts the deployer's process, or
finds the one that an earlier controller left. `log_fetching` copies the logs of idle nodes to `fetched_logs`, from
which they are read once a node has gone. A controller with no such nodes loads only `service`.
"""

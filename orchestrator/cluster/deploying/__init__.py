"""The process that holds one Dask deployer, and starts and releases its workers as the controller says.

A deployer brings its own scheduler, and its workers exit when that goes. So the process outlives the controller, which
finds it again by its socket, and it passes the nodes' packets on as a gateway does. `building` makes the deployer,
`fleets` start and stop its workers, `workers` makes each a node, and `process` talks to the controller. `on_worker`
runs at the other end, and `timeouts` limits the wait for a deployer that hangs. With no controller, the process gives
back what has no work, and exits when nothing is left.
"""

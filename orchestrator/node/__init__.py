"""The runner: the process that runs a node's tasks and outlives the controller."""

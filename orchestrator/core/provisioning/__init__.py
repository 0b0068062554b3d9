"""Decides which nodes the deployers of templates are to start, and which they are to release.

A provisioned node has a record from the moment it is requested, and forgetting that record releases it. The controller
tells each deployer the whole list of its nodes after the commit, so no machine is started that the store does not know.
`demand` lays waiting work out on nodes that do not exist yet, `releasing` picks the nodes to give back, `reports` takes
what deployers say, and `review` puts those together. The engine calls only `steps` and `origins`.
A node is never released while a job holds any of it.
"""

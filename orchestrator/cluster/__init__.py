"""Carries a runner's byte stream between machines, and issues the certificates that admit a node.

On a node, a `Relay` cuts the stream into numbered `packets`, and the controller's hub puts it together again. Both use
only the interfaces in `transport`. Dask is behind those: `topics` on a node, and the `gateway` process for the
controller. With `--listen` the scheduler is our own (`scheduler`, `joining`); with `--dask` it is someone else's, and
its workers become nodes by way of plugins (`source_plugins`, `scheduler_plugin`, `plugin_loader`, `plugin`).
`deploying` holds a Dask deployer, which brings a scheduler of its own.

A session delivers its bytes in order and once, or it ends; the runner's next hello then makes up for what was lost.
No command is ever a Dask task, so none depends on Dask staying up. Only this package imports Dask, and the controller's
own process never does.
"""

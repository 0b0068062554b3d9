"""Node messages over Dask, and the certificates that admit a node."""

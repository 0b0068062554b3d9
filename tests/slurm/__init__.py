"""Provisioning through dask-jobqueue, against a real Slurm on this machine. Only `make test-slurm` runs these."""
